"""Programs that use what an SDK has parsed. The first argument names one."""

import os
import sys


def with_anthropic() -> None:
    import anthropic

    client = anthropic.Anthropic(api_key="test", base_url=os.environ["API_URL"])
    ask = {"model": "any", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    with client.messages.stream(**ask) as stream:
        print("streamed:", stream.get_final_text())
    print("answer:", client.messages.create(**ask).content[0].text)


def with_openai() -> None:
    import openai

    completions = openai.OpenAI(api_key="test", base_url=os.environ["API_URL"]).chat.completions
    ask = {"model": "any", "messages": [{"role": "user", "content": "Hi"}]}
    chunks = completions.create(**ask, stream=True)
    print("streamed:", "".join(chunk.choices[0].delta.content for chunk in chunks))
    print("answer:", completions.create(**ask).choices[0].message.content)


def with_stripe() -> None:
    import stripe

    stripe.api_key, stripe.api_base = "sk_test_1", os.environ["HERDGUARD_DRILL_URL"]
    customer = stripe.Customer.create(email="ada@example.com")
    amount = stripe.Balance.retrieve().available[0].amount
    response = customer.last_response
    print("answer:", response.code, response.request_id, customer.id, amount)


if __name__ == "__main__":
    {"anthropic": with_anthropic, "openai": with_openai, "stripe": with_stripe}[sys.argv[1]]()
