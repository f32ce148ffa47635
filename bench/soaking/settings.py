"""The guard's configuration, and the limits that the judge holds it to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.quotas import monthly

# Calls a second to each upstream.
OFFERED = {"plain": 35, "secure": 35, "http2": 15, "paced": 45, "early": 10, "late": 20}
UNLIMITED = ("plain", "secure", "http2")
OVER_TLS = ("secure", "late")

RATE, BURST = 20, 4
CONCURRENCY = 24
ATTEMPTS = 3
REPLAY_BUFFER = 64 << 10
TIMEOUT = 1.0

# The API keeps calls to this path until it is told to answer, and the guard lets it.
HELD = "/held"


def quotas(seconds: float) -> dict[str, int]:
    """One runs out early and must stay out. The other is being spent through most faults."""
    shares = {"early": 0.3, "late": 0.7}
    return {name: round(share * OFFERED[name] * seconds) for name, share in shares.items()}


def configuration(
    urls: Mapping[str, str], ca_file: Path, store: str, seconds: float
) -> dict[str, Any]:
    """`urls` has the API's address for `plain`, `secure` and `http2`."""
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
        name: {"url": urls["plain"], "routes": [held]} for name in OFFERED
    }
    for name in OVER_TLS:
        upstreams[name] |= {"url": urls["secure"], "tls": {"ca_file": str(ca_file)}}
    upstreams["http2"] |= {"url": urls["http2"], "protocol": "http2"}
    upstreams["paced"]["rate"] = {"limit": f"{RATE}/s", "burst": BURST}
    for name, limit in quotas(seconds).items():
        upstreams[name]["quota"] = monthly(limit)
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
        "defaults": defaults,
        "upstreams": upstreams,
    }
