//! Agents that keep repeating their tool calls.

use std::time::Duration;

use crate::world::*;

fn stopping_at(agent_repeats: Option<u32>) -> UpstreamPolicy {
    policy(|calls| calls.loops = Some(LoopPolicy { agent_repeats, ..LoopPolicy::default() }))
}

fn step(steps: u32) -> Caller {
    let cycle = ToolCycle { conversation: Fingerprint(7), tools: 1, steps, repeats: steps };
    let estimate = Estimate { cycle: Some(cycle), ..Estimate::default() };
    Caller { estimate: Some(estimate), ..post(steps.into()) }
}

/// Plays 20 steps, of which the guard sees every `stride`th. Gives the first that it refuses.
fn first_refused(
    policy: &UpstreamPolicy,
    model: Duration,
    tool: Duration,
    stride: usize,
) -> Option<u32> {
    let mut world = World::new(policy, script(&[status(200).after(model)]));
    let steps = (2..=20).step_by(stride);
    let calls: Vec<_> =
        steps.map(|n| (n, world.call(at(0) + (model + tool) * n, step(n)))).collect();
    world.run();
    calls.into_iter().find(|&(_, call)| world.calls[call].refused() == Some("loop")).map(|(n, _)| n)
}

#[test]
fn a_stuck_agent_is_refused_at_the_limit_however_quick_its_model_is() {
    let policy = stopping_at(Some(10));
    for (model, tool) in [(secs(3), secs(1)), (ms(1), ms(30))] {
        assert_eq!(first_refused(&policy, model, tool, 1), Some(10));
    }
    // In a fleet, the time between two of its calls includes those that other guards served.
    assert_eq!(first_refused(&policy, secs(3), secs(1), 4), Some(10));
    assert_eq!(first_refused(&stopping_at(None), secs(3), secs(1), 1), None);
}

#[test]
fn an_agent_that_mostly_waits_in_its_tool_is_never_refused() {
    for stride in [1, 4] {
        assert_eq!(first_refused(&stopping_at(Some(10)), secs(2), secs(5), stride), None);
    }
}

#[test]
fn waiting_before_sending_a_refused_request_again_is_not_polling() {
    let mut world = World::new(&stopping_at(Some(3)), script(&[status(200)]));
    world.call(at(0), step(2));
    let again = [110, 60_000, 120_000].map(|when| world.call(at(when), step(3)));
    world.run();
    assert_eq!(again.map(|call| world.calls[call].refused()), [Some("loop"); 3]);
}

#[test]
fn it_is_reported_from_the_fifth_repeat() {
    let mut world = World::new(&stopping_at(None), script(&[status(200)]));
    for n in 2..=6 {
        world.call(at(u64::from(n) * 110), step(n));
    }
    world.run();
    assert_eq!(world.times(|kind| matches!(kind, EventKind::AgentLoop { .. })), [at(550), at(660)]);
}
