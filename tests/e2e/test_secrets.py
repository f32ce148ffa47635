"""No credential reaches a store, the log or the status."""

import pytest

from harness.handlers import by_path, reply, reply_json
from harness.quotas import monthly
from harness.redis_server import RedisServer
from harness.waiting import wait_for
from support import succeeds, upstream_of, wait_for_store, wait_for_used

MARK = "Zq8xV3kP7wN2"


@pytest.mark.parametrize("shared", [False, True], ids=["sqlite", "redis"])
def test_no_credential_is_kept_or_shown(stack, serve, api, tmp_path, shared):
    redis = stack.enter_context(RedisServer(password=f"store{MARK}")) if shared else None
    usage = {
        "url": f"/usage?api_key=query{MARK}",
        "used": "/used",
        "every": "1s",
        "headers": {"Authorization": f"Bearer usage{MARK}"},
    }
    api.handler = reply_json(200, {"used": 7})
    guard = serve({"store": redis.url if redis else str(tmp_path)}, quota=monthly(900, usage=usage))
    wait_for_used(guard, 7)

    # A hold, a provider's pause and a failed usage request each leave a record somewhere.
    slow_down = reply(429, headers={"Retry-After": "50"})
    api.handler = by_path({"/busy": slow_down}, otherwise=reply(500, f"echo{MARK}".encode()))

    def call(path):
        headers = {"Authorization": f"Bearer caller{MARK}", "Cookie": f"id=cookie{MARK}"}
        return guard.call(f"/api/{path}?token=param{MARK}", "PUT", headers, f"body{MARK}".encode())

    wait_for(lambda: call("stuck").refused == "loop", "the hold")
    wait_for(lambda: call("busy") and upstream_of(guard)["provider_pauses"], "the pause")
    guard.wait_for_log("cannot read the usage")
    succeeds(guard, "pause", "api")

    if redis:
        kept = redis.dump()
        redis.kill()
        wait_for_store(guard, healthy=False)
        guard.wait_for_log("the store is down")
    else:
        kept = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"month" in kept
    assert MARK.encode() not in kept
    assert MARK not in guard.log + succeeds(guard, "status") + succeeds(guard, "status", "--json")
