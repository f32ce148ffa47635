//! Observe mode: every call is sent, and a *shadow* of it meets the policies in its place.
//!
//! Sending a call that a policy has refused would corrupt that policy: a send ends a pause, and
//! counts as a probe. So the real call passes no check and teaches no policy. It is only counted
//! against quotas and spend. Its shadow waits, takes permits and is refused as an enforced call would
//! be. If it is admitted, it replays what became of the real call, and the policies learn from that.
//!
//! A shadow is never retried, as there is no result for a second attempt.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Upstream;
use super::transition::Transition;
use crate::call::{
    Account, Bill, Call, CallId, Decision, Ending, EventKind, Fault, Level, Outcome, Phase,
    Reading, Refusal, Role, Stage, Step, TimeLimit,
};
use crate::policy::Timeouts;
use crate::time::Time;

/// A shadow that has waited longer, as one does for the end of an outage, takes its route's latest
/// result in place of its own.
const RESULT_LASTS: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Shadows {
    by_id: BTreeMap<CallId, Box<Shadow>>,
    /// The real calls that have been sent, and have not finished.
    pub in_flight: u32,
}

#[derive(Debug)]
struct Shadow {
    call: Call,
    /// When the real call left. The shadow asks for nothing before then.
    started: Option<Time>,
    /// What has become of the real call and is yet to be replayed, each so long after it left.
    steps: VecDeque<(Duration, Progress)>,
    /// When the shadow was admitted, and when its attempt times out.
    admitted: Time,
    deadline: Time,
}

/// A step in the life of a real call.
#[derive(Debug)]
pub(super) enum Progress {
    Uploaded,
    Head,
    Reported(Outcome, Vec<Reading>, Option<Bill>),
    Finished(Ending, Stage, Option<Bill>),
}

impl Shadows {
    /// How many of them hold a slot, and how many are in a queue.
    pub fn load(&self) -> (u32, usize) {
        self.by_id.values().fold((0, 0), |(slots, queued), shadow| {
            (
                slots + u32::from(shadow.call.holds_slots),
                queued + usize::from(shadow.call.is_queued),
            )
        })
    }
}

impl Call {
    /// The part of its latest bill that a shadow settles. The money is the real call's to charge.
    pub(super) fn bill_for_shadow(&self) -> Option<Bill> {
        let tokens = self.account.as_ref()?.bill?.tokens;
        Some(Bill { tokens, ..Bill::default() })
    }
}

impl Upstream {
    /// Keeps `shadow`, which has just begun, and gives the real call that it stands for.
    pub(super) fn begin_observed(&mut self, shadow: Call, now: Time) -> Call {
        let route = self.routes.for_call_mut(shadow.request.route);
        route.on_call_begun();
        if let Some(host) = self.hosts.get_mut((route.id, shadow.host)) {
            host.on_call_begun();
        }
        for level in shadow.levels.of_labels() {
            if let Level::Each(kind) = level {
                self.allowances.open_again(shadow.allowances[kind as usize]);
            }
        }
        let account = |it: &Account| Account { estimate: it.estimate, ..Account::default() }.into();
        let id = self.next_id();
        let call = Call {
            role: Role::Observed { shadow: shadow.id },
            host: shadow.host,
            levels: shadow.levels,
            allowances: shadow.allowances,
            account: shadow.account.as_deref().map(account),
            ..Call::new(id, shadow.request, (&Timeouts::LIFTED, 1), self.jitter.fork(), now)
        };
        let (started, steps) = (None, VecDeque::new());
        let shadow = Shadow { call: shadow, started, steps, admitted: now, deadline: Time::NEVER };
        self.shadows.by_id.insert(shadow.call.id, shadow.into());
        call
    }

    /// The real call is about to leave. Its shadow asks first, so that it does not find the real
    /// call's own units spent.
    pub(super) fn start_shadow(&mut self, call: &mut Call, now: Time) {
        let Some(id) = call.shadow() else { return };
        self.shadows.in_flight += 1;
        let Some(shadow) = self.shadows.by_id.get_mut(&id) else { return };
        shadow.started = Some(now);
        shadow.call.would_refuse = call.would_refuse.take();
        call.would_refuse = self.advance_shadow(id, now).err().flatten().map(Box::new);
        self.outbox.wakeups.push(id);
    }

    /// Does nothing unless the call is observed.
    pub(super) fn tell_shadow(&mut self, call: &Call, progress: Progress, now: Time) {
        let Some(id) = call.shadow() else { return };
        let is_last = matches!(progress, Progress::Finished(..));
        let Some(shadow) = self.shadows.by_id.get_mut(&id) else { return };
        match shadow.started {
            Some(started) => {
                shadow.steps.push_back((now.since(started), progress));
                self.poll_shadow(id, now);
            }
            None if is_last => self.drop_shadow(id, now),
            None => {}
        }
        self.outbox.wakeups.push(id);
    }

    /// Moves the shadow of an observed call on. Gives when to poll it again, unless the upstream wakes
    /// it sooner, or `None` once it has ended. It can outlast its call.
    pub fn poll_shadow(&mut self, id: CallId, now: Time) -> Option<Time> {
        self.advance_shadow(id, now).ok()
    }

    /// Ends a shadow that will not be polled again.
    pub fn drop_shadow(&mut self, id: CallId, now: Time) {
        if let Some(mut shadow) = self.shadows.by_id.remove(&id) {
            self.finish(&mut shadow.call, Ending::BadRequest, now);
        }
    }

    /// Once their routes are enforced, real calls must not queue behind shadows.
    pub(super) fn drop_waiting_shadows(&mut self, now: Time) {
        let is_in_the_way = |call: &Call| {
            matches!(call.phase, Phase::Waiting { .. })
                && !self.routes.for_call(call.request.route).policy.observes()
        };
        let calls = self.shadows.by_id.values().map(|shadow| &shadow.call);
        for id in calls.filter(|call| is_in_the_way(call)).map(|call| call.id).collect::<Vec<_>>() {
            self.drop_shadow(id, now);
            self.outbox.wakeups.push(id);
        }
    }

    /// `Err` is for a shadow that has ended, with its refusal if that is why.
    fn advance_shadow(&mut self, id: CallId, now: Time) -> Result<Time, Option<Refusal>> {
        let mut shadow = self.shadows.by_id.remove(&id).ok_or(None)?;
        let next = loop {
            let until = match (shadow.started, shadow.call.phase) {
                (None, _) => Some(Time::NEVER),
                (_, Phase::Finished) => return Err(None),
                (_, Phase::Over { step: Step::Refuse(refusal), .. }) => {
                    self.finish(&mut shadow.call, Ending::Completed, now);
                    return Err(Some(refusal));
                }
                (Some(started), Phase::Waiting { .. }) => {
                    self.admit_shadow(&mut shadow, started, now)
                }
                (_, Phase::InFlight { .. } | Phase::Over { .. }) => self.replay(&mut shadow, now),
            };
            if let Some(until) = until {
                break until;
            }
        };
        self.shadows.by_id.insert(id, shadow);
        Ok(next)
    }

    /// Gives the end of its wait, if it has to.
    fn admit_shadow(&mut self, shadow: &mut Shadow, started: Time, now: Time) -> Option<Time> {
        let call = &mut shadow.call;
        let step = match call.would_refuse.as_deref() {
            Some(&by_total) if self.decide(call, now) == Some(Decision::Send) => {
                self.refuse(call, by_total, now)
            }
            _ => self.poll(call, now),
        };
        match step {
            Step::Wait { until } | Step::NeedLease { until } => return Some(until),
            Step::CheckHealth { .. } | Step::Refuse(_) | Step::Done { .. } => {}
            Step::Send { deadline, .. } => {
                (shadow.admitted, shadow.deadline) = (now, deadline);
                let latest = self.transition(call, now).route.observed.latest;
                if let Some((outcome, took)) = latest.filter(|_| now > started + RESULT_LASTS) {
                    shadow.steps = VecDeque::from([
                        (took, Progress::Reported(outcome, Vec::new(), None)),
                        (took, Progress::Finished(Ending::Completed, Stage::Sent, None)),
                    ]);
                }
            }
        }
        None
    }

    /// Takes the next step if it is due, and otherwise gives when it will be.
    fn replay(&mut self, shadow: &mut Shadow, now: Time) -> Option<Time> {
        let Shadow { call, steps, admitted, deadline, .. } = shadow;
        let due = steps.front().map_or(Time::NEVER, |(after, _)| *admitted + *after);
        if now < due.min(*deadline) {
            return Some(due.min(*deadline));
        }
        if *deadline < due {
            if call.time_limit() != TimeLimit::Callers {
                self.outbox.emit_for_call(now, call, EventKind::WouldTimeOut(call.time_limit()));
            }
            self.report(call, Outcome::Failed(Fault::Timeout), now);
            self.finish(call, Ending::Completed, now);
            return None;
        }
        match steps.pop_front()?.1 {
            Progress::Uploaded => self.on_uploaded(call, now),
            Progress::Head => {
                *deadline = Time::NEVER;
                self.on_head(call, now);
            }
            Progress::Reported(outcome, readings, bill) => {
                *deadline = Time::NEVER;
                call.readings = readings;
                bill.into_iter().for_each(|bill| call.set_bill(bill));
                let lane = call.request.lane();
                let outcome =
                    self.transition(call, now).route.observed.for_shadow(outcome, lane, now);
                self.report(call, outcome, now);
            }
            Progress::Finished(ending, stage, bill) => {
                call.stage = stage;
                bill.into_iter().for_each(|bill| call.set_bill(bill));
                self.finish(call, ending, now);
            }
        }
        None
    }
}

impl Transition<'_> {
    /// Sends the real call, and counts it against every quota and `spend` limit, room or no room.
    pub(super) fn send_observed(&mut self, attempt: u8) -> Step {
        let (needs, cost) = (self.route.needs(self.call), self.route.cost);
        let (id, now) = (self.call.id, self.now);
        self.change_limiters(|limiter, store| {
            limiter.charge(id, &needs, now, store);
            None
        });
        self.call.begin_charging(cost);
        self.call.phase = Phase::InFlight { sent: now, cost, permit: None };
        self.call.is_unanswered = !self.call.request.is_uploading;
        self.emit(EventKind::Sent { attempt, probe: false });
        Step::Send { attempt, deadline: self.call.deadline }
    }
}
