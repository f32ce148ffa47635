"""Calls with an SDK as it comes, plain and streamed by turns, until it raises an error.

Takes the SDK's name and a base URL. Prints a line of JSON for each answer, and one for the error.
"""

import json
import sys

MODEL, CAP = "mock-large", 10_000
MESSAGES = [{"role": "user", "content": "Hello"}]


def openai_sdk(url):
    import openai

    create = openai.OpenAI(base_url=f"{url}/v1", api_key="key").chat.completions.create
    ask = {"model": MODEL, "messages": MESSAGES, "max_completion_tokens": CAP}
    while True:
        yield create(**ask).choices[0].message.content
        yield "".join(each.choices[0].delta.content or "" for each in create(**ask, stream=True))


def anthropic_sdk(url):
    import anthropic

    messages = anthropic.Anthropic(base_url=url, api_key="key").messages
    ask = {"model": MODEL, "messages": MESSAGES, "max_tokens": CAP}
    while True:
        yield messages.create(**ask).content[0].text
        with messages.stream(**ask) as stream:
            yield stream.get_final_text()


def google_sdk(url):
    from google import genai

    client = genai.Client(api_key="key", http_options={"base_url": url})
    ask = {"model": MODEL, "contents": "Hello", "config": {"max_output_tokens": CAP}}
    while True:
        yield client.models.generate_content(**ask).text
        yield "".join(each.text for each in client.models.generate_content_stream(**ask))


name, base_url = sys.argv[1:]
sdk = {"openai": openai_sdk, "anthropic": anthropic_sdk, "google": google_sdk}[name]
try:
    for _, text in zip(range(20), sdk(base_url), strict=False):
        print(json.dumps({"text": text}))
except Exception as error:
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    print(json.dumps({"status": status, "error": str(error)}))
