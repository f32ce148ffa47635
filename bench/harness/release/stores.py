"""Records the stores and files that a guard leaves, and restores them as if it had just stopped.

Periods, holds and messages lapse, so a restore moves each stored time forward by the fixture's age
and changes nothing else. Setting the clock back is no option: Redis does not start under faketime.
"""

import contextlib
import json
import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import msgpack

from harness.client import Answer, call
from harness.guard import Guard, wait_for_fleet
from harness.handlers import by_path, reply, reply_json
from harness.mock import MockApi
from harness.quotas import monthly
from harness.redis_server import RedisServer
from harness.release import FIXTURES
from harness.waiting import wait_for

SQLITE = FIXTURES / "sqlite.sql"
REDIS = FIXTURES / "redis.json"
SPOOL = FIXTURES / "spool.json"
CA = FIXTURES / "ca"

# Its hash covers the method, path, query, body and credential.
STUCK = ("/looping/orders?id=5512", "POST", {"Authorization": "Bearer first"}, b"{}")
THROTTLED_ACCOUNT = {"Authorization": "Bearer throttled"}

_YEAR_IN_MICROS = 365 * 86400 * 10**6


def config(store: str, url: str) -> dict[str, object]:
    """An upstream for each thing that a store holds."""
    # Zones in which neither the hour nor the day is about to end.
    now = datetime.now(UTC)
    hour_zone = "UTC" if 15 <= now.minute < 45 else "Asia/Kolkata"
    day_zone = "UTC" if 6 <= now.hour < 18 else "Etc/GMT-12"
    quotas = [
        monthly(20, usage={"url": "/usage", "used": "/used", "every": "1h"}),
        {"limit": 50, "per": "day", "timezone": day_zone},
        {"limit": 40, "per": "hour", "timezone": hour_zone},
    ]
    dear = {"name": "dear", "path": "/dear", "cost": 2, "quota": monthly(8)}
    upstreams: dict[str, dict[str, object]] = {
        "metered": {"quota": quotas, "routes": [dear]},
        "paused": {},
        "resumed": {},
        "limited": {"rate": "1/hour"},
        "routed": {"routes": [{"name": "slow", "path": "/slow", "rate": "1/day"}]},
        "looping": {"loops": {"hold_max": "10m"}, "breaker": "off"},
        "throttled": {},
        "down": {"breaker": {"probe_after": "10m", "probe_max": "10m"}},
    }
    return {
        "store": store,
        "defaults": {"retry": {"attempts": 1}},
        "upstreams": {name: {"url": url, **keys} for name, keys in upstreams.items()},
    }


def quota_figures(guard: Guard) -> dict[tuple[str | None, str], tuple[int, int]]:
    """The use and the drift of each quota, by its route and period."""
    quotas = (quota for upstream in guard.status()["upstreams"] for quota in upstream["quotas"])
    return {(each["route"], each["per"]): (each["used"], each["drift"]) for each in quotas}


def spool_config(webhook: str, api: str) -> dict[str, object]:
    rules = {
        "runaway-loop": {"failures": 5, "within": "2s", "clear_after": "2s"},
        "breaker-open": "off",
        "budget-empty": "off",
    }
    upstream = {"url": api, "breaker": "off", "retry": {"attempts": 1}}
    return {"upstreams": {"api": upstream}, "alerts": {"webhook": webhook, "rules": rules}}


def _now() -> int:
    return time.time_ns() // 1000


def _moved_to_now(text: str, recorded_at: int) -> str:
    """Any figure within a year of `recorded_at`, in microseconds, is taken for a time."""
    age = _now() - recorded_at

    def move(match: re.Match[str]) -> str:
        figure = int(match[0])
        return str(figure + age if abs(figure - recorded_at) < _YEAR_IN_MICROS else figure)

    return re.sub(r"\b\d{16}\b", move, text)


def _write_json(file: Path, document: object) -> None:
    file.write_text(json.dumps(document, indent=2) + "\n")


def _fill(guard: Guard) -> None:
    """Makes what both kinds of store keep."""
    wait_for(lambda: quota_figures(guard)[None, "month"] == (5, 5), "the provider's count")
    for target in [*["/metered/plain"] * 3, *["/metered/dear"] * 2, "/limited/", "/routed/slow"]:
        if (answer := guard.call(target)).status != 200:
            raise RuntimeError(f"{target} was not served: {answer}")
    for command in (("pause", "paused"), ("pause", "resumed"), ("resume", "resumed")):
        guard.command(*command).check_returncode()


def _fill_for_fleet(guard: Guard) -> None:
    """Makes what only Redis keeps."""

    def is_held_for_long(answer: Answer) -> bool:
        if answer.refused != "loop":
            return False
        until = datetime.fromisoformat(answer.json()["error"]["retry_at"])
        return until.timestamp() - time.time() > 100

    # A hold starts at a second, and doubles with each further failure.
    wait_for(lambda: is_held_for_long(guard.call(*STUCK)), "a long hold", 300)
    guard.call("/throttled/busy", headers=THROTTLED_ACCOUNT)
    if not any(guard.call(f"/down/{number}").refused == "breaker" for number in range(60)):
        raise RuntimeError("the breaker did not open")


def _run(store: str, *steps: Callable[[Guard], None]) -> None:
    """A clean stop makes the figures exact. A crash then leaves the records of a live instance."""
    served = {path: reply(200) for path in ("/", "/plain", "/dear", "/slow")}
    special = {
        "/usage": reply_json(200, {"used": 5}),
        "/busy": reply(429, headers={"Retry-After": "600"}),
    }
    handler = by_path(served | special, otherwise=reply(503))
    with MockApi(handler, None) as api, Guard(config(store, api.url)) as guard:
        wait_for_fleet([guard])
        for step in steps:
            step(guard)
        guard.restart()
        wait_for(lambda: quota_figures(guard)[None, "month"] == (12, 5), "the count")


def record_sqlite() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _run(folder, _fill)
        with contextlib.closing(sqlite3.connect(Path(folder) / "herdguard.db")) as database:
            lines = [f"-- recorded_at {_now()}"]
            # A dump leaves out the file's header.
            for name in ("page_size", "auto_vacuum", "journal_mode", "application_id"):
                lines.append(_pragma(database, name))
            lines += [_pragma(database, "user_version"), *database.iterdump(), ""]
    SQLITE.write_text("\n".join(lines))


def _pragma(database: sqlite3.Connection, name: str) -> str:
    return f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"


def restore_sqlite(folder: Path) -> None:
    header, _, script = SQLITE.read_text().partition("\n")
    with contextlib.closing(sqlite3.connect(folder / "herdguard.db")) as database:
        database.executescript(_moved_to_now(script, int(header.split()[-1])))


def _unpacked(packed: bytes) -> Any:
    record = msgpack.decode(packed)
    if msgpack.encode(record) != packed:
        raise ValueError(f"{packed!r} would not be restored byte for byte")
    return record


def _read_key(redis: RedisServer, key: str) -> dict[str, object]:
    def pairs(words: list[bytes]) -> list[tuple[str, bytes]]:
        return sorted(zip(map(bytes.decode, words[::2]), words[1::2], strict=True))

    value: object
    match kind := redis.ask("TYPE", key).decode():
        case "string":
            value = redis.ask("GET", key).decode()
        case "list":
            value = [each.decode() for each in redis.ask("LRANGE", key, 0, -1)]
        case "zset":
            members = pairs(redis.ask("ZRANGE", key, 0, -1, "WITHSCORES"))
            value = {member: int(score) for member, score in members}
        case "hash" if key.endswith(":live"):
            kind = "hash of MessagePack"
            value = {name: _unpacked(each) for name, each in pairs(redis.ask("HGETALL", key))}
        case "hash":
            value = {name: each.decode() for name, each in pairs(redis.ask("HGETALL", key))}
        case _:
            raise ValueError(f"{key} is a {kind}")
    ttl = redis.ask("PTTL", key)
    return {"type": kind, "ttl_ms": ttl if ttl > 0 else None, "value": value}


def record_redis() -> None:
    with RedisServer() as redis:
        _run(redis.url, _fill_for_fleet, _fill)
        names = sorted(name.decode() for name in redis.ask("KEYS", "*"))
        keys = {name: _read_key(redis, name) for name in names}
    _write_json(REDIS, {"recorded_at": _now(), "keys": keys})


def restore_redis(redis: RedisServer) -> None:
    text = REDIS.read_text()
    keys = json.loads(_moved_to_now(text, json.loads(text)["recorded_at"]))["keys"]
    for key, saved in keys.items():
        value = saved["value"]
        match saved["type"]:
            case "string":
                redis.ask("SET", key, value)
            case "list":
                redis.ask("RPUSH", key, *value)
            case "zset":
                for member, score in value.items():
                    redis.ask("ZADD", key, score, member)
            case kind:
                for name, each in value.items():
                    redis.ask("HSET", key, name, each if kind == "hash" else msgpack.encode(each))
        if saved["ttl_ms"]:
            redis.ask("PEXPIRE", key, saved["ttl_ms"])


def record_spool() -> None:
    """One loop is announced, in a message that the webhook refuses. A second is not told yet."""
    with (
        MockApi(reply(503), None) as api,
        MockApi(reply(404), None) as hook,
        Guard(spool_config(hook.url, api.url)) as guard,
    ):

        def loop_until_spooled(part: str, *targets: str) -> tuple[Path, Any]:
            def attempt() -> tuple[Path, Any] | None:
                for target in targets:
                    guard.call(target)
                for file in guard.folder.rglob("pending.json"):
                    if (document := json.loads(file.read_text()))["pending"][part]:
                        return file, document
                return None

            return wait_for(attempt, f"{part} in the spool")

        loop_until_spooled("messages", "/api/first")
        file, document = loop_until_spooled("news", "/api/first", "/api/second")
        wait_for(lambda: hook.ledger and hook.ledger[0].body, "the message")
        saved = {
            "recorded_at": _now(),
            "path": str(file.relative_to(guard.folder / "herdguard-data")),
            "content": document,
            "first_attempt": json.loads(hook.ledger[0].body),
        }
    _write_json(SPOOL, saved)


def restore_spool(folder: Path) -> Any:
    """Returns the body that the released guard sent, and that the webhook refused."""
    saved = json.loads(SPOOL.read_text())
    for _, message in saved["content"]["pending"]["messages"]:
        message["made_at"] += (_now() - saved["recorded_at"]) // 10**6
    file = folder / saved["path"]
    file.parent.mkdir(parents=True)
    _write_json(file, saved["content"])
    return saved["first_attempt"]


def record_ca() -> None:
    """The key guards nothing: its certificate is good for loopback alone, and nobody trusts it."""
    CA.mkdir(exist_ok=True)
    with (
        MockApi(reply(200), None) as api,
        Guard({"intercept": True, "upstreams": {"api": f"https://127.0.0.1:{api.port}"}}) as guard,
    ):
        wait_for(lambda: call(guard.admin_url, "/readyz").status == 200, "the guard")
        for name in ("ca.key", "ca.pem"):
            shutil.copyfile(guard.folder / "herdguard-data" / name, CA / name)


def restore_ca(folder: Path) -> None:
    shutil.copytree(CA, folder, dirs_exist_ok=True)
    # Git does not keep this mode.
    (folder / "ca.key").chmod(0o600)
