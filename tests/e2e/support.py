"""Steps and checks that several test files share."""

import time
from datetime import datetime

from harness.handlers import reply

NO_RETRIES = {"attempts": 1}
# No probe falls due within a test, and a refusal still has a Retry-After.
SLOW_PROBES = {"probe_after": "40s", "probe_max": "40s"}


def assert_own_answer(answer, status, code, upstream="api"):
    assert answer.status == status, answer
    error = answer.json()["error"]
    assert error.keys() == {"type", "code", "message", "upstream", "retry_at"}
    assert (error["type"], error["code"]) == ("herdguard", code)
    assert error["upstream"] == upstream
    assert error["message"]
    assert answer.final
    assert answer.headers["Proxy-Status"].startswith("herdguard")
    assert answer.headers["Content-Type"].startswith("application/json")
    assert "Herdguard-Attempts" in answer.headers


def assert_refused(answer, status, code, upstream="api"):
    assert_own_answer(answer, status, code, upstream)
    assert (answer.refused, answer.attempts) == (code, 0)


def seconds_until_retry(answer):
    return datetime.fromisoformat(answer.json()["error"]["retry_at"]).timestamp() - time.time()


def open_breaker(guard, api, prefix="/api"):
    """Fails distinct requests until one is refused, and returns that refusal."""
    api.handler = reply(503)
    for number in range(60):
        answer = guard.call(f"{prefix}/failing/{number}")
        if answer.refused == "breaker":
            return answer
    raise AssertionError("60 failed calls left the breaker closed")


def url_of(reserved):
    return f"https://127.0.0.1:{reserved.getsockname()[1]}"
