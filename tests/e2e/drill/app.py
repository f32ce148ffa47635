"""The program of the manual's recipe."""

import os

import openai

# Without the variable, the SDK would call the real API.
assert os.environ["OPENAI_BASE_URL"].startswith("http://127.0.0.1:")

messages = [{"role": "user", "content": "Hi"}]
completion = openai.OpenAI().chat.completions.create(model="any", messages=messages)
print("answer:", completion.choices[0].message.content)
