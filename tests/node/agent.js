// A tool loop on the openai package: one reply whole, and then two streams at once.
import OpenAI from "openai";

const client = new OpenAI();
const tools = [{ type: "function", function: { name: "weather", parameters: { type: "object" } } }];
const messages = [{ role: "user", content: "Plan the cheapest trip to Lisbon." }];

const first = await client.chat.completions.create({ model: "m", messages, tools });
const [call] = first.choices[0].message.tool_calls;
console.log(first.id, call.function.name, call.function.arguments);
messages.push(first.choices[0].message, { role: "tool", tool_call_id: call.id, content: "sunny" });

const plans = await Promise.all(
  ["slow", "fast"].map(async (pace) => {
    const asked = [...messages, { role: "user", content: pace }];
    const pieces = [];
    for await (const chunk of await client.chat.completions.create({ model: "m", messages: asked, stream: true })) {
      pieces.push(chunk.choices[0]?.delta.content ?? "");
    }
    return pieces.join("|");
  }),
);
console.log(plans);
