"""Who makes each call, and the secrets that the callers and the guard hold."""

import functools
import hashlib
import random
from dataclasses import dataclass


def _secret(name: str) -> str:
    """Random to look at, or the guard would not take it for a key."""
    return "sk-" + hashlib.shake_128(name.encode()).hexdigest(12)


PRIORITIES = {"checkout": "high", "search": "normal", "batch": "low"}
TOKENS = {name: _secret(f"token of {name}") for name in PRIORITIES}
BARRED, BARRED_FROM = "batch", ("vault", "second")
TENANTS = ("acme", "globex", "initech")
JOBS = ("crawl", "digest", "triage")
# It begins with the last process, so no kill wastes any of its cap.
NEW_JOB = JOBS[-1]
# The callers' own keys to an API, which the guard passes on.
CREDENTIALS = (_secret("one account"), _secret("another account"))

# The key that the guard holds for each of these hosts.
KEYS = {host: _secret(f"key of {host}") for host in ("vault", "first", "second")}
# The fallback's has another name, so that it would not overwrite a key that came with the call.
KEY_FIELDS = {
    "vault": ("Authorization", f"Bearer {KEYS['vault']}"),
    "first": ("Authorization", f"Bearer {KEYS['first']}"),
    "second": ("Api-Key", KEYS["second"]),
}


@dataclass(frozen=True)
class Sender:
    caller: str = ""
    tenant: str = ""
    job: str = ""
    credential: str = ""
    # As an SDK sends it that was given the token for its API key.
    token_as_key: bool = False

    @property
    def name(self) -> str:
        """All that sets one's cached answers apart from another's."""
        return f"{self.caller}/{self.tenant}/{self.credential[-4:]}"

    def fields(self) -> list[tuple[str, str]]:
        token = TOKENS.get(self.caller, "")
        fields = [
            ("Authorization", f"Bearer {token}")
            if token and self.token_as_key
            else ("Herdguard-Token", token),
            ("Herdguard-Tenant", self.tenant),
            ("Herdguard-Job", self.job),
            ("X-Api-Key", self.credential),
        ]
        return [(name, value) for name, value in fields if value]


NOBODY = Sender()
# Each differs from the first in one thing, so a cache that overlooks any one of them is caught.
_READERS = (
    Sender("checkout", TENANTS[0], credential=CREDENTIALS[0]),
    Sender("batch", TENANTS[0], credential=CREDENTIALS[0]),
    Sender("checkout", TENANTS[1], credential=CREDENTIALS[0]),
    Sender("checkout", TENANTS[0], credential=CREDENTIALS[1]),
)
# The calls of a long run share a few of them.
_shared = functools.cache(Sender)


def draw_sender(upstream: str, rng: random.Random) -> Sender:
    caller = rng.choice(["", *TOKENS])
    match upstream:
        case "cached":
            return rng.choice(_READERS)
        case "vault":
            return _shared(caller, rng.choice(TENANTS), token_as_key=rng.random() < 0.5)
        case "first":
            return _shared(caller, credential=CREDENTIALS[0], token_as_key=rng.random() < 0.5)
        case "agent":
            return _shared(caller, job=rng.choice(JOBS))
        case "llm" if rng.random() < 0.25:
            return _shared(caller, job=rng.choice(JOBS))
    return _shared(caller)


def masked(data: bytes) -> bytes:
    """As the guard must pass it on."""
    for key in KEYS.values():
        data = data.replace(key.encode(), b"*" * len(key))
    return data
