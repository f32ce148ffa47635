"""Times `herdguard logs` against a grep pipeline, and weighs its memory, on generated logs."""

import argparse
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from figures import Figure, count, row
from harness.guard import binary

STUCK = (5512, 5513, 5514, 5515)
LOOP_SECONDS = range(3600, 4800)
HEALTHY_A_SECOND = 200
LOOPED_A_SECOND = 36

# The time of day, the milliseconds, the order and the status.
Format = Callable[[str, int, int, int], str]


def text_line(clock: str, millis: int, order: int, status: int) -> str:
    level, result = ("INFO", "ok") if status == 200 else ("WARNING", "failed")
    return (
        f"2026-04-11 {clock},{millis:03} {level} shop.tracking call {result} "
        f"order_id={order} status={status} took={80 + millis % 70}ms instance=worker-{order % 12}\n"
    )


def json_line(clock: str, millis: int, order: int, status: int) -> str:
    return (
        f'{{"time":"2026-04-11T{clock}.{millis:03}Z","level":"info","msg":"call ended",'
        f'"order_id":{order},"status":{status},"duration_ms":{80 + millis % 70},'
        f'"instance":"worker-{order % 12}"}}\n'
    )


def nginx_line(clock: str, _millis: int, order: int, status: int) -> str:
    return (
        f'10.0.0.{order % 12} - - [11/Apr/2026:{clock} +0000] "GET /v1/track/{order} HTTP/1.1" '
        f'{status} 512 "-" "python-httpx/0.28"\n'
    )


# Each with the pattern that gives grep the key.
FORMATS: dict[str, tuple[Format, str]] = {
    "text": (text_line, r"order_id=\d+"),
    "json": (json_line, r'"order_id":\d+'),
    "nginx": (nginx_line, r"/track/\d+"),
}


def seconds_of_log(line: Format, keys: int) -> Iterator[str]:
    """A day of calls for `keys` orders, in which four orders loop for 20 minutes."""
    draw = random.Random(1).random
    for second in range(86_400):
        clock = time.strftime("%H:%M:%S", time.gmtime(second))
        calls = [
            (int(draw() * 1000), 10_000_000 + int(draw() * keys), 200)
            for _ in range(HEALTHY_A_SECOND)
        ]
        if second in LOOP_SECONDS:
            calls += [(int(draw() * 1000), STUCK[n % 4], 503) for n in range(LOOPED_A_SECOND)]
        yield "".join([line(clock, *call) for call in sorted(calls)])


def generate(path: Path, line: Format, keys: int, size: int) -> None:
    with path.open("w") as log:
        for text in seconds_of_log(line, keys):
            size -= log.write(text)
            if size <= 0:
                return


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak_mib: float


def measure(command: list[str], output: Path, expected_exit: int) -> Cost:
    start = time.monotonic()
    with output.open("w") as out:
        # The C locale is the pipeline's fastest.
        child = subprocess.Popen(command, stdout=out, env={**os.environ, "LC_ALL": "C"})
        _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != expected_exit:
        raise subprocess.CalledProcessError(child.returncode, command)
    return Cost(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def ours(log: Path) -> Cost:
    output = log.with_suffix(".out")
    cost = measure([str(binary()), "logs", "--json", str(log)], output, expected_exit=1)
    loop = json.loads(output.read_text())["findings"][0]
    if (loop["rule"], loop["calls"]) != ("runaway-loop", len(LOOP_SECONDS) * LOOPED_A_SECOND):
        raise ValueError(f"the loop was not found whole: {loop}")
    return cost


def pipeline(log: Path, pattern: str) -> Cost:
    command = f"grep -oP {shlex.join([pattern, str(log)])} | sort | uniq -c | sort -rn"
    return measure(["bash", "-o", "pipefail", "-c", command], log.with_suffix(".out"), 0)


def figures(guard: Cost, grep: Cost) -> list[Figure]:
    return [
        Figure("herdguard wall, s", guard.wall),
        Figure("pipeline wall, s", grep.wall),
        Figure("herdguard CPU, s", guard.cpu),
        Figure("pipeline CPU, s", grep.cpu),
        Figure("wall / pipeline's", guard.wall / grep.wall, at_most=1),
        Figure("CPU / pipeline's", guard.cpu / grep.cpu),
        Figure("herdguard peak, MiB", guard.peak_mib, at_most=200),
    ]


def run(name: str, log: Path, args: argparse.Namespace) -> bool:
    line, pattern = FORMATS[name]
    generate(log, line, args.keys, args.megabytes * 10**6)
    costs = [(ours(log), pipeline(log, pattern)) for _ in range(args.runs)]
    rows = list(zip(*(figures(*pair) for pair in costs), strict=True))
    if name == "text":
        generate(log, line, args.keys * 10, args.megabytes * 10**6)
        growth = ours(log).peak_mib / statistics.median(guard.peak_mib for guard, _ in costs)
        rows.append((Figure("peak at 10 times the keys / peak", growth, at_most=1.1),))
    print(name, *map(row, rows), sep="\n", flush=True)
    return all(figure.met for runs in rows for figure in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(FORMATS), default=list(FORMATS))
    parser.add_argument("--runs", type=count, default=3, help="runs on each log (3)")
    parser.add_argument("--megabytes", type=int, default=1000, help="each log's size (1000)")
    parser.add_argument("--keys", type=int, default=200_000, help="healthy orders (200000)")
    args = parser.parse_args()
    if not 200 <= args.megabytes <= 1500:
        parser.error("--megabytes must be from 200, to hold the whole loop, to 1500")
    # The log, and the temporary files of whichever program is reading it.
    if shutil.disk_usage(tempfile.gettempdir()).free < 3 * args.megabytes * 10**6:
        parser.error(f"{tempfile.gettempdir()} needs three times the log's size free")
    try:
        binary()
        with tempfile.TemporaryDirectory() as folder:
            met = [run(name, Path(folder, "bench.log"), args) for name in args.only]
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
