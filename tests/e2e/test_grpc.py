"""gRPC, with grpcio at both ends. Messages are plain bytes, so there is nothing to generate."""

import json
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grpc
import pytest
from grpc import StatusCode as Code

from harness.waiting import PATIENCE, wait_for
from proxy_support import address_of, ca_of
from support import succeeds, upstream_of

PUSHBACK = "grpc-retry-pushback-ms"
PREVIOUS = "grpc-previous-rpc-attempts"
SAFE = {"non_idempotent": "always"}


@dataclass
class Arrival:
    at: float
    method: str
    metadata: dict
    time_left: float


def echo(messages, context):
    yield from messages


def fail(code, pushback=None):
    def act(messages, context):
        list(messages)
        context.set_trailing_metadata([(PUSHBACK, pushback)] if pushback else [])
        context.abort(code, "on purpose")

    return act


class Service(grpc.GenericRpcHandler):
    """Every method takes one of `acts` for each call; the last takes all that remain."""

    def __init__(self):
        self.acts = [echo]
        self.ledger = []

    def service(self, details):
        def handle(messages, context):
            act = self.acts[min(len(self.ledger), len(self.acts) - 1)]
            metadata, left = dict(details.invocation_metadata), context.time_remaining()
            self.ledger.append(Arrival(time.monotonic(), details.method, metadata, left))
            yield from act(messages, context)

        return grpc.stream_stream_rpc_method_handler(handle)


@pytest.fixture
def service(stack, authority, tmp_path):
    service = Service()
    service.server = grpc.server(
        ThreadPoolExecutor(8), [service], options=[("grpc.so_reuseport", 0)]
    )
    files = authority.client("localhost")
    pair = tuple(Path(files[name]).read_bytes() for name in ("key_file", "cert_file"))
    secure = service.server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    service.secure_url = f"https://localhost:{secure}"
    service.url = f"http://127.0.0.1:{service.server.add_insecure_port('127.0.0.1:0')}"
    service.server.start()
    stack.callback(service.server.stop, 0)
    return service


@pytest.fixture
def dial(stack):
    def dial(url, ca_file=None, **options):
        options = {"enable_retries": 0, **options}
        options = [(f"grpc.{name}", value) for name, value in options.items()]
        if ca_file is None:
            return stack.enter_context(grpc.insecure_channel(address_of(url), options))
        trust = grpc.ssl_channel_credentials(ca_file.read_bytes())
        return stack.enter_context(grpc.secure_channel(address_of(url), trust, options))

    return dial


@pytest.fixture
def guarded(serve, service, dial):
    """A channel to the upstream's own port."""

    def guarded(**upstream):
        guard = serve(url=service.url, listen="127.0.0.1:0", **upstream)
        channel = dial(guard.listener("api"))
        channel.guard = guard
        return channel

    return guarded


def call(channel, message=b"hi", method="/shop.Orders/Get", timeout=PATIENCE, **options):
    return channel.unary_unary(method)(message, timeout=timeout, **options)


def failure(channel, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(channel, **options)
    return raised.value


def trailers(error):
    return dict(error.trailing_metadata())


@pytest.mark.parametrize("way", ["name", "host", "connect", "intercept"])
def test_a_call_finds_its_upstream_on_the_shared_port(serve, service, dial, way):
    url = service.url if way == "connect" else service.secure_url
    guard = serve({"intercept": True}, url=url, retry=SAFE)
    service.acts = [fail(Code.UNAVAILABLE), echo]
    channel = {
        "name": lambda: dial(guard.url, default_authority="api"),
        "host": lambda: dial(guard.url, default_authority=address_of(url)),
        "connect": lambda: dial(url, http_proxy=guard.url),
        "intercept": lambda: dial(url, ca_of(guard), http_proxy=guard.url),
    }[way]()
    assert call(channel) == b"hi"
    assert [each.method for each in service.ledger] == ["/shop.Orders/Get"] * 2


def test_an_unknown_authority_is_unimplemented(serve, dial):
    error = failure(dial(serve().url, default_authority="nobody"))
    assert (error.code(), "/api" in error.details()) == (Code.UNIMPLEMENTED, True)


def test_metadata_and_trailers_pass_both_ways(guarded, service):
    def act(messages, context):
        context.send_initial_metadata([("early", "1")])
        context.set_trailing_metadata([("late-bin", b"\x00\xff")])
        yield from messages

    service.acts, message = [act], os.urandom(3_000_000)
    method = guarded().unary_unary("/shop.Orders/Get")
    response, result = method.with_call(message, PATIENCE, metadata=[("authorization", "key")])
    assert response == message
    assert dict(result.initial_metadata())["early"] == "1"
    assert trailers(result) == {"late-bin": b"\x00\xff"}
    assert service.ledger[0].metadata["authorization"] == "key"


def test_unavailable_is_retried_only_on_methods_marked_safe(guarded, service):
    channel = guarded(routes=[{"name": "get", "path": "/shop.Orders/Get", "retry": SAFE}])
    service.acts = [fail(Code.UNAVAILABLE)]
    assert failure(channel, method="/shop.Orders/Place").code() == Code.UNAVAILABLE
    assert len(service.ledger) == 1
    error = failure(channel)
    assert (error.code(), error.details()) == (Code.UNAVAILABLE, "on purpose")
    assert [each.metadata.get(PREVIOUS) for each in service.ledger[1:]] == [None, "1", "2"]


@pytest.mark.parametrize(
    ("act", "codes", "calls"),
    [
        (fail(Code.PERMISSION_DENIED), ["unavailable"], 1),
        (fail(Code.INTERNAL), ["unavailable"], 1),
        (fail(Code.UNAVAILABLE, "-1"), ["unavailable"], 1),
        (fail(Code.UNAVAILABLE), ["aborted"], 1),
        (fail(Code.ABORTED), ["aborted"], 3),
    ],
)
def test_the_status_and_pushback_decide_on_a_retry(guarded, service, act, codes, calls):
    service.acts = [act]
    assert failure(guarded(retry={**SAFE, "grpc_codes": codes})).details() == "on purpose"
    assert len(service.ledger) == calls


def test_pushback_is_the_least_wait_and_comes_off_the_timeout(guarded, service):
    service.acts = [fail(Code.UNAVAILABLE, "700"), echo]
    assert call(guarded(retry=SAFE), timeout=10) == b"hi"
    first, second = service.ledger
    assert second.at - first.at >= 0.7
    assert second.time_left < 9.5


def test_no_retry_is_waited_for_beyond_the_callers_timeout(guarded, service):
    service.acts = [fail(Code.UNAVAILABLE, "7000"), echo]
    assert failure(guarded(retry=SAFE), timeout=5).code() == Code.UNAVAILABLE
    assert len(service.ledger) == 1


def test_a_call_that_has_committed_is_not_retried(guarded, service):
    def act(messages, context):
        context.send_initial_metadata([])
        return fail(Code.UNAVAILABLE)(messages, context)

    service.acts = [act]
    assert failure(guarded(retry=SAFE)).details() == "on purpose"
    assert len(service.ledger) == 1


def test_a_server_stream_passes_with_its_closing_status(guarded, service):
    def act(messages, context):
        yield from [b"1", b"2"]
        context.abort(Code.UNAVAILABLE, "100% über")

    service.acts = [act]
    stream = guarded(retry=SAFE).unary_stream("/shop.Orders/Watch")(b"", PATIENCE)
    assert [next(stream), next(stream)] == [b"1", b"2"]
    assert (stream.code(), stream.details()) == (Code.UNAVAILABLE, "100% über")
    assert len(service.ledger) == 1


def test_a_client_stream_is_replayed_from_its_start(guarded, service):
    def fail_early(messages, context):
        next(messages)
        context.abort(Code.UNAVAILABLE, "")

    def messages():
        yield b"a"
        wait_for(lambda: len(service.ledger) == 2, "the retry")
        yield from [b"b", b"c"]

    service.acts = [fail_early, lambda messages, _: [b"".join(messages)]]
    assert guarded(retry=SAFE).stream_unary("/shop.Orders/Load")(messages(), PATIENCE) == b"abc"


def test_a_two_way_stream_passes_each_message_at_once(guarded):
    outbox = queue.Queue()
    stream = guarded().stream_stream("/shop.Orders/Chat")(iter(outbox.get, None), PATIENCE)
    for message in (b"1", b"2", b"3"):
        outbox.put(message)
        assert next(stream) == message
    outbox.put(None)
    assert (list(stream), stream.code()) == ([], Code.OK)


def test_a_cancelled_stream_ends_upstream_and_frees_its_slot(guarded, service):
    ended = threading.Event()

    def act(messages, context):
        context.add_callback(ended.set)
        yield b"1"
        ended.wait(PATIENCE * 2)

    service.acts, channel = [act], guarded()
    stream = channel.unary_stream("/shop.Orders/Watch")(b"")
    next(stream)
    stream.cancel()
    assert ended.wait(PATIENCE)
    wait_for(lambda: upstream_of(channel.guard)["in_flight"] == 0, "the slot")


def test_an_upstream_that_is_gone_is_unavailable(guarded, service):
    service.server.stop(0).wait()
    error = failure(guarded())
    assert (error.code(), trailers(error)["herdguard-refused"]) == (Code.UNAVAILABLE, "connect")


@pytest.mark.parametrize("committed", [False, True])
def test_failing_statuses_open_the_breaker(guarded, service, committed):
    def act(messages, context):
        if committed:
            context.send_initial_metadata([])
        return fail(Code.INTERNAL)(messages, context)

    service.acts, channel = [act], guarded(breaker={"probe_after": "40s", "probe_max": "40s"})
    last = [failure(channel, message=b"%d" % number) for number in range(25)][-1]
    assert (last.code(), trailers(last)["herdguard-refused"]) == (Code.UNAVAILABLE, "breaker")
    assert int(trailers(last)[PUSHBACK]) > 0


def test_a_refusals_pushback_steers_the_clients_own_retries(guarded, service, dial):
    policy = {"maxAttempts": 2, "initialBackoff": "0.01s", "maxBackoff": "0.01s"}
    policy |= {"backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]})
    plain = guarded(rate="1/2s", wait="0s")
    retrying = dial(plain.guard.listener("api"), enable_retries=1, service_config=config)
    assert [call(retrying), call(retrying)] == [b"hi", b"hi"]
    assert service.ledger[1].at - service.ledger[0].at > 1
    succeeds(plain.guard, "pause", "api")
    error = failure(plain)
    assert (error.code(), trailers(error)[PUSHBACK]) == (Code.RESOURCE_EXHAUSTED, "-1")


def test_in_observe_mode_each_call_is_sent_once_with_its_own_status(guarded, service):
    channel = guarded(mode="observe", rate={"limit": "1/hour", "burst": 1}, retry=SAFE)
    service.acts = [fail(Code.UNAVAILABLE), echo]
    assert failure(channel).code() == Code.UNAVAILABLE
    assert [call(channel) for _ in range(3)] == [b"hi"] * 3
    assert len(service.ledger) == 4
    assert upstream_of(channel.guard)["would_refuse_reasons"] == {"rate": 3}
