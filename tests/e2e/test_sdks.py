"""The SDKs' own retries do not multiply the guard's."""

import openai
import pytest
import stripe

from harness.handlers import in_turn, reply_json
from harness.stacked import ask_with_stacked_retries

OVERLOADED = {"error": {"message": "overloaded"}}


def create_customer(base):
    client = stripe.StripeClient("sk_test_1", base_addresses={"api": base}, max_network_retries=2)
    return client.v1.customers.create({"email": "ada@example.com"})


def test_tenacity_around_the_openai_sdk_makes_nine_calls_unguarded(start_api):
    direct = start_api(reply_json(503, OVERLOADED, {"retry-after-ms": "1"}), tls=None)
    with pytest.raises(openai.InternalServerError):
        ask_with_stacked_retries(f"{direct.url}/v1")
    assert len(direct.ledger) == 9


def test_tenacity_around_the_openai_sdk_makes_at_most_five_calls(serve, api):
    api.handler = reply_json(503, OVERLOADED)
    guard = serve(retry={"non_idempotent": "always", "base": "500ms"})
    with pytest.raises(openai.APIStatusError):
        ask_with_stacked_retries(f"{guard.url}/api/v1")
    assert 3 <= len(api.ledger) <= 5


def test_the_stripe_sdk_adds_no_retries_to_the_guards(serve, api):
    api.handler = reply_json(503, OVERLOADED)
    guard = serve(retry={"non_idempotent": "keyed"})
    with pytest.raises(stripe.APIError, match="overloaded"):
        create_customer(f"{guard.url}/api")
    assert len(api.ledger) == 3


def test_a_retried_stripe_call_keeps_its_idempotency_key(serve, api):
    customer = {"id": "cus_1", "object": "customer"}
    api.handler = in_turn(reply_json(503, OVERLOADED), reply_json(200, customer))
    guard = serve(retry={"non_idempotent": "keyed"})
    assert create_customer(f"{guard.url}/api").id == "cus_1"
    first, second = api.ledger
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]
