"""Programs that spend money: a crowd, and an agent."""

import http.client
import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from harness.callers import LONGEST_RUN, NO_ANSWER, CallingThreads
from harness.client import Answer, call
from harness.llm.billing import MODEL, Tokens
from harness.llm.formats import CHAT, FORMATS
from harness.llm.wire import Format, Order, Request, Step
from harness.waiting import wait_for


def post(url: str, request: Request, prefix: str = "/api") -> Answer:
    return call(url, prefix + request.target, "POST", request.headers, request.body)


def varied_usage(seed: int) -> Callable[[Order], Tokens]:
    """Honest: of every kind, and within the request's size and its cap."""
    rng = random.Random(seed)

    def usage(order: Order) -> Tokens:
        cap, given = order.cap or 200, order.size // 4
        made = rng.randint(cap // 4, cap)
        cached, written = (rng.randint(0, given // 2) for _ in range(2))
        thought = rng.randint(0, made // 2)
        return Tokens(given - cached - written, cached, written, made - thought, thought)

    return usage


def varied_request(rng: random.Random) -> Request:
    """In any format, with a cap on its output."""
    name = rng.choice(list(FORMATS))
    return FORMATS[name].request(
        prompt=f"{rng.random()} " + "word " * rng.randrange(200),
        model=MODEL,
        cap=rng.randint(100, 400),
        stream=name != "embeddings" and rng.random() < 0.5,
    )


class Crowd(CallingThreads):
    """Each caller keeps to one of the URLs, and calls until it is first refused for `spend`,
    or gets another gateway's 429.
    """

    def __init__(
        self,
        urls: Sequence[str],
        size: int,
        seed: int,
        make: Callable[[random.Random], Request] = varied_request,
        prefix: str = "/api",
    ) -> None:
        self._make, self._prefix = make, prefix
        super().__init__(
            threading.Thread(target=self._run, args=[url, random.Random(f"{seed} {number}")])
            for number, url in zip(range(size), itertools.cycle(urls))
        )

    @property
    def has_ended(self) -> bool:
        return not any(thread.is_alive() for thread in self._threads)

    def wait(self) -> Counter[str | int]:
        wait_for(lambda: self.has_ended, "every caller to be refused", LONGEST_RUN)
        return self.results

    def _run(self, url: str, rng: random.Random) -> None:
        result: str | int = 200
        while result not in ("spend", 429) and not self._stopping.wait(
            0 if result == 200 else 0.05
        ):
            try:
                answer = post(url, self._make(rng), self._prefix)
                result = answer.refused or answer.status
            except (OSError, http.client.HTTPException):
                result = NO_ANSWER
            self._results.append(result)


def run_agent(
    send: Callable[[Request], Answer],
    turns: Iterable[Step | str],
    wire: Format = CHAT,
    tool_time: float = 0,
    prompt: str = "Fix the build.",
) -> list[Answer]:
    """Asks, and asks again after each of the turns, with all so far. Ends at the first error."""
    history: list[Step | str] = []
    answers = [send(wire.request(prompt=prompt))]
    for turn in turns:
        if answers[-1].status != 200:
            break
        time.sleep(tool_time)
        history.append(turn)
        answers.append(send(wire.request(prompt=prompt, history=history)))
    return answers
