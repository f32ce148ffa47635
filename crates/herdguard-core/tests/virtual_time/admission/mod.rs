//! Admission one step at a time, where the test decides when the store and the API answer.

mod charges;
mod refusals;
mod total;
mod waits;

use herdguard_core::ledger::Ledger;
use herdguard_core::sync::{FleetState, SyncReply, SyncRequest};

use crate::world::*;

const STORE_TIMEOUT: std::time::Duration = ms(200);

struct Stepper {
    guard: Upstream,
    ledger: Ledger,
    now: Time,
}

fn for_each_tenant(mut policy: UpstreamPolicy) -> UpstreamPolicy {
    let limits = std::mem::replace(&mut policy.limits, UpstreamPolicy::default().limits);
    policy.each = vec![Each { kind: LabelKind::Tenant, limits, unlabelled: OnUnlabelled::Allow }];
    policy
}

fn quota(limit: u64, per: Per) -> UpstreamPolicy {
    limited(|limits| limits.quotas = vec![Quota::new(limit, per)])
}

fn tenant() -> Caller {
    Caller::default().labelled(LabelKind::Tenant, 1)
}

fn estimated(estimate: Estimate) -> Caller {
    Caller { estimate: Some(estimate), ..Caller::default() }
}

fn costing(most: u64) -> Caller {
    estimated(Estimate { most, least: 1, ..Estimate::default() })
}

impl Stepper {
    fn alone(policy: &UpstreamPolicy) -> Self {
        Self::in_fleet(policy, 1)
    }

    fn in_fleet(policy: &UpstreamPolicy, fleet_size: u32) -> Self {
        let params = StoreParams { shared: fleet_size > 1, timeout: STORE_TIMEOUT, fleet_size };
        let guard = Upstream::with_store(policy, 1, params);
        let mut this = Self { guard, ledger: Ledger::default(), now: at(3_600_000) };
        let fleet = FleetState { hears_news: true, ..FleetState::assumed(params) };
        this.guard.set_fleet(fleet, this.now);
        this.sync();
        this.sync();
        this
    }

    fn sync(&mut self) {
        self.sync_with(|_| {}, |_| {});
    }

    /// The request and the reply can be changed on their way.
    fn sync_with(&mut self, there: fn(&mut SyncRequest), back: fn(&mut SyncReply)) {
        let request = self.guard.sync_request(false, self.now);
        let mut arrived = request.clone();
        there(&mut arrived);
        let mut reply = self.ledger.apply("this", &arrived, self.now.as_nanos() / 1000).unwrap();
        back(&mut reply);
        self.guard.on_sync_reply(&request, &reply, self.now);
    }

    fn begin(&mut self, caller: &Caller) -> Call {
        self.guard.begin_metered(caller.request, caller.estimate.as_ref(), self.now)
    }

    fn poll(&mut self, call: &mut Call) -> Step {
        self.guard.poll(call, self.now)
    }

    fn decide(&mut self, caller: &Caller) -> Decision {
        let mut call = self.begin(caller);
        let decision = self.guard.decide(&call, self.now).unwrap();
        self.guard.finish(&mut call, Ending::Left, self.now);
        decision
    }

    /// A new call, and where it stands once the store has answered all that it asks.
    fn offer(&mut self, caller: &Caller) -> (Call, Step) {
        let mut call = self.begin(caller);
        for _ in 0..4 {
            match self.poll(&mut call) {
                Step::NeedLease { .. } | Step::Wait { .. } => self.sync(),
                step => return (call, step),
            }
        }
        let step = self.poll(&mut call);
        (call, step)
    }

    fn send(&mut self, caller: &Caller) -> Call {
        let (call, step) = self.offer(caller);
        assert!(matches!(step, Step::Send { .. }), "{step:?}");
        call
    }

    fn refusal(&mut self, caller: &Caller) -> Option<Refusal> {
        refusal_in(self.offer(caller).1)
    }

    fn end(&mut self, mut call: Call, outcome: Outcome) {
        self.guard.report(&mut call, outcome, self.now);
        self.guard.finish(&mut call, Ending::Completed, self.now);
    }

    fn open_breaker(&mut self) {
        for url in 0..30 {
            if self.guard.breaker_state(RouteId::NONE) != Some(BreakerState::Open) {
                let call = self.send(&get(url));
                self.end(call, Outcome::status(503));
            }
        }
        self.sync();
    }

    fn events(&mut self) -> Vec<EventKind> {
        self.guard.take_events().map(|event| event.kind).collect()
    }
}

fn refusal_in(step: Step) -> Option<Refusal> {
    if let Step::Refuse(refusal) = step { Some(refusal) } else { None }
}
