"""Pausing one caller, tenant, job or route."""

import json
import re
import shlex

import pytest

from harness.client import call
from harness.guard import binary
from harness.handlers import by_path, reply
from harness.waiting import wait_for
from proxy_support import execute
from scraping import total
from support import assert_refused, succeeds


@pytest.fixture
def settings(start_api):
    """Gives a configuration with these upstreams, each with a route `reserve`."""
    upstream = {"url": start_api(tls=None).url, "routes": [{"name": "reserve", "path": "/reserve"}]}
    return lambda *names, **top: {"upstreams": dict.fromkeys(names, upstream), **top}


def paused_on(guard, kind="Caller", name="batch"):
    """The upstreams that refuse this label's calls."""
    names = [upstream["name"] for upstream in guard.status()["upstreams"]]
    headers = {f"Herdguard-{kind}": name}
    return [it for it in names if guard.call(f"/{it}/x", headers=headers).refused == "paused"]


def pauses(guard):
    return [(it["kind"], it["name"], it["upstream"]) for it in guard.status()["pauses"]]


@pytest.mark.parametrize("kind", ["caller", "tenant", "job"])
def test_a_pause_stops_one_label_on_one_upstream(start_guard, settings, kind):
    guard = start_guard(settings("a", "b"))
    assert f"`herdguard resume a --{kind} x`" in succeeds(guard, "pause", "a", f"--{kind}", "x")
    assert (paused_on(guard, kind, "x"), paused_on(guard, kind, "y")) == (["a"], [])
    assert pauses(guard) == [(kind, "x", "a")]
    assert total(guard, "herdguard_pauses", target="a", kind=kind) == 1
    succeeds(guard, "resume", "a")
    assert "y was not paused" in succeeds(guard, "resume", f"--{kind}", "y")
    assert paused_on(guard, kind, "x") == ["a"]
    assert succeeds(guard, "resume", f"--{kind}", "x") == f"resumed {kind} x on all upstreams\n"
    assert (paused_on(guard, kind, "x"), pauses(guard)) == ([], [])
    assert total(guard, "herdguard_pauses") == 0


def test_a_pause_everywhere_reaches_upstreams_that_are_added_later(start_guard, settings):
    guard = start_guard(settings("a"))
    succeeds(guard, "pause", "--caller", "batch")
    guard.write_config(settings("a", "b"))
    assert guard.reload()
    assert paused_on(guard) == ["a", "b"]
    guard.write_config(settings("a", "b", "c"))
    guard.restart()
    assert (paused_on(guard), pauses(guard)) == (["a", "b", "c"], [("caller", "batch", None)])

    succeeds(guard, "resume", "b", "--caller", "batch")
    guard.write_config(settings("a", "b", "c", "d"))
    guard.restart()
    assert paused_on(guard) == ["a", "c"]
    assert pauses(guard) == [("caller", "batch", "a"), ("caller", "batch", "c")]


def test_a_pause_reaches_a_fleet_and_holds_here_without_the_store(start_guard, settings, redis):
    one, other = (start_guard(settings("a", "b", store=redis.url)) for _ in range(2))
    assert not other.status()["pauses"]
    succeeds(one, "pause", "--caller", "batch")
    wait_for(lambda: pauses(other) == [("caller", "batch", None)], "the news")
    redis.kill()
    result = one.command("pause", "--job", "7")
    assert (result.returncode, "this instance only" in result.stderr) == (0, True)
    assert paused_on(one, "Job", "7") == ["a", "b"]


def test_a_paused_route_shows_and_can_be_resumed_once_it_is_gone(start_guard, settings):
    config = settings("api")
    guard = start_guard(config)
    succeeds(guard, "pause", "api", "--route", "reserve")
    assert_refused(guard.call("/api/reserve"), 429, "paused")
    assert guard.call("/api/track").status == 200
    assert re.search(r"^api +active .*\napi/reserve +paused", succeeds(guard, "status"), re.M)
    guard.write_config({"upstreams": {"api": config["upstreams"]["api"]["url"]}})
    assert guard.reload()
    succeeds(guard, "resume", "api", "--route", "reserve")
    assert pauses(guard) == []


def test_the_status_gives_a_command_that_resumes_an_awkward_name(start_guard, settings):
    guard = start_guard(settings("a"))
    succeeds(guard, "pause", "--tenant=-it's $(x)")
    command = re.search(r"herdguard (resume .*)", succeeds(guard, "status"))
    assert command
    succeeds(guard, *shlex.split(command[1]))
    assert pauses(guard) == []


def test_a_mistake_pauses_nothing(start_guard, settings):
    guard = start_guard(settings("api"))
    for words, said in [
        ([], "required"),
        (["--route", "reserve"], "required"),
        (["--caller", "a", "--job", "b"], "cannot be used with"),
        (["api", "--route", "reserv"], "did you mean `reserve`?"),
        (["apj", "--job", "7"], "did you mean `api`?"),
        (["api", "--caller", ""], "the caller's name is empty"),
        (["--tenant", "a\x1b[2J"], "not printable"),
        (["--job", "j" * 129], "longer than 128 bytes"),
    ]:
        result = guard.command("pause", *words)
        assert (result.returncode, said in result.stderr) == (2, True), result.stderr
    for body in ({}, {"upstream": "api"}, {"route": "reserve"}, {"peer": "127.0.0.1"}, []):
        assert (
            call(guard.admin_url, "/api/pause", "POST", body=json.dumps(body).encode()).status
            == 400
        )
    assert (pauses(guard), guard.call("/api/reserve").status) == ([], 200)


def test_an_older_guard_is_not_paused_as_a_whole(start_guard, settings, start_api):
    status = json.dumps(start_guard(settings("api")).status()).encode()
    old = start_api(
        by_path({"/api/status": reply(200, status)}, otherwise=reply(404, b"not found\n")), tls=None
    )
    result = execute([binary(), "pause", "api", "--caller", "batch", "--admin", old.url])
    assert (result.returncode, "too old" in result.stderr) == (2, True)
    assert [each.target for each in old.ledger] == ["/api/pause", "/api/status"]


def test_default_is_not_a_caller_to_pause(start_guard, settings):
    guard = start_guard(settings("a"))
    result = guard.command("pause", "--caller", "default")
    assert (result.returncode, pauses(guard)) == (2, [])
    assert "`default` is not a caller" in result.stderr


def test_pausing_an_address_says_that_it_stops_no_unnamed_call(start_guard, settings):
    guard = start_guard(settings("a"))
    assert "does not pause those" in guard.command("pause", "--caller", "10.0.0.1 (curl/8)").stderr
    assert guard.command("pause", "--caller", "batch").stderr == ""
