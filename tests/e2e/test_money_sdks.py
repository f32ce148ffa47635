"""The providers' own SDKs are metered, get a clear error at the cap, and do not retry it."""

import json
import sys
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
import pytest

from harness.guard import ROOT
from harness.llm.billing import MODEL, budget
from money_support import assert_used, room_for
from proxy_support import NODE_FOLDER, execute, variables
from scraping import total

PROGRAMS = {
    "python": [sys.executable, Path(__file__).parent / "agents" / "sdk.py"],
    "node": [ROOT / ".node/bin/node", NODE_FOLDER / "sdk.mjs"],
}


@pytest.mark.parametrize("sdk", ["openai", "anthropic", "google"])
@pytest.mark.parametrize("language", PROGRAMS)
def test_an_sdk_is_served_to_the_cap_and_then_stops_at_once(serve_llm, llm, door, language, sdk):
    llm.coding, guard = "gzip", serve_llm(spend=budget(room_for(2)))
    url, env = door.intercepted or f"{guard.url}/api", door.intercepted and variables(guard)
    result = execute([*PROGRAMS[language], sdk, url], env)
    assert result.returncode == 0, result.stderr
    *answers, end = map(json.loads, result.stdout.splitlines())
    assert answers == [{"text": "".join(llm.words)}] * 2, end
    assert end["status"] == 429
    assert all(word in end["error"] for word in ("spend", "USD"))
    assert total(guard, "herdguard_refusals_total", reason="spend") == 1
    assert_used(guard, llm.paid)


def test_boto3s_signed_calls_are_metered_and_refused(serve_llm, llm):
    guard = serve_llm(spend=budget(room_for(2)))
    client = boto3.Session("id", "secret", region_name="us-east-1").client(
        "bedrock-runtime",
        endpoint_url=f"{guard.url}/api",
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )
    messages = [{"role": "user", "content": [{"text": "Hello"}]}]
    ask = {"modelId": MODEL, "messages": messages, "inferenceConfig": {"maxTokens": 10_000}}
    assert client.converse(**ask)["usage"]["outputTokens"] == 10_000
    *_, last = client.converse_stream(**ask)["stream"]
    assert last["metadata"]["usage"]["outputTokens"] == 10_000
    assert_used(guard, llm.paid)
    with pytest.raises(botocore.exceptions.ClientError, match="429"):
        client.converse(**ask)
