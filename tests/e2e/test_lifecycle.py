"""Starting, reporting health, and stopping."""

import signal
import threading

import pytest

from harness.client import call
from harness.handlers import after, hang, reply
from harness.waiting import wait_for
from pressure import ask_each, crowd
from support import SLOW_PROBES, open_breaker


def wait_until_stopping(guard):
    wait_for(lambda: call(guard.admin_url, "/readyz").status == 503, "/readyz to fail")


def test_an_upstream_flag_is_all_the_configuration_needed(start_guard, api, authority):
    guard = start_guard(
        args=["--upstream", f"courier={api.url}"], env={"SSL_CERT_FILE": str(authority.ca_file)}
    )
    assert guard.call("/courier/v1/track/1").body == b"ok"
    assert api.ledger[0].target == "/v1/track/1"


def test_an_upstream_flag_replaces_the_url_in_the_file(start_guard, start_api):
    filed, flagged = start_api(tls=None), start_api(tls=None)
    guard = start_guard({"upstreams": {"api": filed.url}}, ["--upstream", f"api={flagged.url}"])
    guard.call("/api/")
    assert (len(filed.ledger), len(flagged.ledger)) == (0, 1)


def test_a_mistake_in_the_file_stops_the_start_with_a_suggestion(serve):
    guard = serve(retry={"atempts": 2})
    assert guard.wait() == 2
    assert "attempts" in guard.log


@pytest.mark.parametrize("flag", ["--listen", "--admin"])
def test_a_port_in_use_stops_the_start_and_is_named(start_guard, start_api, api, flag):
    taken = f"127.0.0.1:{start_api(tls=None).port}"
    guard = start_guard(args=["--upstream", f"api={api.url}", flag, taken])
    assert guard.wait() == 2
    assert taken in guard.log
    assert "in use" in guard.log


def test_a_second_guard_cannot_share_the_firsts_port(serve, start_guard, api):
    taken = serve().url.removeprefix("http://")
    assert start_guard(args=["--upstream", f"api={api.url}", "--listen", taken]).wait() == 2


def test_health_does_not_depend_on_the_upstream(serve, api):
    guard = serve(breaker=SLOW_PROBES)
    open_breaker(guard, api)
    assert [call(guard.admin_url, path).status for path in ("/healthz", "/readyz")] == [200, 200]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stop_closes_idle_connections_and_finishes_calls(serve, api, background, stop):
    guard, gate = serve(), threading.Event()
    with guard.connect() as idle:
        idle.request("/api/idle")
        idle.answer()
        api.handler = after(gate, reply(200, b"finished"))
        slow = background.submit(guard.call, "/api/slow")
        api.wait_for_calls(2)
        guard.signal(stop)
        wait_until_stopping(guard)
        assert idle.socket.recv(1) == b""
    assert call(guard.admin_url, "/healthz").status == 200
    with pytest.raises(ConnectionError):
        guard.call("/api/late")
    gate.set()
    assert slow.result().body == b"finished"
    assert guard.wait() == 0


def test_a_call_that_never_ends_delays_the_exit_only_by_drain(serve, api):
    api.handler = hang
    guard = serve(top={"drain": "500ms"})
    with guard.connect() as connection:
        connection.request("/api/")
        api.wait_for_calls(1)
        guard.signal(signal.SIGTERM)
        assert guard.wait() == 0


def test_a_second_signal_ends_the_drain(serve, api):
    api.handler = hang
    guard = serve(top={"drain": "10m"})
    with guard.connect() as connection:
        connection.request("/api/")
        api.wait_for_calls(1)
        guard.signal(signal.SIGTERM)
        wait_until_stopping(guard)
        assert guard.process.poll() is None
        guard.signal(signal.SIGTERM)
        guard.wait()


def test_a_stop_answers_the_requests_that_have_already_arrived(serve, stack):
    guard = serve(wait="30s", concurrency=8)
    connections = crowd(stack, guard.url, 100)
    for number, connection in enumerate(connections):
        connection.request(f"/api/first/{number}")
        assert connection.answer().status == 200
    guard.signal(signal.SIGSTOP)
    ask_each(connections, "/api/second")
    guard.signal(signal.SIGTERM)
    guard.signal(signal.SIGCONT)
    assert [connection.answer().status for connection in connections] == [200] * 100
    assert guard.wait() == 0
