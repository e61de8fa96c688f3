"""One reply, streamed in 10,000 chunks."""

import openai

messages = [{"role": "user", "content": "stream"}]
stream = openai.OpenAI(max_retries=0).chat.completions.create(model="m", messages=messages, stream=True)
assert sum(bool(chunk.choices[0].delta.content) for chunk in stream) == 10_000
