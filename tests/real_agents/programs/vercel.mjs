// The Vercel AI SDK, streaming a tool loop from Anthropic, or from a gateway whose address is in the code.
import { anthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [provider, prompt] = process.argv.slice(2);
const gateway = createOpenAI({ baseURL: "https://gateway.example.test/v1" });
const model = provider === "anthropic" ? anthropic("claude-sonnet-4-5") : gateway("gpt-4o");
const count = tool({ inputSchema: z.object({ part: z.string() }), execute: ({ part }) => `${part.length} ${part}` });

for await (const text of streamText({ model, prompt, tools: { count }, stopWhen: stepCountIs(3) }).textStream) {
  process.stdout.write(text);
}
