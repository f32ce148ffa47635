"""`RUST_LOG=herdguard=debug` explains each decision on a call, and shows no secret."""

import pytest

from harness.handlers import in_turn, reply

SECRET = "hunter2hunter2"


@pytest.fixture
def serve_logging(start_guard, start_api):
    def serve(variable):
        api = start_api(tls=None)
        api.handler = in_turn(reply(503), reply(200), reply(503))
        upstream = {"url": api.url, "retry": {"base": "10ms"}}
        return start_guard({"upstreams": {"api": upstream}}, env={"RUST_LOG": variable})

    return serve


def test_each_decision_is_explained_without_secrets(serve_logging):
    guard = serve_logging("debug,hyper=trace,herdguard=debug")
    headers = {"Authorization": f"Bearer {SECRET}", "Cookie": f"session={SECRET}"}
    assert guard.call(f"/api/track?api_key={SECRET}", headers=headers).attempts == 2
    assert guard.call("/api/orders", "POST", body=SECRET.encode()).status == 503
    assert guard.command("pause", "api").returncode == 0
    assert guard.call("/api/later").refused == "paused"
    assert guard.call(f"/{SECRET}").status == 404

    for line in (
        r"api: call 1, GET /track\?api_key=\*\*\*: attempt 1 ended after .* 503",
        r"api: call 1, GET /track.*: attempt 2 is planned in ",
        r"api: call 1, GET /track.*: the call ended after .*attempts: 2",
        r"api: call 2, POST /orders: not retried: ",
        r"api: call 3, GET /later: refused \(paused\)",
        r"answered 404 \(unknown-upstream\)",
    ):
        guard.wait_for_log(line)
    assert SECRET not in guard.log


@pytest.mark.parametrize("variable", ["", "debug", "error", "app[span{a=1}]=trace"])
def test_a_value_for_another_program_changes_nothing(serve_logging, variable):
    guard = serve_logging(variable)
    assert guard.call("/api/track").status == 200
    assert guard.reload()
    assert "DEBUG" not in guard.log
    assert "RUST_LOG" not in guard.log


def test_a_level_that_does_not_exist_is_named(serve_logging):
    serve_logging("herdguard=loud").wait_for_log("RUST_LOG is ignored")
