"""The plan of each call, and the record of what became of it."""

import contextlib
import hashlib
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from soaking import chat
from soaking.senders import KEYS, NOBODY, Sender, draw_sender
from soaking.settings import ATTEMPTS, FALLBACKS, METERED, MODELS, OFFERED, REPLAY_BUFFER

T = TypeVar("T")

# What the API does with one attempt, and how often in a hundred.
ACTS = {
    "answer": 81,
    "slow answer": 3,
    "503": 2,
    "reset": 2,
    "reset unread": 1,
    "stall": 1,
    "late answer": 1,
    "garbage": 2,
    "cut off": 2,
    "stall in the body": 1,
    "early answer": 1,
    "surplus answer": 1.5,
    "close after": 1.5,
}
CUTTING_ACTS = ("cut off", "stall in the body")

# What the caller does, and how often in a hundred.
MANNERS = {
    "patient": 86,
    "slow upload": 3,
    "slow download": 3,
    "stall in the upload": 1.5,
    "vanish in the upload": 2,
    "vanish while waiting": 2.5,
    "vanish in the download": 2,
}

_METHODS = {"GET": 45, "PUT": 15, "POST": 30, "keyed POST": 10}
# Empty, one write, several reads, and over the replay buffer.
_SIZES = {0: 5, 1500: 80, REPLAY_BUFFER: 11, 5 * REPLAY_BUFFER: 4}
_HTTP2_CALLERS = 0.15
_PAGES = ("/page/a", "/page/b")
# Of the calls that have a fallback, the share that need it, and the share that it fails too.
_FAILING: dict[tuple[str, ...], float] = {
    ("503", "503", "answer"): 0.06,
    ("503", "503", "503"): 0.06,
}
_RECOVERY_CALLS = sum(OFFERED.values()) // 2


@dataclass(slots=True)
class Call:
    number: int
    upstream: str
    method: str = "GET"
    keyed: bool = False
    manner: str = "patient"
    acts: tuple[str, ...] = ("answer",)
    http2: bool = False
    upload: int = 0
    download: int = 100
    chunked_upload: bool = False
    chunked_download: bool = False
    sender: Sender = NOBODY
    # The path of a GET that the cache may share. Any other call has a path of its own.
    page: str = ""
    model_call: chat.Chat | None = None

    began: float = 0
    # When the API read each attempt's head.
    arrivals: list[float] = field(default_factory=list)
    # The host that each attempt reached.
    hosts: list[str] = field(default_factory=list)
    # The API began a response that the guard may have had to break off.
    may_be_cut: bool = False
    # Over all its attempts, in millionths of a dollar.
    billed: int = 0
    billed_by_fallback: int = 0
    result: str = ""

    @property
    def is_unsafe(self) -> bool:
        return self.method == "POST" and not self.keyed

    @property
    def is_sound(self) -> bool:
        return self.manner == "patient" and self.acts[0] in ("answer", "slow answer")

    @property
    def path(self) -> str:
        return self.page or f"/{self.number}{chat.PATH if self.model_call else ''}"

    def request_body(self) -> bytes:
        if self.model_call:
            return self.model_call.request(str(self.number))
        return hashlib.shake_128(b"%d" % self.number).digest(self.upload)

    def response_body(self, attempt: int, status: int, host: str, *, with_usage: bool) -> bytes:
        """No two attempts have the same, so a body made of two of them is seen.

        A host that has a key quotes it, at the start and only where no cut can split it.
        """
        seed = f"{self.number}/{attempt}"
        if self.model_call and status == 200:
            return self.model_call.response(seed, with_usage=with_usage)
        quoted = KEYS.get(host, "") if self.download > 100 else ""
        return quoted.encode() + hashlib.shake_128(seed.encode()).digest(self.download)


def _pick(rng: random.Random, weights: dict[T, float] | dict[T, int]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def draw(number: int, rng: random.Random) -> Call:
    def size(least: int) -> int:
        most = _pick(rng, _SIZES)
        return max(least, rng.randint(most // 4, most))

    upstream, manner = _pick(rng, OFFERED), _pick(rng, MANNERS)
    method = rng.choice(["PUT", "POST"]) if "upload" in manner else _pick(rng, _METHODS)
    acts = tuple(_pick(rng, ACTS) for _ in range(ATTEMPTS))
    if upstream == "cached":
        method, manner = "GET", "patient" if "upload" in manner else manner
    elif upstream in MODELS:
        method = rng.choice(["POST", "keyed POST"])
        # A model cannot answer a prompt that it has not read.
        acts = tuple("answer" if act == "early answer" else act for act in acts)
    if upstream in FALLBACKS:
        acts = _pick(rng, {acts: 1 - sum(_FAILING.values())} | _FAILING)
        # A POST with no key would not go on.
        method = "keyed POST" if upstream in MODELS and acts in _FAILING else method
    is_halved = "download" in manner or any(act in CUTTING_ACTS for act in acts)
    return Call(
        number,
        upstream,
        method=method.removeprefix("keyed "),
        keyed=method.startswith("keyed"),
        manner=manner,
        acts=acts,
        http2=rng.random() < _HTTP2_CALLERS,
        upload=0 if method == "GET" else size(64 if "upload" in manner else 0),
        download=size(64 if is_halved else 0),
        chunked_upload=rng.random() < 0.3,
        chunked_download=rng.random() < 0.3,
        sender=draw_sender(upstream, rng),
        page=rng.choice(_PAGES) if upstream == "cached" else "",
        model_call=chat.draw_chat(rng) if upstream in MODELS else None,
    )


class Ledger:
    """Shared by the API, the callers and the faults, which have threads of their own."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.happened: Counter[str] = Counter()
        self.offences: defaultdict[str, list[str]] = defaultdict(list)
        # The numbers of the calls that each upstream could not be expected to serve.
        self.excused: defaultdict[str, set[int]] = defaultdict(set)
        # When the process began that lives through the rest of the faults, or 0 until then.
        self.last_start: float = 0
        self._lock = threading.Lock()

    def note(self, event: str) -> None:
        with self._lock:
            self.happened[event] += 1

    def charge(self, offence: str, detail: object) -> None:
        with self._lock:
            self.offences[offence].append(str(detail))

    @contextlib.contextmanager
    def excusing(self, upstreams: Iterable[str]) -> Iterator[None]:
        """Covers the calls that begin meanwhile, and those that come while a breaker recovers."""
        first = len(self.calls)
        try:
            yield
        finally:
            with self._lock:
                for name in upstreams:
                    self.excused[name].update(range(first, len(self.calls) + _RECOVERY_CALLS))

    def of_the_last_process(self) -> list[Call]:
        return [call for call in self.calls if max([call.began, *call.arrivals]) >= self.last_start]

    def add(self, upstream: str, sender: Sender = NOBODY) -> Call:
        """A call with nothing wrong with it."""
        call = Call(len(self.calls), upstream, sender=sender)
        if upstream in METERED:
            call.method, call.model_call = "POST", chat.TYPICAL
        self.calls.append(call)
        return call
