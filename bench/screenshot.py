"""Plays a minute's incident against the binary, and photographs the dashboard for the README."""

import argparse
import contextlib
import itertools
import math
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness.browser import chromium
from harness.guard import ROOT, Guard, forget_proxies
from harness.handlers import by_path, reply
from harness.llm.api import Llm
from harness.llm.callers import post
from harness.llm.formats import CHAT
from harness.mock import MockApi

SECONDS = 60
OUTAGE = range(12, 26)
LOOP_FROM = 40
STEPS_A_SECOND = 10
LIMIT = 100_000
DAYS_GONE = 20
LARGEST_FILE = 300_000

# Calls a second.
RATES = {"courier": 20, "geocoder": 6, "payments": 3}
CALLERS = {"courier": "tracking", "geocoder": "checkout", "payments": "checkout"}
MODELS = ["gpt-4o", "gpt-4o", "claude-haiku-4-5"]


def play(guard: Guard, courier: MockApi, done: threading.Event) -> None:
    """The courier is down for a while, and its callers try harder. Then one order gets stuck."""
    chance, numbers, began = random.Random(1), itertools.count(), time.monotonic()
    with guard.connect() as connection:
        for step in range(2 * SECONDS * STEPS_A_SECOND):
            now = step / STEPS_A_SECOND
            if done.wait(began + now - time.monotonic()):
                return
            down = int(now) in OUTAGE
            # It comes back with cold caches.
            cold = 0.012 * math.exp((OUTAGE[-1] - now) / 6) if now > OUTAGE[-1] else 0
            answer = reply(200, delay=chance.uniform(0.008, 0.014) + cold)
            courier.handler = reply(503) if down else by_path({"/track/5512": reply(500)}, answer)
            rates = dict(RATES)
            if down:
                rates["courier"] += round(35 * math.sin(math.pi * (now - OUTAGE[0]) / len(OUTAGE)))
            targets = [
                f"/@{CALLERS[name]}/{name}/orders/{next(numbers)}"
                for name, rate in rates.items()
                for _ in range(
                    round(
                        rate / STEPS_A_SECOND * chance.uniform(0.4, 1.6) + chance.uniform(-0.5, 0.5)
                    )
                )
            ]
            if now >= LOOP_FROM:
                stuck = "/@order-sync/courier/track/5512?api_key=example"
                targets += [stuck] * chance.randint(3, 5)
            for target in targets:
                connection.request(target)
                connection.answer()
            if step % 5 == 0:
                prompt, model = f"Summarise order {step}. " * 200, chance.choice(MODELS)
                post(guard.url, CHAT.request(prompt=prompt, model=model, cap=800), "/@support/llm")


@contextlib.contextmanager
def incident() -> Iterator[Guard]:
    """Gives the guard a minute in, with the calls still coming."""
    with (
        MockApi(reply(200), None) as courier,
        MockApi(reply(200), None) as others,
        MockApi(Llm(), None) as llm,
    ):
        overage = {"price": 9.5, "per": 1000, "currency": "USD", "max_spend": 500}
        # The charts look alike on any day of the month.
        began = datetime.now(UTC) - timedelta(days=DAYS_GONE)
        month = {"per": "month", "reset_day": min(began.day, 28)}
        quota = {"limit": LIMIT, **month, "on_limit": "allow", "overage": overage}
        upstreams: dict[str, object] = dict.fromkeys(RATES, others.url)
        upstreams["courier"] = {"url": courier.url, "quota": quota}
        upstreams["llm"] = {"url": llm.url, "meter": "auto"}
        # One thread makes all the calls, so a long backoff would stall them.
        defaults = {"retry": {"base": "5ms"}, "breaker": {"probe_max": "2s"}, "meter": "off"}
        config = {"defaults": defaults, "upstreams": upstreams}
        with Guard(config) as guard:
            gone = DAYS_GONE / 30
            used = 1.15 * gone * LIMIT
            guard.command("quota", "set", "courier", str(round(used))).check_returncode()
            with ThreadPoolExecutor(1) as pool:
                done = threading.Event()
                playing = pool.submit(play, guard, courier, done)
                try:
                    time.sleep(SECONDS)
                    yield guard
                finally:
                    done.set()
                playing.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "docs/images/dashboard.png")
    output: Path = parser.parse_args().output
    forget_proxies()
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800}, color_scheme="light")
        with incident() as guard:
            page.goto(guard.admin_url)
            page.locator("#alerts li", has_text="Runaway loop").wait_for()
            image = page.screenshot(full_page=True)
    if len(image) > LARGEST_FILE:
        raise SystemExit(f"the image has {len(image)} bytes, over the {LARGEST_FILE} allowed")
    output.write_bytes(image)
    print(f"{output}: {len(image)} bytes")


if __name__ == "__main__":
    main()
