"""WebSockets pass through, driven by a real client library."""

import random
import time

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness.handlers import by_path, in_turn, reply, websocket_echo
from harness.waiting import PATIENCE


def dial(guard, **options):
    return connect(guard.url.replace("http", "ws", 1) + "/api/live?room=1", **options)


def echoed(socket, message):
    socket.send(message)
    return socket.recv(PATIENCE)


def test_messages_subprotocol_and_close_pass_both_ways(serve, api):
    api.handler = websocket_echo
    large = random.Random(1).randbytes(500_000)
    with dial(serve(), subprotocols=["chat"], additional_headers={"X-Key": "k"}) as socket:
        assert socket.subprotocol == "chat"
        assert echoed(socket, "héllo") == "héllo"
        assert echoed(socket, large) == large
        socket.close(4001)
        assert socket.close_code == 4001
    assert (api.ledger[0].target, api.ledger[0].headers["X-Key"]) == ("/live?room=1", "k")


def test_a_failed_handshake_is_retried(serve, api):
    api.handler = in_turn(reply(503), websocket_echo)
    with dial(serve()) as socket:
        assert socket.response.headers["Herdguard-Attempts"] == "2"
        assert echoed(socket, "hi") == "hi"


def test_a_declined_upgrade_reaches_the_caller(serve, api):
    api.handler = reply(401, b"who?")
    with pytest.raises(InvalidStatus) as declined, dial(serve()):
        pass
    assert (declined.value.response.status_code, declined.value.response.body) == (401, b"who?")


def test_an_established_socket_holds_no_concurrency_slot(serve, api):
    api.handler = by_path({"/live": websocket_echo}, otherwise=reply(200))
    guard = serve(concurrency=1)
    with dial(guard) as socket:
        assert echoed(socket, "hi") == "hi"
        assert guard.call("/api/other").status == 200


def test_only_silence_ends_a_socket(serve, api):
    api.handler = websocket_echo
    with dial(serve(timeout={"attempt": "1s", "total": "1s", "idle": "1500ms"})) as socket:
        for _ in range(10):
            assert echoed(socket, "hi") == "hi"
            time.sleep(0.2)
        with pytest.raises(ConnectionClosed):
            socket.recv(PATIENCE)
