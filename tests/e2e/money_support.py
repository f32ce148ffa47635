"""What the tests of money share: the ways in, and the figures that a guard gives."""

import contextlib
from decimal import Decimal

from harness.client import call
from harness.llm.billing import PRICE, Tokens
from harness.llm.formats import CHAT
from harness.waiting import wait_for
from proxy_support import address_of, ca_of, strict_context, tunnel
from support import assert_refused, upstream_of

EVERY_KIND = Tokens(input=101, cached=53, cache_write=29, output=41, reasoning=17)
# A prompt long enough for `EVERY_KIND` to be an honest count.
LONG = "word " * 200

# A plain request, of which the mock bills nearly all that the guard must reserve.
BIG = CHAT.request(cap=10_000)
BIG_COST = PRICE.of(Tokens(input=len(BIG.body) // 4, output=10_000))


def room_for(calls):
    """A limit that takes this many of `BIG`, and half of another."""
    return (calls + Decimal("0.5")) * BIG_COST


class Door:
    """The base URL, or with an `intercepted` URL the forward proxy."""

    def __init__(self, intercepted=None):
        self.intercepted = intercepted

    @contextlib.contextmanager
    def open(self, guard, request, headers=None, upstream="api"):
        """A connection on which the request has been sent."""
        headers = {**request.headers, **(headers or {})}
        if self.intercepted:
            address = headers["Host"] = address_of(self.intercepted)
            opening, prefix = tunnel(guard, address, strict_context(ca_of(guard))), ""
        else:
            opening, prefix = guard.connect(), f"/{upstream}"
        with opening as connection:
            connection.request(prefix + request.target, "POST", headers, request.body)
            yield connection

    def send(self, guard, request=BIG, headers=None, upstream="api"):
        """The first answer that is not a refusal for want of the store, which can be late."""

        def attempt():
            with self.open(guard, request, headers, upstream) as connection:
                answer = connection.answer()
            return None if answer.refused == "store" else answer

        return wait_for(attempt, "the store to answer")


BASE_URL = Door()
send = BASE_URL.send


def assert_serves(guard, calls, **keys):
    """Exactly this many more calls, before the money runs out."""
    assert [send(guard, **keys).status for _ in range(calls)] == [200] * calls
    assert_refused(send(guard, **keys), 429, "spend", keys.get("upstream", "api"))


def assert_becomes(probe, expected):
    """A call is settled just after its answer, and in a fleet the news takes a while."""
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: probe() == expected, "the figure")
    assert probe() == expected


def spend_of(guard, name="api"):
    return upstream_of(guard, name)["spend"][0]


def money_in(limit):
    return Decimal(limit["used"]), Decimal(limit["reserved"])


def assert_used(guard, amount, name="api"):
    """And nothing is left reserved."""
    assert_becomes(lambda: money_in(spend_of(guard, name)), (Decimal(amount), 0))


def settled(guard):
    """What is used, once nothing is reserved."""
    assert_becomes(lambda: money_in(spend_of(guard))[1], 0)
    return money_in(spend_of(guard))[0]


def models_of(guard):
    models = upstream_of(guard)["models"]
    return {each.pop("model"): each | {"cost": Decimal(each["cost"])} for each in models}


def firing(guard):
    return call(guard.admin_url, "/api/alerts").json()["firing"]


def wait_for_alert(guard, rule):
    def find():
        return next((alert for alert in firing(guard) if alert["rule"] == rule), None)

    return wait_for(find, f"{rule} to fire")


def rules_fired(guard):
    return {each["rule"] for each in call(guard.admin_url, "/api/alerts").json()["recent"]}
