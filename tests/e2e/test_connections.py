"""Connections to an upstream: whom they trust, and how long they are kept."""

import itertools
import time

import pytest

from harness.certs import Authority
from harness.handlers import raw, reply
from harness.mock import reserve_port
from harness.waiting import wait_for
from support import assert_own_answer


@pytest.mark.parametrize("flaw", ["untrusted", "expired", "wrong-name"])
def test_a_bad_certificate_is_refused_without_a_retry(serve, start_api, authority, tmp_path, flaw):
    contexts = {
        "untrusted": Authority(tmp_path).server(),
        "expired": authority.server(expired=True),
        "wrong-name": authority.server("other.example"),
    }
    impostor = start_api(tls=contexts[flaw])
    answer = serve(url=impostor.url).call("/api/")
    assert_own_answer(answer, 502, "tls")
    assert (answer.refused, answer.attempts) == ("tls", 1)
    assert "certificate" in answer.json()["error"]["message"].lower()
    assert impostor.ledger == []


def test_one_upstreams_ca_is_not_trusted_for_another(start_guard, api, authority):
    trusting = {"url": api.url, "tls": {"ca_file": str(authority.ca_file)}}
    guard = start_guard({"upstreams": {"trusting": trusting, "plain": api.url}})
    assert guard.call("/trusting/").status == 200
    assert guard.call("/plain/").refused == "tls"


def test_a_client_certificate_is_presented(serve, start_api, authority):
    strict = start_api(tls=authority.server(verify_clients=True))
    assert serve(url=strict.url).call("/api/").status == 502
    assert serve(url=strict.url, tls=authority.client("shop.example")).call("/api/").status == 200
    assert [request.client_names for request in strict.ledger] == [["shop.example"]]


def test_an_upstream_can_be_named_by_host(serve, start_api, authority):
    named = start_api(tls=authority.server("localhost"))
    assert serve(url=f"https://localhost:{named.port}").call("/api/").status == 200
    assert named.ledger[0].headers["Host"] == f"localhost:{named.port}"


def test_an_upstream_can_be_plain_http(start_guard, start_api):
    guard = start_guard({"upstreams": {"api": start_api(tls=None).url}})
    assert guard.call("/api/").body == b"ok"


def test_callers_share_a_kept_alive_connection(serve, api):
    guard = serve(top={"workers": 1})
    for number in range(10):
        guard.call(f"/api/{number}")
    assert [request.connection for request in api.ledger] == [1] * 10


def test_a_connection_that_closed_while_idle_does_not_fail_a_post(serve, api):
    api.handler = raw(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    guard = serve(top={"workers": 1})
    guard.call("/api/warm")
    time.sleep(0.5)
    assert guard.call("/api/charge", "POST", body=b"1").status == 200
    assert [request.path for request in api.ledger] == ["/warm", "/charge"]


def test_connections_age_out_so_that_a_new_server_is_found(serve, api, start_api):
    api.handler = reply(200, b"old")
    guard = serve(top={"workers": 1}, connection_max_age="2s")
    assert guard.call("/api/warm").body == b"old"
    api.stop_listening()
    start_api(reply(200, b"new"), reserved=reserve_port(api.port))
    answers, numbers = [], itertools.count()

    def reaches_the_new_server():
        answers.append(guard.call(f"/api/{next(numbers)}"))
        return answers[-1].body == b"new"

    wait_for(reaches_the_new_server, "the new server to be used")
    assert answers[0].body == b"old"
    assert {(answer.status, answer.attempts) for answer in answers} == {(200, 1)}
