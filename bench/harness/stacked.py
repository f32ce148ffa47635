"""A caller whose retries multiply: tenacity's three attempts around the OpenAI SDK's three."""

import openai
import tenacity


def ask_with_stacked_retries(base_url: str) -> None:
    with openai.OpenAI(base_url=base_url, api_key="sk-test", timeout=30) as client:
        retrying = tenacity.Retrying(stop=tenacity.stop_after_attempt(3), reraise=True)
        retrying(
            client.chat.completions.create,
            model="test",
            messages=[{"role": "user", "content": "Hello"}],
        )
