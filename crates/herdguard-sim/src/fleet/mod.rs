//! Drives the cores of many instances, jumping from one moment at which something is due to the
//! next. It is to virtual time what `herdguard_runtime::driver` is to tokio.

mod requests;
mod sync;
mod timers;

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::time::Duration;

use herdguard_core::ledger::Ledger;
use herdguard_core::policy::{CallPolicy, UpstreamPolicy};
use herdguard_core::{
    CallId, Estimate, Event, Fault, Fingerprint, Request, StoreParams, Time, Upstream,
};
use http::HeaderMap;
use slab::Slab;

use self::requests::Open;
use self::sync::SyncState;
use self::timers::{Owner, Timers};

/// Where the async driver's clock starts too, so that the core can look back from it.
pub const START: Time = Time::from_nanos(400 * 24 * 3600 * 1_000_000_000);

/// The Unix time at the start: 2026-03-10 12:00 UTC, which is far from a month's end.
pub const CALENDAR: Duration = Duration::from_secs(1_773_144_000);

/// Bounds the memory of a run.
pub const MAX_OPEN: usize = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "more than {MAX_OPEN} requests were in progress at once; \
     lower `traffic.rate`, `client.timeout` or `client.attempts`"
)]
pub struct TooManyOpen;

/// A piece of work that the calling code wants done, however many calls that takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrival {
    pub at: Time,
    pub instance: usize,
    /// Equal keys are the same request.
    pub key: u64,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Steady,
    /// Its first attempt stands for a call that was open, and is reset at once.
    Disconnected,
    /// The core bounds the attempts of a call, but not how often a loop makes a new one.
    Looping {
        group: usize,
        pause: Duration,
    },
    /// One request of a conversation, which its key names. `step` tool calls have gone before.
    Agent {
        group: usize,
        step: u32,
    },
}

impl Arrival {
    /// Each step of an agent is another request.
    pub fn fingerprint(&self) -> Fingerprint {
        let step = if let Kind::Agent { step, .. } = self.kind { step } else { 0 };
        Fingerprint(self.key ^ u64::from(step) << 32)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Status(u16),
    Fault(Fault),
}

/// The code that calls the core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caller {
    /// How long it waits for one call before it hangs up.
    pub timeout: Option<Duration>,
    /// How many calls it makes for one request, `delay` apart, whatever they fail with.
    pub calls: u8,
    pub delay: Duration,
}

impl Caller {
    /// Makes one call, and waits for its end.
    pub const PATIENT: Self = Self { timeout: None, calls: 1, delay: Duration::ZERO };
}

/// All that lies outside the instances.
pub trait World {
    /// When an attempt is answered, and how. Nobody waits for that beyond `deadline`.
    fn attempt(&mut self, request: &Arrival, now: Time, deadline: Time) -> (Time, Reply);

    /// A decision of one instance's core, and the request that set it off.
    fn observe(&mut self, instance: usize, event: Event, cause: Option<&Arrival>);

    fn begin(&mut self, request: &Arrival);

    fn end(&mut self, request: &Arrival, served: bool, now: Time);

    /// The same for the GET of `breaker.probe`.
    fn check_health(&mut self, now: Time) -> (Time, Reply) {
        (now, Reply::Status(200))
    }

    /// The reply as it arrives, with its headers. It may have changed since the attempt was sent.
    fn deliver(&mut self, _request: &Arrival, reply: Reply, _now: Time) -> (Reply, HeaderMap) {
        (reply, HeaderMap::new())
    }

    /// Gives a request its own lane and labels, where they are not all alike.
    fn describe(&self, _request: &Arrival, usual: Request) -> Request {
        usual
    }

    /// What a meter reads from a request, if there is one.
    fn estimate(&self, _request: &Arrival) -> Option<Estimate> {
        None
    }

    /// The request that a caller makes next, on the same instance, once this one is served.
    fn sequel(&self, _served: &Arrival, _now: Time) -> Option<Arrival> {
        None
    }
}

pub struct Setup<'a> {
    pub policy: &'a UpstreamPolicy,
    /// One for each instance.
    pub seeds: &'a [u64],
    pub store: Option<StoreParams>,
    pub caller: Caller,
    /// Every request, but for its fingerprint.
    pub request: Request,
}

pub struct Fleet<W> {
    pub world: W,
    now: Time,
    instances: Vec<Instance>,
    ledgers: Vec<Ledger>,
    open: Slab<Open>,
    timers: Timers,
    caller: Caller,
    request: Request,
    calls: CallPolicy,
}

struct Instance {
    core: Upstream,
    /// The calls that the core may wake, and their places in `open`.
    sleepers: BTreeMap<CallId, usize>,
    sync: Option<SyncState>,
}

impl<W: World> Fleet<W> {
    pub fn new(setup: &Setup, world: W) -> Self {
        let Setup { policy, seeds, store, caller, request } = *setup;
        let instance = |(index, &seed)| Instance {
            core: match store {
                Some(params) => {
                    let mut core = Upstream::with_store(policy, seed, params);
                    core.set_fleet(sync::fleet_state(params, index), START);
                    core
                }
                None => Upstream::new(policy, seed),
            },
            sleepers: BTreeMap::new(),
            sync: store.map(|params| SyncState::new(index, params.shared)),
        };
        let ledgers = store.map_or(0, |params| if params.shared { 1 } else { seeds.len() });
        let mut fleet = Self {
            world,
            now: START,
            instances: seeds.iter().enumerate().map(instance).collect(),
            ledgers: vec![Ledger::default(); ledgers],
            open: Slab::new(),
            timers: Timers::default(),
            caller,
            request,
            calls: policy.calls_on(request.route).clone(),
        };
        (0..seeds.len()).for_each(|index| fleet.plan_sync(index));
        fleet
    }

    /// Plays all that is due before `end`. The arrivals must be in order.
    pub fn run_until(
        &mut self,
        end: Time,
        arrivals: &mut Peekable<impl Iterator<Item = Arrival>>,
    ) -> Result<(), TooManyOpen> {
        loop {
            let next_timer = self.timers.next_at();
            if let Some(arrival) = arrivals.next_if(|next| next.at <= next_timer && next.at < end) {
                if self.open.len() >= MAX_OPEN {
                    return Err(TooManyOpen);
                }
                self.now = arrival.at;
                self.arrive(arrival);
            } else if next_timer < end
                && let Some((ticket, owner)) = self.timers.pop()
            {
                self.now = next_timer;
                match owner {
                    Owner::Request(place) => self.resume(place as usize, ticket),
                    Owner::SyncState(index) => self.move_link(index as usize, ticket),
                }
            } else {
                self.now = end;
                return Ok(());
            }
        }
    }

    /// Looks at an instance's core, or changes it, as an operator would.
    pub fn steer<T>(&mut self, index: usize, change: impl FnOnce(&mut Upstream, Time) -> T) -> T {
        let result = change(&mut self.instances[index].core, self.now);
        self.follow_up(index, None);
        result
    }

    fn follow_up(&mut self, index: usize, cause: Option<&Arrival>) {
        let Instance { core, sleepers, .. } = &mut self.instances[index];
        for event in core.take_events() {
            self.world.observe(index, event, cause);
        }
        for place in core.take_wakeups().filter_map(|id| sleepers.remove(&id)) {
            self.open[place].ticket = self.timers.set(self.now, Owner::Request(place as u32));
        }
        if core.take_sync_wakeup() {
            self.plan_sync(index);
        }
    }
}
