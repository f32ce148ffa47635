"""What every wire format says, and the ways to frame it."""

import json
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from harness.llm.billing import MODEL, Tokens

Json = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """A call of a tool, and what came of it."""

    tool: str
    arguments: Mapping[str, object]
    result: str


@dataclass(frozen=True)
class Ask:
    """`history` follows the prompt, and a text in it is the user's. `more` is laid on the body."""

    prompt: str = "Hello"
    model: str = MODEL
    cap: int | None = 100
    stream: bool = False
    history: Sequence[Step | str] = ()
    more: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    target: str
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Order:
    """A request as the server reads it. `cap` is over all the choices that it asks for."""

    model: str
    cap: int | None
    stream: bool
    size: int
    wants_usage: bool = True


@dataclass(frozen=True)
class Reply:
    """With no `usage` it reports none. With a `tool` it calls that, and says nothing."""

    order: Order
    number: int
    words: Sequence[str]
    usage: Tokens | None
    cost: Decimal
    tool: str | None = None

    @property
    def text(self) -> str:
        return "".join(self.words)


class Format(ABC):
    stream_type = "text/event-stream"

    def request(self, **keys: Any) -> Request:
        """Takes the fields of `Ask`."""
        ask = Ask(**keys)
        body = encode(without_nulls(self.body(ask)) | dict(ask.more))
        return Request(self.target(ask), body, {"Content-Type": "application/json"})

    def turns(self, ask: Ask) -> list[Json]:
        turns = [self.user(ask.prompt)]
        for number, turn in enumerate(ask.history):
            turns += [self.user(turn)] if isinstance(turn, str) else self.step(turn, f"c{number}")
        return turns

    def user(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def step(self, step: Step, call_id: str) -> list[Json]:
        raise NotImplementedError("this format carries no tool calls")

    def billable(self, tokens: Tokens) -> Tokens:
        """Less the kinds that this API does not have."""
        return tokens

    def headers(self, reply: Reply) -> dict[str, str]:
        return {}

    def events(self, reply: Reply) -> list[bytes]:
        raise NotImplementedError("this format has no stream")

    @abstractmethod
    def serves(self, target: str) -> bool: ...

    @abstractmethod
    def target(self, ask: Ask) -> str: ...

    @abstractmethod
    def body(self, ask: Ask) -> Json: ...

    @abstractmethod
    def order(self, target: str, body: Json, size: int) -> Order: ...

    @abstractmethod
    def answer(self, reply: Reply) -> Json: ...


def without_nulls(document: Json) -> Json:
    return {key: value for key, value in document.items() if value is not None}


def encode(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()


def data_event(document: Json, end: bytes = b"\n\n") -> bytes:
    return b"data: " + encode(document) + end


def named_event(document: Json) -> bytes:
    return f"event: {document['type']}\n".encode() + data_event(document)


def aws_event(kind: str, document: Json) -> bytes:
    """A message of application/vnd.amazon.eventstream."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    string_type = 7
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", string_type, len(it)) + it.encode()
        for name, it in fields.items()
    )
    payload = encode(document)
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
