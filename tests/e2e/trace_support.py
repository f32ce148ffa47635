"""Receivers of OTLP: a mock that decodes with OpenTelemetry's own schema, and a real collector."""

import contextlib
import gzip
import os
import pty
import re
import shutil
import socket
import subprocess
import termios
import threading
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness.guard import ROOT
from harness.mock import reserve_port
from harness.waiting import wait_for


def _values(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


class Receiver:
    """A mock's handler, which keeps the spans that it is sent."""

    def __init__(self):
        self.spans = []

    async def __call__(self, exchange):
        body = await exchange.read_all()
        if exchange.request.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.spans += [
            SimpleNamespace(
                name=span.name,
                is_call=span.kind == Span.SPAN_KIND_SERVER,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                failed=span.status.code == Status.STATUS_CODE_ERROR,
                attributes=_values(span.attributes),
                resource=_values(group.resource.attributes),
            )
            for group in ExportTraceServiceRequest.FromString(bytes(body)).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        await exchange.respond(200, b"", {"Content-Type": "application/x-protobuf"})

    @property
    def calls(self):
        return [span for span in self.spans if span.is_call]

    def wait_for_calls(self, count):
        wait_for(lambda: len(self.calls) >= count, f"the spans of {count} calls")
        return self.calls

    def attempts_of(self, call):
        return [span for span in self.spans if span.parent == call.id]


@contextlib.contextmanager
def real_collector(folder, token, protocol):
    """otel-tui: the OpenTelemetry Collector, with a terminal for its exporter.

    Gives its URL, and a function that gives the text which it has drawn so far.
    """
    program = shutil.which("otel-tui") or shutil.which("otel-tui", path=ROOT / ".otel/bin")
    assert program, "otel-tui is missing; run scripts/setup"
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 250))
    drawn = bytearray()

    def watch():
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 1 << 16):
                drawn.extend(piece)

    def text():
        return re.sub(r"\x1b(\[[\d;:?]*\w|\(B)", "", bytes(drawn).decode(errors="replace"))

    with reserve_port() as http, reserve_port() as grpc:
        ports = {"http/protobuf": http.getsockname()[1], "grpc": grpc.getsockname()[1]}
        port = ports[protocol]
        flags = ["--host=127.0.0.1", f"--http={ports['http/protobuf']}", f"--grpc={ports['grpc']}"]
        command = ["setsid", "--ctty", program, *flags, "--disable-internal-metrics"]
        env = {"TERM": "xterm", "AUTH_TOKEN": token, "HOME": str(folder), "PATH": os.defpath}
        process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            wait_for(lambda: _is_listening(port), "the collector to listen", 60)
            yield f"http://127.0.0.1:{port}", text
        finally:
            process.kill()
            process.wait()
            watcher.join()
            os.close(ours)
            print(text()[-3000:])


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
