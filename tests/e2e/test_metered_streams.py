"""A metered stream flows as it comes, and the caller sees no trace of the guard's question."""

import json
import threading

import pytest

from harness.handlers import in_turn, reply
from harness.llm.billing import MODEL
from harness.llm.formats import CHAT, FORMATS, STREAMED
from money_support import assert_used, models_of, send, settled

STREAM = CHAT.request(stream=True)
SIGNED = {"Authorization": "AWS4-HMAC-SHA256 Credential=AKID/20240101/x, Signature=00"}


def chunks_of(body):
    *events, done, rest = body.split(b"\n\n")
    assert (done, rest) == (b"data: [DONE]", b"")
    return [json.loads(event.removeprefix(b"data: ")) for event in events]


@pytest.mark.parametrize("name", STREAMED)
def test_an_event_arrives_before_the_api_sends_the_next(serve_llm, llm, door, name):
    llm.gate, guard = threading.Event(), serve_llm()
    request = FORMATS[name].request(stream=True)
    with door.open(guard, request) as connection, connection.stream() as response:
        lead = b"".join(llm.bills[0].pieces[: llm.lead])
        # The guard may drop the `usage` that its own question puts in each chunk.
        end = lead[-2:] if name == "chat" else lead
        seen = b""
        while not (seen.endswith(end) and seen.count(end) == lead.count(end)):
            piece = response.read1()
            assert piece
            seen += piece
        llm.gate.set()
        response.read()
    assert_used(guard, llm.paid)


@pytest.mark.parametrize("piece_size", [None, 1, 61, 10_000])
@pytest.mark.parametrize("options", [None, {"include_usage": False, "include_obfuscation": False}])
def test_the_guard_asks_for_usage_and_takes_the_extra_event_out(
    serve_llm, llm, api, door, piece_size, options
):
    llm.piece_size, guard = piece_size, serve_llm()
    request = CHAT.request(stream=True, more={"stream_options": options} if options else {})
    answer = door.send(guard, request)
    asked = {"stream_options": {**(options or {}), "include_usage": True}}
    assert json.loads(api.ledger[0].body) == json.loads(request.body) | asked
    *content, extra = chunks_of(llm.bills[0].body)
    assert extra["choices"] == []
    assert [{"usage": None} | chunk for chunk in chunks_of(answer.body)] == content
    assert_used(guard, llm.paid)


def test_a_server_that_rejects_the_question_gets_the_call_as_it_came(serve_llm, llm, api, door):
    llm.rejects_stream_options, guard = True, serve_llm()
    for _ in range(3):
        answer = door.send(guard, STREAM)
        assert (answer.status, answer.body) == (200, llm.bills[-1].body)
    assert [arrival.body == STREAM.body for arrival in api.ledger] == [False, True, True, True]
    assert settled(guard) > 0
    assert models_of(guard)[MODEL]["estimated_calls"] == 3


def test_a_rejection_that_names_no_field_is_undone_after_the_option_has_worked(serve_llm, llm, api):
    api.handler, guard = in_turn(llm, reply(400, b"bad request"), llm), serve_llm()
    assert [send(guard, STREAM).status for _ in range(2)] == [200, 200]
    assert [arrival.body == STREAM.body for arrival in api.ledger] == [False, False, True]


def test_the_callers_own_rejected_option_is_the_callers_to_see(serve_llm, llm, api):
    llm.rejects_stream_options, guard = True, serve_llm()
    request = CHAT.request(stream=True, more={"stream_options": {"include_usage": True}})
    assert (send(guard, request).status, len(api.ledger)) == (400, 1)
    assert_used(guard, 0)


def test_a_signed_body_is_never_edited_and_is_not_free(serve_llm, llm, api):
    guard = serve_llm()
    answer = send(guard, STREAM, SIGNED)
    assert (api.ledger[0].body, answer.body) == (STREAM.body, llm.bills[0].body)
    assert settled(guard) > 0
