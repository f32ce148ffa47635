"""`headers`: only the guard holds the API's key, and only the API sees a caller's request."""

import asyncio
import gzip

import openai
import pytest

from harness.handlers import in_turn, raw, reply, reply_json
from proxy_support import address_of, basic, ca_of, get, strict_context, tunnel
from support import NO_RETRIES, assert_refused

KEY, TOKEN, OTHER = "sk-live-4f9a0c77e1d2b6", "checkout-t0ken", "batch-t0ken"
STARS = "*" * len(KEY)
HEADERS = {"Authorization": f"Bearer {KEY}", "Api-Version": "2026-01-01"}
TOP = {
    "auth": {"token": "shared-t0ken"},
    "callers": {"checkout": {"token": TOKEN}, "batch": {"token": OTHER}},
}
AS_KEY = {"Authorization": f"Bearer {TOKEN}"}


def test_the_openai_sdk_uses_its_callers_token_as_its_key(serve, api):
    api.handler = in_turn(reply(503), reply_json(200, {"object": "list", "data": []}))
    guard = serve(TOP, headers=HEADERS)

    def models(key):
        with openai.OpenAI(base_url=f"{guard.url}/api/v1", api_key=key, max_retries=0) as client:
            return client.models.list().data

    assert models(TOKEN) == []
    with pytest.raises(openai.AuthenticationError, match="herdguard needs a caller's token"):
        models("guess")
    assert [each.headers["Authorization"] for each in api.ledger] == [f"Bearer {KEY}"] * 2
    assert not any(TOKEN.encode() in each.head for each in api.ledger)


def test_a_token_is_taken_wherever_a_client_puts_a_key_and_goes_no_further(serve, api):
    guard = serve(TOP, headers=HEADERS)
    ways = [
        {"Authorization": TOKEN},
        {"Authorization": basic(TOKEN)},
        {"Authorization": basic("me", TOKEN)},
        {"Authorization": "token shared-t0ken"},
        {"X-Api-Key": TOKEN, "Api-Version": "1999"},
        {**AS_KEY, "Connection": "Api-Version, Authorization"},
    ]
    assert [guard.call("/api/", headers=way).status for way in ways] == [200] * len(ways)
    for each in api.ledger:
        assert sorted((name.title(), value) for name, value in each.headers.pairs[1:]) == sorted(
            HEADERS.items()
        )


def test_a_token_that_would_reach_the_api_is_refused(serve, api):
    bare, keyed = serve(TOP), serve(TOP, headers=HEADERS)
    in_query = keyed.call(f"/api/?key={TOKEN}", headers=AS_KEY)
    for answer in (bare.call("/api/", headers=AS_KEY), in_query):
        assert_refused(answer, 400, "bad-request", None)
        assert TOKEN.encode() not in answer.body
    assert not api.ledger


def test_two_callers_with_one_key_are_one_account(serve, api):
    api.handler = reply(429, headers={"Retry-After": "30"})
    guard = serve(TOP, headers=HEADERS, retry=NO_RETRIES)
    assert guard.call("/api/a", headers=AS_KEY).refused is None
    assert guard.call("/api/a", headers={"Authorization": f"Bearer {OTHER}"}).refused == "paused"


def test_the_key_goes_only_under_the_upstreams_url(serve, api):
    guard = serve({"intercept": True}, url=f"{api.url}/v1", headers=HEADERS)
    outside = ["/", "/v10", "/v1/../admin", "/v1/..%2fadmin", "/admin/../v1/a"]
    with tunnel(guard, address_of(api.url), strict_context(ca_of(guard))) as connection:
        for path in ["/v1/a", *outside]:
            assert get(connection, path).status == guard.call(api.url + path).status == 200
    assert guard.call("/api/%2e%2e/admin").status == 400
    # The mock speaks only TLS, so this has not gone out in the clear.
    assert guard.call(api.url.replace("https", "http") + "/v1/b").status == 200
    assert {each.target for each in api.ledger if KEY.encode() in each.head} == {"/v1/a", "/v1/b"}


def test_trace_is_refused(serve, api):
    assert_refused(serve(headers=HEADERS).call("/api/", "TRACE"), 403, "forbidden")
    assert not api.ledger


def test_a_key_that_the_api_quotes_is_masked_and_never_logged(serve, api):
    body = f'{{"error": "{KEY} is revoked as of 2026-01-01"}}'
    head = f"HTTP/1.1 401 Bad {KEY}\r\nLocation: https://login.example/?key={KEY}\r\n"
    api.handler = raw(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    guard = serve({"access_log": "access.log"}, {"RUST_LOG": "herdguard=debug"}, headers=HEADERS)
    with guard.connect() as connection:
        connection.request("/api/")
        with connection.stream() as response:
            assert KEY not in response.reason
            assert response.headers["Location"].endswith(f"?key={STARS}")
            assert response.read().decode() == body.replace(KEY, STARS)
    status = str(guard.status())
    guard.stop()
    assert "DEBUG" in guard.log
    assert KEY not in guard.log + status + (guard.folder / "access.log").read_text()


def test_a_key_is_masked_across_the_pieces_of_a_stream(serve, api):
    async def stream(exchange):
        await exchange.start_stream()
        for piece in ("data: " + KEY[:12], KEY[12:] + "\n\n", KEY[:10]):
            await exchange.send_piece(piece.encode())
            await asyncio.sleep(0.02)
        await exchange.end_stream()

    api.handler = stream
    assert serve(headers=HEADERS).call("/api/").body.decode() == f"data: {STARS}\n\n{KEY[:10]}"


def test_a_compressed_error_is_decoded_only_if_it_quotes_the_key(serve, api):
    quoting, other = gzip.compress(f"{KEY} is revoked".encode()), gzip.compress(b"not found")
    encoded = {"Content-Encoding": "gzip"}
    api.handler = in_turn(reply(401, quoting, encoded), reply(404, other, encoded))
    guard = serve(headers=HEADERS)
    first, second = guard.call("/api/a"), guard.call("/api/b")
    assert first.body.decode() == f"{STARS} is revoked"
    assert "Content-Encoding" not in first.headers
    assert (second.body, second.headers["Content-Encoding"]) == (other, "gzip")


def test_compressed_bytes_are_never_changed(serve, api):
    stored = gzip.compress(f"{KEY} is revoked".encode(), compresslevel=0)
    encoded = {"Content-Encoding": "gzip"}
    api.handler = in_turn(
        reply(401, stored, encoded),
        reply(200, stored, encoded),
        reply(200, KEY.encode(), {"Content-Encoding": "utf-8"}),
    )
    guard = serve(headers=HEADERS)
    bodies = [guard.call(f"/api/{number}").body for number in range(3)]
    assert bodies == [f"{STARS} is revoked".encode(), stored, STARS.encode()]


def test_only_the_secret_parts_of_a_header_are_masked(serve, api):
    session = "5f4dcc3b5aa7"
    cookie = f"session={session}; region=us-east-1"
    guard = serve(headers={"Authorization": basic(KEY, "api_token"), "Cookie": cookie})
    api.handler = reply(200, f"api_token {KEY} {session} us-east-1".encode())
    assert guard.call("/api/").body.decode() == f"api_token {STARS} {'*' * 12} us-east-1"


def test_a_reload_picks_up_a_new_key_from_its_file(serve, api, tmp_path):
    file = tmp_path / "key"
    file.write_text("old-key-0001\n")
    guard = serve(headers={"X-Api-Key": f"${{file:{file}}}"})
    guard.call("/api/")
    file.write_text("new-key-0002\n")
    assert guard.reload()
    guard.call("/api/")
    assert [each.headers["X-Api-Key"] for each in api.ledger] == ["old-key-0001", "new-key-0002"]


def test_the_log_says_once_that_a_blind_tunnel_gets_no_headers(serve, api, authority):
    guard = serve(headers=HEADERS)
    for _ in range(2):
        with tunnel(guard, address_of(api.url), strict_context(authority.ca_file)) as connection:
            assert get(connection).status == 200
    assert guard.log.count("`headers` cannot be set within a blind tunnel") == 1
