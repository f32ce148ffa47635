"""The guard's configuration, and the limits that the judge holds it to."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.quotas import monthly
from soaking.chat import MODEL, PRICES, TYPICAL
from soaking.senders import BARRED, BARRED_FROM, JOBS, KEY_FIELDS, PRIORITIES, TENANTS, TOKENS

# Calls a second to each upstream.
OFFERED = {
    "plain": 35,
    "secure": 35,
    "http2": 15,
    "paced": 45,
    # With a quota.
    "early": 10,
    "late": 20,
    # Metered: one with a cap of its own, and one whose every call belongs to a job.
    "llm": 15,
    "agent": 15,
    # A model that is free, with a rate of tokens.
    "local": 10,
    # The guard holds its key, and each tenant has a quota.
    "vault": 15,
    "cached": 25,
    "first": 15,
}
# Nobody calls `second` by name.
FALLBACKS = {"first": "second", "llm": "second"}
METERED = ("llm", "agent", "second")
MODELS = (*METERED, "local")
UNLIMITED = ("plain", "secure", "http2")
OVER_TLS = ("secure", "late")

RATE, BURST = 20, 4
# Also the burst. It is about two calls.
TOKEN_RATE = 1400
CONCURRENCY = 24
ATTEMPTS = 3
REPLAY_BUFFER = 64 << 10
TIMEOUT = 1.0
MILLION = 1_000_000

# The API keeps calls to this path until it is told to answer, and the guard lets it.
HELD = "/held"


@dataclass(frozen=True)
class Limits:
    """Quotas are in attempts, and caps in millionths of a dollar."""

    quotas: dict[str, int]
    tenant: int
    llm: int
    job: int
    overall: int


def limits_for(seconds: float) -> Limits:
    """One quota runs out early and must stay out. The rest are being spent through most faults."""
    shares = {"early": 0.3, "late": 0.7}
    quotas = {name: round(share * OFFERED[name] * seconds) for name, share in shares.items()}
    # Any smaller, and the few calls that each kill wastes would be much of the limit.
    seconds = max(seconds, 20)
    llm = round(0.45 * OFFERED["llm"] * seconds) * TYPICAL.bill
    job = round(0.7 * OFFERED["agent"] * seconds / len(JOBS)) * TYPICAL.bill
    tenant = round(0.45 * OFFERED["vault"] * seconds / len(TENANTS))
    # Over the sum of its parts and of what falls back, so that it has room left after the faults.
    overall = llm + llm // 4 + len(JOBS) * job + 200 * TYPICAL.bill
    return Limits(quotas, tenant, llm, job, overall)


def dollars(millionths: int) -> str:
    return f"{millionths // MILLION}.{millionths % MILLION:06}"


def cap(millionths: int) -> dict[str, object]:
    return monthly(0) | {"limit": dollars(millionths)}


def _upstreams(urls: Mapping[str, str], ca_file: Path, limits: Limits) -> dict[str, Any]:
    held = {
        "name": "held",
        "path": HELD,
        "cost": 0,
        "wait": "60s",
        "breaker": "off",
        "timeout": {"connect": "10s", "attempt": "60s", "total": "60s"},
        "retry": {"replay_buffer": "1MiB"},
    }
    upstreams: dict[str, dict[str, object]] = {
        name: {"url": urls["plain"], "routes": [held], "meter": "off"}
        for name in [*OFFERED, "second"]
    }
    for name in OVER_TLS:
        upstreams[name] |= {"url": urls["secure"], "tls": {"ca_file": str(ca_file)}}
    upstreams["http2"] |= {"url": urls["http2"], "protocol": "http2"}
    upstreams["paced"]["rate"] = {"limit": f"{RATE}/s", "burst": BURST}
    # It never runs out, so the store is due a write even when every limit is spent.
    upstreams["paced"]["quota"] = monthly(0, on_limit="allow")
    for name, limit in limits.quotas.items():
        upstreams[name]["quota"] = monthly(limit)
    for name in MODELS:
        upstreams[name] |= {
            "meter": "auto",
            "model_prices": {MODEL: PRICES if name in METERED else dict.fromkeys(PRICES, 0)},
            # An unmetered call would be refused once the cap is spent.
            "routes": [held | {"unit_price": 0}],
        }
    upstreams["llm"]["spend"] = cap(limits.llm)
    upstreams["local"]["tokens"] = f"{TOKEN_RATE}/s"
    for name, field in KEY_FIELDS.items():
        upstreams[name] |= {"url": urls[name], "headers": dict([field])}
    upstreams["vault"]["each"] = {"tenant": {"quota": monthly(limits.tenant)}}
    upstreams["cached"] |= {
        "cache": {"stale": "1h", "max_body": 2 * REPLAY_BUFFER},
        "loops": {"hold_max": "1s"},
    }
    for name, fallback in FALLBACKS.items():
        upstreams[name]["fallback"] = fallback
    return upstreams


def configuration(
    urls: Mapping[str, str], ca_file: Path, store: str, limits: Limits
) -> dict[str, Any]:
    """`urls` has the address of each of the API's hosts."""
    upstreams = _upstreams(urls, ca_file, limits)
    callers: dict[str, dict[str, object]] = {
        name: {"token": TOKENS[name], "priority": priority} for name, priority in PRIORITIES.items()
    }
    callers[BARRED]["upstreams"] = [name for name in upstreams if name not in BARRED_FROM]
    timeout = f"{TIMEOUT}s"
    defaults = {
        "timeout": {"connect": timeout, "attempt": timeout, "idle": timeout, "total": "4s"},
        "retry": {
            "attempts": ATTEMPTS,
            "base": "20ms",
            "budget": "30%",
            "non_idempotent": "keyed",
            "replay_buffer": REPLAY_BUFFER,
        },
        "breaker": {"probe_after": "100ms", "probe_max": "300ms"},
        "concurrency": CONCURRENCY,
        "wait": "100ms",
        "connection_max_age": "2s",
    }
    return {
        "store": store,
        "workers": 2,
        "fleet_size": 1,
        "callers": callers,
        "spend": cap(limits.overall),
        "each": {"job": {"spend": f"{dollars(limits.job)} USD"}},
        "defaults": defaults,
        "upstreams": upstreams,
    }
