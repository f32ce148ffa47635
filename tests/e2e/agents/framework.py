"""A Pydantic AI agent that knows nothing of the guard. If `stuck`, its tool never has news."""

import itertools
import os
import sys

from pydantic_ai import Agent, UsageLimits

os.environ["OPENAI_API_KEY"] = "sk-test"
agent = Agent("openai-chat:gpt-4o", model_settings={"max_tokens": 1000})
pages = itertools.repeat(1) if sys.argv[1] == "stuck" else itertools.count(1)


@agent.tool_plain
def look() -> str:
    return f"Page {next(pages)} has nothing."


agent.run_sync("Find the answer.", usage_limits=UsageLimits(request_limit=100))
