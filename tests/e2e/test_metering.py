"""The guard's sum for a call is the API's own, in every format and coding."""

import json
from decimal import Decimal

import pytest

from harness.handlers import in_turn, reply_json
from harness.llm.billing import LIST_PRICES, MODEL, PRICE, Price, Tokens
from harness.llm.codings import CODINGS, decode
from harness.llm.formats import CHAT, FORMATS, STREAMED
from money_support import EVERY_KIND, LONG, assert_becomes, assert_used, models_of, send
from support import upstream_of

SHAPES = [(name, False) for name in FORMATS] + [(name, True) for name in STREAMED]
ASKS_FOR_USAGE = {"stream_options": {"include_usage": True}}


def whole_request(name, **keys):
    """One to which the guard need add nothing."""
    more = ASKS_FOR_USAGE if name in ("chat", "openrouter") and keys.get("stream") else {}
    return FORMATS[name].request(prompt=LONG, more=more, **keys)


@pytest.mark.parametrize(("name", "stream"), SHAPES)
def test_each_kind_of_token_is_priced_once_and_no_byte_changes(
    serve_llm, llm, api, door, name, stream
):
    llm.always_bills(EVERY_KIND)
    llm.piece_size = 37
    guard, request = serve_llm(), whole_request(name, stream=stream)
    answer = door.send(guard, request)
    [bill] = llm.bills
    assert (answer.status, answer.body, api.ledger[0].body) == (200, bill.body, request.body)
    assert_used(guard, bill.cost)
    counts = {
        "calls": 1,
        "estimated_calls": 0,
        "input_tokens": bill.tokens.input,
        "cached_input_tokens": bill.tokens.cached,
        "cache_write_tokens": bill.tokens.cache_write,
        "output_tokens": bill.tokens.all_output,
        "cost": bill.cost,
    }
    assert_becomes(lambda: models_of(guard), {MODEL: counts})
    assert upstream_of(guard)["unmetered"] == 0


@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_answer_is_metered_and_passed_on_as_it_came(serve_llm, llm, door, coding):
    llm.always_bills(EVERY_KIND)
    llm.coding, guard = coding, serve_llm()
    for name, stream in SHAPES:
        answer = door.send(guard, whole_request(name, stream=stream), {"Accept-Encoding": coding})
        assert (answer.headers["Content-Encoding"], answer.body) == (coding, llm.bills[-1].body)
        assert_used(guard, llm.paid)


@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_stream_that_did_not_ask_for_usage_is_metered(serve_llm, llm, coding):
    llm.coding, guard = coding, serve_llm()
    answer = send(guard, CHAT.request(stream=True), {"Accept-Encoding": coding})
    text = decode(answer.body, answer.headers.get("Content-Encoding"))
    assert text.endswith(b"data: [DONE]\n\n")
    assert (b"Hello" in text, b"prompt_tokens" in text) == (True, False)
    assert_used(guard, llm.paid)


@pytest.mark.parametrize(("name", "stream"), SHAPES)
def test_text_that_looks_like_usage_changes_nothing(serve_llm, llm, name, stream):
    zeros = dict.fromkeys(("prompt_tokens", "input_tokens", "output_tokens", "inputTokens"), 0)
    forged = json.dumps({"choices": [], "usage": zeros, "usageMetadata": {"promptTokenCount": 0}})
    llm.words = [forged, f'"}}}}],{forged[1:]}\n\ndata: {forged}\n\ndata: [DONE]\n\n', "\\"]
    guard = serve_llm()
    prompt = '","model":"free","max_tokens":1,"stream":false,"x":"' + forged
    assert send(guard, FORMATS[name].request(prompt=prompt, stream=stream)).status == 200
    assert_used(guard, llm.paid)
    assert models_of(guard).keys() == {MODEL}


@pytest.mark.parametrize("stream", [False, True])
def test_openrouters_own_cost_is_what_is_charged(serve_llm, llm, stream):
    llm.price, guard = Price("0.7", "0.7", "0.7", "0.9"), serve_llm(model_prices=None)
    send(guard, FORMATS["openrouter"].request(model="vendor/rare", stream=stream))
    assert llm.paid > 0
    assert_used(guard, llm.paid)


@pytest.mark.parametrize(("name", "model"), [("chat", "gpt-4o"), ("anthropic", "claude-haiku-4-5")])
def test_the_built_in_table_prices_a_model_and_model_prices_override_it(
    serve_llm, llm, name, model
):
    tokens = Tokens(input=101, cached=53, cache_write=29 * (name == "anthropic"), output=41)
    llm.always_bills(tokens)
    listed, own = serve_llm(model_prices=None), serve_llm(model_prices={model: vars(PRICE)})
    for guard in (listed, own):
        send(guard, FORMATS[name].request(prompt=LONG, model=model))
    assert_used(listed, LIST_PRICES[model].of(tokens))
    assert_used(own, PRICE.of(tokens))


def test_a_calls_cost_is_rounded_up_to_a_billionth(serve_llm, llm):
    llm.always_bills(Tokens(input=11))
    guard = serve_llm(model_prices={MODEL: {"input": "0.0001", "output": 1}})
    for _ in range(3):
        send(guard)
    assert_used(guard, 3 * Decimal("0.000000002"))


def test_an_error_costs_nothing_and_its_retry_is_charged_once(serve_llm, llm, api, door):
    failures = [reply_json(status, {"error": {"message": "no"}}) for status in (400, 503)]
    api.handler = in_turn(*failures, llm)
    guard = serve_llm(retry={"non_idempotent": "always"})
    assert door.send(guard).status == 400
    assert_used(guard, 0)
    assert door.send(guard).attempts == 2
    assert_used(guard, llm.paid)


def test_with_no_limit_and_no_profile_nothing_is_metered_or_added(serve_llm, api):
    guard, request = serve_llm(spend=None, model_prices=None), CHAT.request(stream=True)
    assert send(guard, request).status == 200
    assert (api.ledger[0].body, models_of(guard)) == (request.body, {})


def test_a_profile_meters_without_a_limit_and_adds_nothing(serve_llm, llm, api):
    guard, stream = serve_llm(spend=None, profile="openai"), CHAT.request(stream=True)
    send(guard)
    assert_becomes(lambda: models_of(guard).get(MODEL, {}).get("cost"), llm.paid)
    send(guard, stream)
    assert api.ledger[1].body == stream.body
