"""On a capped upstream, a call that the meter cannot read is never silently free."""

import gzip
import threading

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from harness.handlers import by_path, reply_json, websocket_echo
from harness.llm.billing import MODEL_PRICES, budget
from harness.llm.formats import CHAT
from harness.llm.wire import Request
from harness.waiting import wait_for
from money_support import BIG, assert_serves, assert_used, room_for, send, settled, wait_for_alert
from proxy_support import address_of, get, strict_context, tunnel
from scraping import total
from support import assert_refused, succeeds, upstream_of

JSON = {"Content-Type": "application/json"}
UNREADABLE = {
    "batch": Request("/v1/batches", b'{"input_file_id":"file-1"}', JSON),
    "message-batch": Request("/v1/messages/batches", b'{"requests":[]}', JSON),
    "audio": Request("/v1/audio/transcriptions", b"--a--", {"Content-Type": "multipart/form-data"}),
}


def assert_reported(guard):
    assert wait_for_alert(guard, "unpriced")["upstream"] == "api"
    assert upstream_of(guard)["unmetered"] == 1
    assert total(guard, "herdguard_unmetered_calls_total", target="api") == 1
    assert "unmetered" in succeeds(guard, "status")


def dial(guard):
    return connect(guard.url.replace("http", "ws", 1) + "/api/v1/realtime")


@pytest.mark.parametrize("kind", UNREADABLE)
def test_it_is_counted_shown_and_alerted_on(serve_llm, api, door, kind):
    api.handler, guard = reply_json(200, {"id": "1"}), serve_llm()
    assert door.send(guard, UNREADABLE[kind]).status == 200
    assert_reported(guard)


def test_so_is_a_websocket(serve_llm, api):
    api.handler, guard = websocket_echo, serve_llm()
    with dial(guard):
        assert_reported(guard)


def test_so_is_a_blind_tunnel(serve_llm, api, authority):
    guard = serve_llm({"intercept": False})
    with tunnel(guard, address_of(api.url), strict_context(authority.ca_file)) as connection:
        assert get(connection).status == 404
    assert_reported(guard)


@pytest.mark.parametrize(
    "request_",
    [
        Request(BIG.target, gzip.compress(BIG.body), JSON | {"Content-Encoding": "gzip"}),
        Request(BIG.target, BIG.body, {"Content-Type": "text/plain"}),
        Request(BIG.target, BIG.body),
        Request(BIG.target, b"\xef\xbb\xbf" + BIG.body, JSON),
    ],
    ids=["compressed", "mislabelled", "unlabelled", "byte-order-mark"],
)
def test_an_odd_request_that_the_api_bills_is_charged_or_reported(serve_llm, llm, request_):
    guard = serve_llm()
    assert send(guard, request_).status == 200
    assert settled(guard) >= llm.paid or upstream_of(guard)["unmetered"] == 1


def test_an_answer_in_an_unknown_coding_is_charged_an_estimate(serve_llm, api):
    api.handler, guard = reply_json(200, "?", {"Content-Encoding": "novel"}), serve_llm()
    assert send(guard).status == 200
    assert settled(guard) > 0


def test_refuse_stops_what_cannot_be_priced_and_nothing_else(serve_llm, llm, api, door):
    guard = serve_llm(unpriced="refuse")
    for request in (*UNREADABLE.values(), CHAT.request(model="unheard-of")):
        assert_refused(door.send(guard, request), 429, "spend")
    assert api.ledger == []
    assert door.send(guard).status == 200
    assert_used(guard, llm.paid)


def test_refuse_stops_a_websocket_and_a_blind_tunnel(serve_llm, api):
    guard = serve_llm({"intercept": False}, unpriced="refuse")
    with pytest.raises(InvalidStatus) as declined, dial(guard):
        pass
    assert declined.value.response.headers["Herdguard-Refused"] == "spend"
    assert guard.call(address_of(api.url), "CONNECT").refused == "spend"
    assert api.ledger == []


def test_calls_that_cost_nothing_are_neither_counted_nor_refused(serve_llm, api):
    api.handler, guard = reply_json(200, {"input_tokens": 9}), serve_llm(unpriced="refuse")
    assert guard.call("/api/v1/models").status == 200
    for target in ("/v1/messages/count_tokens", "/v1beta/models/mock-large:countTokens"):
        assert send(guard, Request(target, BIG.body, JSON)).status == 200
    assert_used(guard, 0)
    assert upstream_of(guard)["unmetered"] == 0


def test_a_spent_total_stops_an_llms_unmetered_calls_and_not_an_ordinary_apis(serve, llm, api):
    upstreams = {"api": {"url": api.url, "model_prices": MODEL_PRICES}, "courier": api.url}
    guard = serve({"spend": budget(room_for(1)), "upstreams": upstreams})
    assert_serves(guard, 1)
    succeeds(guard, "spend", "set", "*", str(room_for(1)))
    api.handler = reply_json(200, {"id": "1"})
    assert send(guard, UNREADABLE["batch"]).refused == "spend"
    assert send(guard, UNREADABLE["batch"], upstream="courier").status == 200
    assert upstream_of(guard, "courier")["unmetered"] == 1


def test_unmetered_calls_do_not_wait_for_one_that_goes_alone(serve_llm, llm, api, background):
    llm.gate, guard = threading.Event(), serve_llm(spend=budget(room_for(0)))
    api.handler = by_path({"/v1/batches": reply_json(200, {"id": "1"})}, llm)
    alone = background.submit(send, guard, CHAT.request(cap=None))
    wait_for(lambda: llm.bills, "the call to leave")
    assert send(guard, UNREADABLE["batch"]).status == 200
    assert not alone.done()
    llm.gate.set()


def test_an_api_that_only_shares_a_path_with_an_llms_is_not_charged_for_tokens(serve, api):
    api.handler = reply_json(200, {"id": "1"})
    guard = serve({"spend": budget(5)})
    assert send(guard, Request("/v1/messages", b'{"to":"1","text":"Hello"}', JSON)).status == 200
    assert_reported(guard)
    assert guard.status()["spend"][0]["used"] == "0"
