"""An agent that repeats a tool call and gets the same result is stopped, and no other."""

from functools import partial

import pytest

from harness.llm.callers import run_agent
from harness.llm.formats import FORMATS
from harness.llm.wire import Step
from money_support import assert_used, firing, send, wait_for_alert
from support import assert_refused

STUCK = Step("read_file", {"path": "config.toml"}, "No such file")
WAITING = Step("wait_for_job", {"id": 7}, "running")
CANARY = Step("canary", {}, "same")

PROGRESS = {
    "batch": [Step("write_file", {"path": f"{number}.txt"}, "ok") for number in range(30)],
    "changing-result": [Step("job_status", {"id": 7}, f"{number}%") for number in range(30)],
    "change-deep-in-a-result": [
        Step("tail", {}, f"{'x' * 5000}{number:02}{'x' * 5000}") for number in range(15)
    ],
    "edit-and-test": [
        step
        for number in range(15)
        for step in (Step("edit", {"line": number}, "ok"), Step("run_tests", {}, "1 failed"))
    ],
    "user-speaks": [*[STUCK] * 4, "Try again."] * 6,
}


def statuses(answers):
    return [answer.status for answer in answers]


def assert_only_the_canary_alerts(guard):
    """Once a later loop has fired, an earlier one would have too."""
    run_agent(partial(send, guard), [CANARY] * 5, prompt="Another task.")
    assert "canary" in wait_for_alert(guard, "agent-loop")["summary"]
    assert [alert["rule"] for alert in firing(guard)] == ["agent-loop"]


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini", "converse", "invoke"])
def test_a_stuck_agent_is_named_and_refused_at_its_tenth_repeat(serve_llm, llm, door, name):
    guard = serve_llm()
    *served, refusal = run_agent(partial(door.send, guard), [STUCK] * 20, FORMATS[name])
    assert statuses(served) == [200] * 10
    assert_refused(refusal, 429, "loop")
    assert "read_file" in refusal.json()["error"]["message"]
    assert "read_file" in wait_for_alert(guard, "agent-loop")["summary"]
    assert_used(guard, llm.paid)
    assert door.send(guard).status == 200


@pytest.mark.parametrize("length", [2, 5])
def test_a_cycle_of_several_steps_is_a_loop(serve_llm, length):
    cycle = [Step(f"tool_{number}", {}, "same") for number in range(length)]
    *served, refusal = run_agent(partial(send, serve_llm()), cycle * 12)
    assert (len(served), refusal.refused) == (10 * length, "loop")


def test_the_alert_comes_at_five_repeats_and_not_at_four(serve_llm):
    guard = serve_llm()
    assert statuses(run_agent(partial(send, guard), [STUCK] * 4)) == [200] * 5
    assert_only_the_canary_alerts(guard)


def test_with_no_spend_limit_a_loop_alerts_and_is_not_refused(serve_llm):
    guard = serve_llm(spend=None, profile="openai")
    assert statuses(run_agent(partial(send, guard), [STUCK] * 15)) == [200] * 16
    assert "read_file" in wait_for_alert(guard, "agent-loop")["summary"]


def test_agent_repeats_sets_where_it_is_refused(serve_llm):
    guard = serve_llm(spend=None, profile="openai", loops={"agent_repeats": 6})
    assert statuses(run_agent(partial(send, guard), [STUCK] * 15)) == [200] * 6 + [429]


def test_a_word_from_the_user_frees_a_refused_agent(serve_llm):
    guard = serve_llm()
    assert run_agent(partial(send, guard), [STUCK] * 10)[-1].refused == "loop"
    history = [*[STUCK] * 10, "It is in conf/.", STUCK]
    request = FORMATS["chat"].request(prompt="Fix the build.", history=history)
    assert send(guard, request).status == 200


@pytest.mark.parametrize("work", PROGRESS)
def test_work_that_makes_progress_is_not_stopped(serve_llm, work):
    guard, turns = serve_llm(), PROGRESS[work]
    for name in ("chat", "responses", "anthropic", "gemini", "converse"):
        answers = run_agent(partial(send, guard), turns, FORMATS[name])
        assert statuses(answers) == [200] * (len(turns) + 1), name
    assert_only_the_canary_alerts(guard)


def test_a_slow_wait_on_a_process_alerts_and_is_not_stopped(serve_llm):
    guard = serve_llm()
    assert statuses(run_agent(partial(send, guard), [WAITING] * 11, tool_time=0.3)) == [200] * 12
    assert "wait_for_job" in wait_for_alert(guard, "agent-loop")["summary"]


def test_ignore_tools_silences_a_wait(serve_llm):
    guard = serve_llm(loops={"ignore_tools": ["wait_for_job"]})
    assert statuses(run_agent(partial(send, guard), [WAITING] * 6, tool_time=0.3)) == [200] * 7
    assert_only_the_canary_alerts(guard)


def test_a_loop_that_spends_its_time_in_the_model_is_not_a_wait(serve_llm, llm):
    llm.latency, guard = 0.6, serve_llm(loops={"agent_repeats": 5})
    assert run_agent(partial(send, guard), [STUCK] * 6, tool_time=0.25)[-1].refused == "loop"
