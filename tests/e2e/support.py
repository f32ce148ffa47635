"""Steps and checks that several test files share."""

import itertools
import time
from datetime import datetime

from harness.handlers import reply
from harness.waiting import wait_for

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
    if code in ("quota", "loop", "spend") or status < 429:
        assert answer.final
    elif code in ("rate", "breaker", "concurrency", "store", "tokens"):
        assert "x-should-retry" not in answer.headers
    assert answer.headers["Proxy-Status"].startswith("herdguard")
    assert answer.headers["Content-Type"].startswith("application/json")
    assert "Herdguard-Attempts" in answer.headers


def assert_refused(answer, status, code, upstream="api"):
    assert_own_answer(answer, status, code, upstream)
    assert (answer.refused, answer.attempts) == (code, 0)


def seconds_until_retry(answer):
    return datetime.fromisoformat(answer.json()["error"]["retry_at"]).timestamp() - time.time()


def open_breaker(guard, api, prefix="/api"):
    """Fails requests of many accounts and endpoints until one is refused, and returns that."""
    api.handler = reply(503)
    for word in map("".join, itertools.product("klmnopqr", repeat=2)):
        answer = guard.call(f"{prefix}/failing/{word}", headers={"X-Api-Key": word})
        if answer.refused == "breaker":
            return answer
    raise AssertionError("64 failed calls left the breaker closed")


def url_of(reserved):
    return f"https://127.0.0.1:{reserved.getsockname()[1]}"


_NUMBERS = itertools.count()


def call_anew(guard, upstream="api"):
    """A request unlike any before it, so that the loop guard has no say."""
    return guard.call(f"/{upstream}/new/{next(_NUMBERS)}")


def spend(guard, count):
    """Gets exactly `count` calls served. On a busy machine a store can be late now and then."""
    for _ in range(count):
        assert settled_call(guard).status == 200


def settled_call(guard, target=None):
    """The first answer that is not a refusal for want of the store."""

    def attempt():
        answer = guard.call(target) if target else call_anew(guard)
        return None if answer.refused == "store" else answer

    return wait_for(attempt, "the store to answer")


def spend_all(*guards):
    """Calls until every guard says that the quota is spent for the rest of its period."""

    def is_spent(guard):
        answers = (call_anew(guard) for _ in range(500))
        last = next((answer for answer in answers if answer.status != 200), None)
        return last is not None and last.refused == "quota" and seconds_until_retry(last) > 60

    # Every guard is called in each round, as one may hold the last units.
    wait_for(lambda: sum(map(is_spent, guards)) == len(guards), "the quota to run out", 45)


def upstream_of(guard, name="api"):
    return next(each for each in guard.status()["upstreams"] if each["name"] == name)


def quota_of(guard, name="api"):
    return upstream_of(guard, name)["quotas"][0]


def wait_for_used(guard, used):
    wait_for(lambda: quota_of(guard)["used"] == used, f"the count to be {used}")


def wait_for_store(guard, *, healthy):
    wait_for(lambda: guard.status()["store"]["healthy"] == healthy, f"store health {healthy}")


def succeeds(guard, *args):
    """Runs a command against the guard, and returns what it printed."""
    result = guard.command(*args)
    assert result.returncode == 0, result.stderr
    return result.stdout
