"""The tutorial, the guides and the recipes work as they are printed, and stay short."""

import json
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from harness.guard import ROOT, binary
from harness.handlers import by_path, reply_json
from harness.llm.api import Llm
from manual_support import GUIDES, RECIPES, TUTORIAL, Reader, matches, steps_of

WORD_LIMIT = 4000
BOT_TOKEN = "123456:test-bot-token"
KEYS = {
    "OPENAI_API_KEY": "test-key",
    "ANTHROPIC_API_KEY": "test-key",
    "GEMINI_API_KEY": "test-key",
    "STRIPE_API_KEY": "sk_test_key",
    "GITHUB_TOKEN": "test-key",
    "SLACK_BOT_TOKEN": "xoxb-test-key",
    "TELEGRAM_BOT_TOKEN": BOT_TOKEN,
    "SHOPIFY_ACCESS_TOKEN": "test-key",
}
# The mock gives these answers, and is an LLM API on every other path.
ANSWERS = {
    "/v1/customers": {"id": "cus_123", "object": "customer"},
    "/repos/octocat/Hello-World": {"full_name": "octocat/Hello-World"},
    "/api/chat.postMessage": {"ok": True, "ts": "1767225600.000100"},
    f"/bot{BOT_TOKEN}/sendMessage": {"ok": True, "result": {"text": "Deployed."}},
    "/admin/api/2026-10/graphql.json": {"data": {"shop": {"name": "My Shop"}}},
}


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def reader(page, stack, tmp_path, api, authority):
    """The provider that the page names, if it names one, is the mock."""
    answers = {path: reply_json(200, answer) for path, answer in ANSWERS.items()}
    api.handler = by_path(answers, Llm(words=["Hello!"]))
    providers = set(re.findall(r"https://[a-z][\w.-]+", page.read_text()))
    assert len(providers) <= 1, "one mock stands in for one provider"
    swaps = dict.fromkeys(providers, api.url)
    env = {**KEYS, "SSL_CERT_FILE": str(authority.ca_file), "OPENAI_BASE_URL": f"{api.url}/v1"}
    # `run` names an upstream after the variable that gave its URL.
    return Reader(stack, tmp_path, swaps, env, {"openai-base-url": "openai"})


def a_day_of_calls():
    """The access log that the reader of the roll-out guide has waited for."""
    start = datetime.now(UTC) - timedelta(days=1)
    for number in range(2000):
        time = start + timedelta(seconds=number * 43.2)
        call = {"upstream": "courier", "method": "GET", "request": f"GET /track/{number}"}
        result = {"event": "attempt", "attempt": 1, "result": "success", "status": 200}
        line = {"time": time.isoformat(), **call, "request_id": f"{number:016x}", **result}
        yield json.dumps(line) + "\n"


@each_of([TUTORIAL])
def test_the_tutorial_runs_as_printed(page, reader):
    reader.play(steps_of(page.read_text()))


@each_of(GUIDES)
def test_a_guide_runs_as_printed(page, reader):
    tutorial = steps_of(TUTORIAL.read_text())
    start_api = next(step for step in tutorial if "api.py" in getattr(step, "line", ""))
    reader.play(tutorial[: tutorial.index(start_api) + 1])
    (reader.folder / "access.log").write_text("".join(a_day_of_calls()))
    reader.play(steps_of(page.read_text()))


@each_of(RECIPES)
def test_both_clients_of_a_recipe_call_through_the_guard(page, reader, api):
    reader.play(steps_of(page.read_text()))
    callers = json.loads(reader.run("herdguard top --json"))["callers"]
    assert sum(caller["calls"] for caller in callers) == len(api.ledger) == 2


def test_every_profile_has_a_recipe():
    schema = json.loads(subprocess.check_output([binary(), "schema"]))
    profiles = schema["$defs"]["upstream"]["properties"]["profile"]["anyOf"][0]["enum"]
    assert {page.stem for page in RECIPES} == set(profiles) - {"none"}


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nherdguard status\n```\n",
        "```console\nherdguard status\n```\n",
        "```python\n# app.py\nprint()\n```\n",
        "```yaml\n# herdguard.yaml\n```\n" * 2 + "```console\n$ herdguard serve\n```\n",
        "- A list\n\n  ```console\n  $ herdguard status\n  ```\n",
        "Run:\n\n    herdguard status\n",
    ],
)
def test_a_block_that_would_not_be_run_is_an_error(text):
    with pytest.raises(ValueError, match=r"block|file"):
        steps_of(text)


@pytest.mark.parametrize(
    ("shown", "same", "different"),
    [
        ("  45 429 loop", "7 429 loop", "45 503 loop"),
        ("60 200", "59 200", "59 200\n1 502"),
        ("Herdguard-Attempts: 2", "Herdguard-Attempts: 2\r\n", "Herdguard-Attempts: 1"),
        ("checkout 10 0", "checkout   12   0", "checkout 10 3"),
        ("...\ntook 6s\n...", "a\nb\ntook 1m2s", "a\nb"),
    ],
)
def test_only_figures_and_elided_lines_may_differ_from_the_page(shown, same, different):
    assert matches(shown, same)
    assert not matches(shown, different)


def test_what_a_user_must_read_is_under_the_word_limit():
    """Code and output count too. The index tells the reader to read no more than this."""

    def words(page):
        return len(page.read_text().split())

    pages = [ROOT / "README.md", TUTORIAL, *GUIDES]
    assert sum(map(words, pages)) + max(map(words, RECIPES)) < WORD_LIMIT
