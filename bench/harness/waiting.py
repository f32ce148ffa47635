"""Waiting for a condition, since a fixed sleep is either slow or flaky on a busy machine."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 15.0
_POLL = 0.01


def wait_for(probe: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(_POLL)
    return value


async def until(probe: Callable[[], object]) -> None:
    """Polls, because what a mock's handler waits for is set on another thread."""
    while not probe():
        await asyncio.sleep(_POLL)
