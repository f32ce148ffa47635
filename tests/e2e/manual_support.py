"""Plays a page of the manual from top to bottom, as its reader would.

A fenced block is one of two things, and anything else is an error:

- A file, if its first line is a comment that holds only a file name. A later command must use it.
- A `console` session: commands after `$ `, each followed by its output. A command whose last line
  of output says "listening" is a server, and keeps running as if in a terminal of its own.

In the output, a line of `...` stands for any lines. Counts, times and amounts may differ, but
statuses, a count of zero and the number of attempts may not.
"""

import contextlib
import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
from dataclasses import dataclass

from harness.guard import ROOT, binary
from harness.mock import reserve_port
from harness.waiting import wait_for

DOCS = ROOT / "docs"
TUTORIAL = DOCS / "tutorial.md"
GUIDES = sorted((DOCS / "guides").glob("*.md"))
RECIPES = sorted((DOCS / "recipes").glob("*.md"))
PLAYED = [TUTORIAL, *GUIDES, *RECIPES]

FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.M | re.S)
CALLS, ADMIN = "7480", "7481"
PORTS = (CALLS, ADMIN, "7482", "9000")
SLOW_COMMAND = 60
# These only read, and what they show can lag behind the command before them.
REPORTS = ("herdguard status", "herdguard top", "cat ")
LOG_LINE = re.compile(r"\d{4}-\S+Z +(?:INFO|WARN) .*\n")
FIGURE = r"\d+(?:[.,:T-]\d+)*(?:(?:ms|[smhd])\d*)*"
EXACT = r"Attempts: \d+|(?<!\S)(?:0|200|429|503)(?!\S)|127\.0\.0\.1:\d+"


@dataclass(frozen=True)
class File:
    name: str
    text: str


@dataclass(frozen=True)
class Command:
    line: str
    shown: str

    @property
    def keeps_running(self):
        return "listening" in self.shown.rstrip().rpartition("\n")[2]


def steps_of(text):
    """Raises `ValueError` for a block that playing the page would not run."""
    if re.search(r"```|~~~|\n\n {4}", FENCED.sub("", text)):
        raise ValueError("a block is indented, or its fence is not plain")
    steps = []
    for kind, code in FENCED.findall(text):
        if kind == "console" and code.startswith("$ "):
            for entry in re.split(r"^\$ ", code, flags=re.M)[1:]:
                steps.append(Command(*re.split(r"(?<!\\)\n", entry, maxsplit=1)))
        elif named := re.match(r"(?:#|//) (\w+\.\w+)\n", code):
            steps.append(File(named[1], code))
        else:
            raise ValueError(f"neither a file nor a session:\n{code}")
    for index, step in enumerate(steps):
        if isinstance(step, File) and not _is_used(step, steps[index + 1 :]):
            raise ValueError(f"no command uses this file:\n{step.text}")
    return steps


def _is_used(file, later):
    use = "herdguard serve" if file.name == "herdguard.yaml" else file.name
    until_replaced = itertools.takewhile(
        lambda step: not (isinstance(step, File) and step.name == file.name), later
    )
    return any(isinstance(step, Command) and use in step.line for step in until_replaced)


def _squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def _pattern(line):
    if line == "...":
        return r"(?:.*\n)*?"
    parts = re.findall(f"({EXACT})|({FIGURE})|(.)", line)
    return "".join(FIGURE if figure else re.escape(a + b) for a, figure, b in parts) + "\n"


def matches(shown, output):
    pattern = "".join(map(_pattern, _squeezed(shown)))
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _squeezed(output))))


class Reader:
    """Someone with an empty folder. `swaps` maps what a page says to what stands in for it here.

    The pages' ports are swapped for free ones. Output is swapped back, and by `renames` too.
    Whatever is still running ends with `stack`.
    """

    def __init__(self, stack, folder, swaps, env, renames):
        self.folder = folder
        self._stack = stack
        ports = {port: stack.enter_context(reserve_port()).getsockname()[1] for port in PORTS}
        self._swaps = {**swaps, **{port: str(free) for port, free in ports.items()}}
        self._back = {ours: theirs for theirs, ours in self._swaps.items()} | renames
        self._outputs = (folder / f".output-{number}" for number in itertools.count())
        (folder / "node_modules").symlink_to(ROOT / "tests/e2e/node/node_modules")
        programs = folder / ".bin"
        programs.mkdir()
        _write_launcher(programs / "herdguard", ports[CALLS], ports[ADMIN])
        path = [programs, os.path.dirname(sys.executable), ROOT / ".node/bin", os.environ["PATH"]]
        self._env = {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(folder),
            "LC_ALL": "C.UTF-8",
            "HERDGUARD_ADMIN": f"127.0.0.1:{ports[ADMIN]}",
            **env,
        }

    def play(self, steps):
        for step in steps:
            if isinstance(step, File):
                (self.folder / step.name).write_text(_swap(step.text, self._swaps))
            elif step.line.startswith("export "):
                assert not step.shown
                self._env |= dict(pair.split("=", 1) for pair in shlex.split(step.line)[1:])
            else:
                self._check(step)

    def run(self, line):
        process, read = self._start(line)
        assert process.wait(SLOW_COMMAND) == 0, f"$ {line}\n{read()}"
        return read()

    def _check(self, command):
        if command.keeps_running:
            _, read = self._start(command.line)
            output = _settled(read, command.shown)
        elif command.line.startswith(REPORTS):
            output = _settled(lambda: self.run(command.line), command.shown)
        else:
            # The guard of `herdguard run` logs on a thread of its own, so a line can land anywhere.
            output = LOG_LINE.sub("", self.run(command.line))
        # With `pytest -rP`, this is the transcript to copy into a page.
        print(f"$ {command.line}\n{output}", end="")
        assert matches(command.shown, output), f"$ {command.line}\n{output}\nnot:\n{command.shown}"

    def _start(self, line):
        output = next(self._outputs)
        with output.open("wb") as file:
            process = subprocess.Popen(
                ["bash", "-c", _swap(line, self._swaps)],
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self._stack.callback(_end, process, has_jobs="&" in line)
        return process, lambda: _swap(output.read_text(), self._back)


def _settled(read, shown):
    """The first output that matches, or else the last."""
    seen = []

    def probe():
        seen.append(read())
        return matches(shown, seen[-1])

    with contextlib.suppress(TimeoutError):
        wait_for(probe, "the output that the page shows")
    return seen[-1]


def _swap(text, swaps):
    words = "|".join(map(re.escape, swaps))
    return re.sub(rf"\b(?:{words})\b", lambda found: swaps[found[0]], text)


def _write_launcher(path, calls, admin):
    """Keeps `serve` on loopback and off the default ports, which the pages leave unsaid."""
    addresses = f"--listen 127.0.0.1:{calls} --admin 127.0.0.1:{admin}"
    path.write_text(
        f'#!/bin/sh\n[ "$1" = serve ] && set -- "$@" {addresses}\n'
        f'exec {shlex.quote(str(binary()))} "$@"\n'
    )
    path.chmod(0o755)


def _end(process, *, has_jobs):
    """A shell's background jobs outlive it, in its process group."""
    if has_jobs or process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
