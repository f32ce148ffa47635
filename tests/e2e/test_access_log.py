"""The access log has a line for each attempt and refusal, and never holds a call up."""

import json
import os
import re
import signal
import time
from datetime import datetime

from harness.handlers import hang, in_turn, reply, reset
from harness.waiting import wait_for
from scraping import total
from support import NO_RETRIES, succeeds, url_of

LOGGED = {"access_log": "access.log"}
TRACEPARENT = "00-5512aa5512aa5512aa5512aa5512aa55-0123456789abcdef-01"
DROPPED = "herdguard_access_log_dropped_lines_total"


def lines_of(guard, count, name="access.log"):
    def read():
        path = guard.folder / name
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return lines if len(lines) >= count else None

    lines = [json.loads(line) for line in wait_for(read, f"{count} lines in {name}")]
    assert len(lines) == count
    return lines


def reload_with(guard, access_log):
    config = json.loads((guard.folder / "herdguard.yaml").read_text())
    guard.write_config({**config, "access_log": access_log})
    assert guard.reload()


def test_each_attempt_and_refusal_is_one_line_without_secrets(serve, api):
    api.handler = in_turn(reply(503, delay=0.2), reset, reply(200))
    guard = serve(LOGGED, routes=[{"name": "track", "path": "/track"}])
    headers = {"Authorization": "Bearer hunter2", "traceparent": TRACEPARENT}
    before = time.time()
    guard.call("/api/track/5512?api_key=hunter2", "PUT", headers, b"hunter2")
    succeeds(guard, "pause", "api")
    guard.call("/api/track/5512?api_key=hunter2", "PUT", headers, b"hunter2")

    lines = lines_of(guard, 4)
    times = [line.pop("time") for line in lines]
    assert all(re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}Z", each) for each in times)
    first, second, *_ = (datetime.fromisoformat(each).timestamp() for each in times)
    assert before - 0.01 <= first <= second - 0.19 <= time.time()
    durations = [line.pop("duration_ms") for line in lines[:3]]
    assert durations[0] >= 200
    call = {
        "upstream": "api",
        "route": "track",
        "method": "PUT",
        "request": "PUT /track/5512?api_key=***",
        "request_id": re.fullmatch("[0-9a-f]{16}", lines[0]["request_id"])[0],
        "traceparent": TRACEPARENT,
        "peer": "127.0.0.1",
    }
    assert lines == [
        {**call, "event": "attempt", "attempt": 1, "result": "failure", "status": 503},
        {**call, "event": "attempt", "attempt": 2, "result": "reset", "fault": "reset"},
        {**call, "event": "attempt", "attempt": 3, "result": "success", "status": 200},
        {**call, "event": "refusal", "reason": "paused"},
    ]


def test_an_attempt_with_no_connection_says_that_it_was_unsent(serve, closed_port):
    guard = serve(LOGGED, url=url_of(closed_port), retry=NO_RETRIES, loops="off")
    guard.call("/api/x")
    (line,) = lines_of(guard, 1)
    assert (line["result"], line["fault"]) == ("unsent", "connect")
    assert not line.keys() & {"status", "route", "request_id", "traceparent"}


def test_an_attempt_whose_caller_left_has_a_line(serve, api):
    api.handler = hang
    guard = serve(LOGGED)
    with guard.connect() as connection:
        connection.request("/api/x")
        api.wait_for_calls(1)
    assert lines_of(guard, 1)[0]["result"] == "abandoned"


def test_a_request_keeps_its_id_through_noise_and_a_restart(serve):
    guard = serve(LOGGED)
    guard.call("/api/one?ts=1")
    guard.call("/api/two\\")
    guard.restart()
    guard.call("/api/one?ts=2")
    one, two, again = lines_of(guard, 3)
    assert one["request_id"] == again["request_id"] != two["request_id"]
    assert two["request"] == "GET /two\\"


def test_an_id_is_the_same_over_a_fleet_and_cannot_be_worked_out_without_its_store(serve, redis):
    guards = [serve({**LOGGED, "store": store}) for store in (redis.url, redis.url, "data")]
    for guard in guards:
        guard.call("/api/login?password=0271")
    first, second, outsider = (lines_of(guard, 1)[0]["request_id"] for guard in guards)
    assert first == second != outsider


def test_trace_context_reaches_every_attempt_untouched_even_if_invalid(serve, api):
    api.handler = in_turn(reply(503), reply(200))
    guard = serve(LOGGED)
    states = [("tracestate", "a=1 , b=X:y"), ("tracestate", "c@d=2")]
    for parent in (TRACEPARENT, "hunter2"):
        guard.call("/api/x", headers=[("traceparent", parent), *states])
    guard.call("/api/x")
    seen = [[pair for pair in each.headers.pairs if "trace" in pair[0]] for each in api.ledger]
    parents = (TRACEPARENT, TRACEPARENT, "hunter2")
    assert seen == [*([("traceparent", parent), *states] for parent in parents), []]
    logged = [line.get("traceparent") for line in lines_of(guard, 4)]
    assert logged == [TRACEPARENT, TRACEPARENT, None, None]


def test_a_reload_reopens_a_rotated_file(serve):
    guard = serve(LOGGED)
    guard.call("/api/before")
    lines_of(guard, 1)
    (guard.folder / "access.log").rename(guard.folder / "access.log.1")
    assert guard.reload()
    guard.call("/api/after")
    assert lines_of(guard, 1)[0]["request"] == "GET /after"
    assert lines_of(guard, 1, "access.log.1")[0]["request"] == "GET /before"


def test_a_reload_turns_the_log_on_and_off_and_a_bad_path_keeps_the_old_file(serve):
    guard = serve()
    for setting, count in (("access.log", 1), ("missing/access.log", 2), ("off", 2)):
        reload_with(guard, setting)
        guard.call(f"/api/{setting}")
        lines_of(guard, count)
    guard.wait_for_log("cannot open the access log .*missing/access.log")
    guard.restart()
    logged = [line["request"] for line in lines_of(guard, 2)]
    assert logged == ["GET /access.log", "GET /missing/access.log"]


def test_a_log_that_cannot_be_opened_stops_the_start(serve):
    guard = serve({"access_log": "missing/access.log"})
    assert guard.wait() == 2
    assert "missing/access.log" in guard.log


def test_stdout_has_every_line_after_a_stop(serve):
    guard = serve({"access_log": "stdout"})
    for number in range(50):
        guard.call(f"/api/{number}")
    guard.signal(signal.SIGTERM)
    assert guard.wait() == 0
    lines = [json.loads(line) for line in guard.log.splitlines() if line.startswith("{")]
    assert [line["request"] for line in lines] == [f"GET /{number}" for number in range(50)]


def test_a_pipe_that_nobody_reads_loses_lines_and_holds_up_nothing(serve, tmp_path, stack):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    stack.callback(os.close, os.open(pipe, os.O_RDONLY | os.O_NONBLOCK))
    guard = serve({"access_log": str(pipe)})
    succeeds(guard, "pause", "api")
    with guard.connect() as connection:
        for _ in range(10_000):
            connection.request("/api/" + "long/" * 40)
            assert connection.answer().refused == "paused"
    assert 0 < total(guard, DROPPED) <= 10_000 - 8192
    guard.wait_for_log("the access log is dropping lines")
    guard.signal(signal.SIGTERM)
    assert guard.wait() == 0
    assert "did not take its last lines" in guard.log


def test_lines_that_a_write_loses_are_counted(serve, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with open(reader, "rb", buffering=0) as reading:
        guard = serve({"access_log": str(pipe)})
        guard.call("/api/read")
        wait_for(lambda: reading.read(4096), "the first line")
    assert [guard.call(f"/api/{number}").status for number in range(3)] == [200] * 3
    wait_for(lambda: total(guard, DROPPED) == 3, "three lines to be dropped")
    guard.wait_for_log("dropping lines.*Broken pipe")
