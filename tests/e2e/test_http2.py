"""HTTP/2 from callers and to upstreams."""

import contextlib
import os
import socket
import threading

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import DataReceived, RequestReceived, StreamEnded

from harness.handlers import in_turn, reply
from harness.mock import reserve_port
from harness.waiting import PATIENCE
from proxy_support import ca_of, execute
from support import assert_own_answer


def answer(h2, stream):
    h2.send_headers(stream, [(":status", "200")])
    h2.send_data(stream, b"ok", end_stream=True)


def refuse(h2, stream):
    h2.reset_stream(stream, ErrorCodes.REFUSED_STREAM)


def break_stream(h2, stream):
    h2.reset_stream(stream, ErrorCodes.INTERNAL_ERROR)


def go_away(*, processed, code=ErrorCodes.NO_ERROR):
    def act(h2, stream):
        h2.close_connection(code, last_stream_id=stream if processed else max(stream - 2, 0))
        return "close"

    return act


def vanish(h2, stream):
    return "close"


class Http2Api:
    """Takes one of `acts` for each whole request; the last takes all that remain."""

    def __init__(self, acts, tls):
        self.ledger = []
        self.connections = 0
        self._acts, self._tls, self._socket = acts, tls, reserve_port()
        self._socket.listen()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._socket.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self._socket.accept()
                self.connections += 1
                threading.Thread(target=self._converse, args=[peer], daemon=True).start()

    def _converse(self, peer):
        h2 = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        h2.initiate_connection()
        peer.settimeout(PATIENCE)
        requests, closing = {}, False
        if self._tls:
            peer = self._tls.wrap_socket(peer, server_side=True)
        with contextlib.suppress(OSError), peer:
            while not closing and (data := peer.recv(1 << 16)):
                for event in h2.receive_data(data):
                    if isinstance(event, RequestReceived):
                        requests[event.stream_id] = (dict(event.headers), bytearray())
                    elif isinstance(event, DataReceived):
                        requests[event.stream_id][1].extend(event.data)
                        h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                    elif isinstance(event, StreamEnded):
                        act = self._acts[min(len(self.ledger), len(self._acts) - 1)]
                        self.ledger.append(requests.pop(event.stream_id))
                        closing = act(h2, event.stream_id)
                peer.sendall(h2.data_to_send())
            # Closing with bytes unread would send a reset, which can overtake a GOAWAY.
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(1 << 16):
                pass


@pytest.fixture
def start_http2(stack, authority):
    def start(*acts, secure=True):
        tls = authority.server()
        tls.set_alpn_protocols(["h2"])
        return stack.enter_context(contextlib.closing(Http2Api(acts, tls if secure else None)))

    return start


def curl(*args):
    """Gives the body, the status and the version of HTTP."""
    result = execute(["curl", "-sS", "-w", " %{http_code} %{http_version}", *args])
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_cleartext_http2_caller_is_retried_on_an_http1_upstream(serve, api, tmp_path):
    api.handler, body = in_turn(reply(503), reply(200, b"ok")), os.urandom(200_000)
    (tmp_path / "body").write_bytes(body)
    cookies = ["-H", "Cookie: a=1", "-H", "Cookie: b=2"]
    upload = ["-T", tmp_path / "body", f"{serve().url}/api/a"]
    assert curl("--http2-prior-knowledge", *cookies, *upload) == "ok 200 2"
    assert [call.body for call in api.ledger] == [body, body]
    assert api.ledger[0].headers.all("Cookie") == ["a=1; b=2"]


def test_http2_within_interception_goes_out_as_http2(serve, start_http2):
    api = start_http2(answer)
    guard = serve({"intercept": True}, url=api.url)
    assert curl("-x", guard.url, "--cacert", ca_of(guard), f"{api.url}/a?b") == "ok 200 2"
    [(headers, _)] = api.ledger
    assert f"{headers[':scheme']}://{headers[':authority']}{headers[':path']}" == f"{api.url}/a?b"


@pytest.mark.parametrize("secure", [True, False])
def test_parallel_calls_share_one_connection(serve, start_http2, background, secure):
    api = start_http2(answer, secure=secure)
    guard = serve({"workers": 1}, url=api.url, protocol="http2")
    answers = background.map(guard.call, [f"/api/{number}" for number in range(20)])
    assert [each.body for each in answers] == [b"ok"] * 20
    assert api.connections == 1


def test_an_upstream_without_the_http2_that_was_asked_for_is_explained(serve):
    failure = serve(protocol="http2").call("/api/")
    assert_own_answer(failure, 502, "tls")
    assert "HTTP/2" in failure.json()["error"]["message"]


@pytest.mark.parametrize("size", [0, 5, 200_000])
@pytest.mark.parametrize("act", [refuse, go_away(processed=False)], ids=["refused", "goaway"])
def test_a_post_that_was_not_processed_is_resent_at_no_cost(serve, start_http2, act, size):
    api, body = start_http2(answer, act, answer), os.urandom(size)
    guard = serve({"workers": 1}, url=api.url, protocol="http2")
    guard.call("/api/first")
    result = guard.call("/api/order", "POST", body=body)
    assert (result.status, result.attempts) == (200, 1)
    assert [sent for _, sent in api.ledger[1:]] == [body, body]


def test_endless_refusals_are_bounded(serve, start_http2):
    api = start_http2(refuse)
    result = serve(url=api.url, protocol="http2").call("/api/order", "POST", body=b"1")
    assert_own_answer(result, 502, "connect")
    assert (result.attempts, len(api.ledger)) == (3, 6)


@pytest.mark.parametrize(
    "act",
    [
        break_stream,
        vanish,
        go_away(processed=True),
        go_away(processed=True, code=ErrorCodes.INTERNAL_ERROR),
        go_away(processed=True, code=ErrorCodes.REFUSED_STREAM),
    ],
    ids=["reset", "closed", "goaway", "goaway-error", "goaway-refused"],
)
def test_what_may_have_been_processed_is_resent_only_if_idempotent(serve, start_http2, act):
    api = start_http2(act, act, answer)
    guard = serve(url=api.url, protocol="http2")
    result = guard.call("/api/order", "POST", body=b"1")
    assert_own_answer(result, 502, "reset")
    assert (result.refused, len(api.ledger)) == (None, 1)
    assert guard.call("/api/order").attempts == 2
