"""Callers that keep guards busy while something else is done to them."""

import http.client
import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Self

from harness.client import KeepAlive, call
from harness.waiting import PATIENCE, wait_for

LONGEST_RUN = 90.0
NO_ANSWER = "no answer"


class CallingThreads:
    """They run for the length of a `with` block.

    A result is the refusal's code, or else the status, or `NO_ANSWER`.
    """

    def __init__(self, threads: Iterable[threading.Thread]) -> None:
        self._results: list[str | int] = []
        self._stopping = threading.Event()
        self._threads = list(threads)

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(PATIENCE)

    @property
    def results(self) -> Counter[str | int]:
        return Counter(self._results.copy())


class Callers(CallingThreads):
    """A thread for each URL calls distinct paths of `upstream`, one after another."""

    def __init__(
        self,
        urls: Sequence[str],
        upstream: str = "api",
        pause: float = 0.01,
        *,
        keep_alive: bool = False,
    ) -> None:
        self._keep_alive = keep_alive
        self._numbers = itertools.count()
        self._upstream, self._pause = upstream, pause
        super().__init__(threading.Thread(target=self._run, args=[url]) for url in urls)

    def wait_for_more(self, count: int, result: str | int = 200) -> None:
        goal = self._results.count(result) + count
        wait_for(lambda: self._results.count(result) >= goal, f"{count} more of {result}", 45)

    def _run(self, url: str) -> None:
        end = time.monotonic() + LONGEST_RUN
        with KeepAlive(url) as kept:
            get = kept.call if self._keep_alive else partial(call, url)
            while not self._stopping.wait(self._pause) and time.monotonic() < end:
                try:
                    answer = get(f"/{self._upstream}/load/{next(self._numbers)}")
                    self._results.append(answer.refused or answer.status)
                except (OSError, http.client.HTTPException):
                    self._results.append(NO_ANSWER)
