"""OpenTelemetry traces."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness.guard import binary
from harness.handlers import hang, in_turn, reply, reset
from harness.waiting import wait_for
from proxy_support import execute
from support import NO_RETRIES, call_anew, url_of
from trace_support import Receiver, real_collector

TRACE, PARENT = "5512aa" * 5 + "55", "0123456789abcdef"
SAMPLED = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
UNSAMPLED = {"traceparent": f"00-{TRACE}-{PARENT}-00"}


def variables(url, **more):
    given = {"EXPORTER_OTLP_ENDPOINT": url, "BSP_SCHEDULE_DELAY": "20", **more}
    return {f"OTEL_{name}": value for name, value in given.items()}


@pytest.fixture
def receiver():
    return Receiver()


@pytest.fixture
def collector(start_api, receiver):
    return start_api(receiver, tls=None)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_real_collector_takes_the_spans(serve, stack, tmp_path, protocol):
    url, screen = stack.enter_context(real_collector(tmp_path, "hunter2", protocol))
    env = variables(
        url,
        SERVICE_NAME="egress-guard",
        EXPORTER_OTLP_PROTOCOL=protocol,
        EXPORTER_OTLP_HEADERS="Authorization=Bearer%20hunter2",
        EXPORTER_OTLP_COMPRESSION="gzip",
    )
    guard = serve(env=env)
    guard.call("/api/track/5512")
    wait_for(lambda: "egress-guard" in screen() and "GET api" in screen(), "the trace", 60)
    guard.stop()
    assert "WARN traces" not in guard.log

    stranger = serve(env=variables(url, EXPORTER_OTLP_PROTOCOL=protocol))
    stranger.call("/api/track/5512")
    stranger.wait_for_log("traces: cannot deliver to the collector: it answered 401")


def test_a_call_and_each_attempt_have_a_span_under_the_callers(serve, api, collector, receiver):
    api.handler = in_turn(reset, reply(503), reply(200))
    env = variables(collector.url, RESOURCE_ATTRIBUTES="deployment.environment.name=eu%201")
    guard = serve(env=env, routes=[{"name": "track", "path": "/track/*"}])
    headers = {**SAMPLED, "Herdguard-Caller": "checkout"}
    assert guard.call("/api/track/5512?api_key=hunter2", headers=headers).status == 200

    [call] = receiver.wait_for_calls(1)
    assert collector.ledger[0].target == "/v1/traces"
    assert (call.name, call.trace, call.parent, call.failed) == ("GET api", TRACE, PARENT, False)
    assert call.resource["service.name"] == "herdguard"
    assert call.resource["deployment.environment.name"] == "eu 1"
    shared = {
        "http.request.method": "GET",
        "server.address": "127.0.0.1",
        "server.port": int(api.url.rpartition(":")[2]),
        "url.full": f"{api.url}/track/5512?api_key=***",
        "url.scheme": "https",
        "url.path": "/track/5512",
        "url.query": "api_key=***",
        "herdguard.upstream": "api",
        "herdguard.route": "track",
        "herdguard.caller": "checkout",
    }
    status, resends = "http.response.status_code", "http.request.resend_count"
    assert call.attributes == {**shared, status: 200, "herdguard.attempts": 3}
    attempts = receiver.attempts_of(call)
    assert [span.attributes for span in attempts] == [
        {**shared, "herdguard.result": "reset", "error.type": "reset"},
        {**shared, "herdguard.result": "failure", "error.type": "503", status: 503, resends: 1},
        {**shared, "herdguard.result": "success", status: 200, resends: 2},
    ]
    assert [(it.trace, it.failed) for it in attempts] == [(TRACE, it) for it in (True, True, False)]
    times = [call.start, *(time for it in attempts for time in (it.start, it.end)), call.end]
    assert times == sorted(times)


def test_a_calls_span_has_the_answer_that_its_caller_got(serve, api, collector, receiver):
    api.handler = in_turn(reply(404), reset, hang)
    env, quota = variables(collector.url), {"limit": 3, "per": "month"}
    guard = serve(env=env, retry=NO_RETRIES, timeout={"attempt": "2s"}, quota=quota)
    answers = [call_anew(guard) for _ in range(4)]
    calls = sorted(receiver.wait_for_calls(4), key=lambda span: span.start)
    statuses = [it.attributes["http.response.status_code"] for it in calls]
    assert statuses == [answer.status for answer in answers]
    assert [it.attributes.get("error.type") for it in calls] == [None, "reset", "timeout", "quota"]
    assert receiver.attempts_of(calls[0])[0].attributes["error.type"] == "404"
    assert calls[3].attributes["herdguard.refusal"] == "quota"
    assert not receiver.attempts_of(calls[3])
    assert len({it.trace for it in calls}) == 4


def test_an_observed_call_has_one_span_which_says_what_enforcing_would_do(
    serve, collector, receiver
):
    guard = serve(env=variables(collector.url), mode="observe", rate="1/50s", wait="0s")
    assert [call_anew(guard).status for _ in range(2)] == [200, 200]
    guard.stop()
    calls = sorted(receiver.wait_for_calls(2), key=lambda span: span.start)
    assert [it.attributes.get("herdguard.would_refuse") for it in calls] == [None, "rate"]
    assert [it.failed for it in receiver.spans] == [False] * 4


def test_a_kept_answer_has_a_span_beside_that_of_the_failed_call(serve, api, collector, receiver):
    api.handler = in_turn(reply(200, b"kept"), reply(503))
    guard = serve(env=variables(collector.url), retry=NO_RETRIES, cache={"stale": "1h"})
    assert [guard.call("/api/a", headers=SAMPLED).body for _ in range(2)] == [b"kept"] * 2
    seen = {
        (it.attributes["http.response.status_code"], it.attributes.get("herdguard.cache"))
        for it in receiver.wait_for_calls(3)
    }
    assert seen == {(200, None), (503, None), (200, "stale")}


def test_the_api_gets_the_same_bytes_as_with_traces_off(serve, api, collector, receiver):
    for guard in (serve(), serve(env=variables(collector.url))):
        guard.call("/api/a", "POST", {**SAMPLED, "tracestate": "a=1"}, b"body")
        guard.call("/api/b")
    receiver.wait_for_calls(2)
    sent = [(request.head, request.body) for request in api.ledger]
    assert sent[:2] == sent[2:]


@pytest.mark.parametrize(
    ("sampler", "traced"),
    [
        ({}, {"/sampled", "/none", "/malformed"}),
        ({"TRACES_SAMPLER": "always_on"}, {"/sampled", "/unsampled", "/none", "/malformed"}),
        ({"TRACES_SAMPLER": "parentbased_traceidratio", "TRACES_SAMPLER_ARG": "0"}, {"/sampled"}),
    ],
)
def test_the_sampler_chooses_and_a_stop_sends_what_waits(
    serve, collector, receiver, sampler, traced
):
    guard = serve(env=variables(collector.url, BSP_SCHEDULE_DELAY="600000", **sampler))
    parents = {"sampled": SAMPLED, "unsampled": UNSAMPLED, "malformed": {"traceparent": "00-x"}}
    for name, headers in {**parents, "none": {}}.items():
        guard.call(f"/api/{name}", headers=headers)
    guard.stop()
    assert {it.attributes["url.path"] for it in receiver.wait_for_calls(len(traced))} == traced
    assert len(receiver.spans) == 2 * len(traced)


def test_a_collector_is_reached_with_tls_at_the_url_for_traces(
    serve, start_api, authority, receiver
):
    collector = start_api(receiver, tls=authority.server(verify_clients=True))
    client = authority.client("guard")
    env = variables(
        "",
        EXPORTER_OTLP_TRACES_ENDPOINT=f"{collector.url}/hunter2?a=b",
        EXPORTER_OTLP_CERTIFICATE=str(authority.ca_file),
        EXPORTER_OTLP_CLIENT_CERTIFICATE=client["cert_file"],
        EXPORTER_OTLP_CLIENT_KEY=client["key_file"],
    )
    guard = serve(env=env)
    guard.call("/api/a")
    receiver.wait_for_calls(1)
    assert collector.ledger[0].target == "/hunter2?a=b"
    assert "hunter2" not in guard.log


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ({"SDK_DISABLED": "true"}, None),
        ({"TRACES_EXPORTER": "none"}, None),
        ({"TRACES_EXPORTER": "zipkin"}, "OTEL_TRACES_EXPORTER=zipkin is not supported"),
        ({"EXPORTER_OTLP_CERTIFICATE": "missing.pem"}, "missing.pem"),
    ],
)
def test_with_traces_off_there_is_no_thread_and_no_export(serve, api, authority, setting, warning):
    def has_exporter(guard):
        guard.listener("admin")
        threads = Path(f"/proc/{guard.process.pid}/task").glob("*/comm")
        names = subprocess.run(["cat", *threads], capture_output=True, text=True).stdout
        assert "herdguard" in names
        return "OpenTelemetry" in names

    env = variables(api.url, EXPORTER_OTLP_CERTIFICATE=str(authority.ca_file))
    off = serve(env={**env, **{f"OTEL_{name}": value for name, value in setting.items()}})
    assert off.call("/api/a").status == 200
    assert not has_exporter(off)
    off.stop()
    assert [request.path for request in api.ledger] == ["/a"]
    assert warning in off.log if warning else "traces" not in off.log
    on = serve(env=env)
    wait_for(lambda: has_exporter(on), "the thread of a guard that traces")


def test_a_hung_collector_holds_up_no_call_and_no_stop(serve, start_api):
    collector = start_api(hang, tls=None)
    hour = "3600000"
    env = variables(
        collector.url, EXPORTER_OTLP_TIMEOUT=hour, BSP_EXPORT_TIMEOUT=hour, BSP_MAX_QUEUE_SIZE="4"
    )
    guard = serve(env=env)
    call_anew(guard)
    wait_for(lambda: collector.ledger, "the first export")
    assert {call_anew(guard).status for _ in range(29)} == {200}
    guard.stop()
    assert len(collector.ledger) == 1
    assert "traces: 60 spans in all did not reach the collector" in guard.log


def test_a_dead_collector_is_reported_once_and_used_when_it_is_back(
    serve, start_api, closed_port, receiver
):
    url = url_of(closed_port).replace("https", "http")
    guard = serve(env=variables(url, BSP_MAX_QUEUE_SIZE="4"))
    call_anew(guard)
    guard.wait_for_log("traces: cannot deliver to the collector: .*refused")
    wait_for(lambda: call_anew(guard) and "some were dropped" in guard.log, "the queue to fill")
    start_api(receiver, tls=None, reserved=closed_port)
    wait_for(lambda: call_anew(guard) and receiver.calls, "a span")
    guard.wait_for_log("traces: the collector works again")
    assert guard.log.count("cannot deliver") == guard.log.count("some were dropped") == 1


# Calls the API, and then posts an empty export through the guard as its SDK would.
PROGRAM = """
import os, sys, urllib.request
urllib.request.urlopen(sys.argv[1] + "/a")
urllib.request.urlopen(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/program", b"")
print(os.environ["OTEL_SERVICE_NAME"])
"""


def test_under_run_the_guard_is_its_own_service_and_the_programs_exports_are_not_traced(
    start_api, collector, receiver, tmp_path
):
    api = start_api(tls=None)
    attributes = "service.version=7,service.instance.id=a,service.namespace=store,team=a"
    env = variables(collector.url, SERVICE_NAME="shop", RESOURCE_ATTRIBUTES=attributes)
    command = [binary(), "run", "-u", f"api={api.url}", "--", sys.executable, "-c", PROGRAM]
    result = execute([*command, api.url], env, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "shop\n"), result.stderr
    [call] = receiver.wait_for_calls(1)
    assert {request.path for request in collector.ledger} == {"/program", "/v1/traces"}
    assert call.attributes["url.full"] == f"{api.url}/a"
    resource = call.resource
    assert (resource["service.name"], resource["service.namespace"]) == ("herdguard", "store")
    assert (resource["team"], "service.instance.id" in resource) == ("a", False)
    assert resource["service.version"] != "7"


def test_a_stream_is_an_error_if_the_api_cuts_it_and_not_if_its_caller_does(
    serve, api, collector, receiver
):
    async def stream(exchange):
        await exchange.start_stream(200, {"Content-Type": "text/event-stream"})
        await exchange.send_piece(b"data: [DONE]\n\n")
        await (reset if exchange.request.path.endswith("cut") else hang)(exchange)

    api.handler = stream
    guard = serve(env=variables(collector.url), url=f"{api.url}/v1")
    with guard.connect() as connection:
        connection.request("/api/read")
        with connection.stream() as response:
            assert response.readline() == b"data: [DONE]\n"
    [read] = receiver.wait_for_calls(1)
    assert (read.failed, read.attributes["http.response.status_code"]) == (False, 200)
    assert read.attributes["url.path"] == "/v1/read"

    with guard.connect() as connection:
        connection.request("/api/cut")
        cut = max(receiver.wait_for_calls(2), key=lambda span: span.start)
    assert cut.failed
    assert receiver.attempts_of(cut)[-1].failed
