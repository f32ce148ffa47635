//! Priority and fair shares across a fleet.
//!
//! The store grants permits, slots, tokens and money to whichever instance asks first. So an
//! instance that is short *claims* the limit for its most deserving caller, in a fact for that priority
//! which only a better claim replaces.
//! The other instances ask for nothing on behalf of callers that the claim
//! outranks, until it is withdrawn. The claimant takes all that comes free, so nothing lies idle.
//!
//! A caller ranks by its priority, and then by how little it has lately had over the whole fleet.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::call::{Label, Line, QueueKind};
use crate::policy::Priority;
use crate::sync::{CounterRequest, Exchange, FactWrite, StoreConnection, SyncRequest, When};
use crate::time::Time;

/// How often an instance with waiting calls renews its claim, or looks for another's.
const RENEWAL: Duration = Duration::from_millis(200);

/// A dead instance's claim holds the others up for this long.
const CLAIM_TIME: Duration = Duration::from_millis(500);

/// How soon an instance that has yielded looks again.
pub(crate) const YIELD_RECHECK: Duration = Duration::from_millis(20);

/// An instance whose calls have no names takes part for this long after it has seen a claim.
const ACTIVE_TIME: Duration = Duration::from_secs(5);

/// What one attempt adds to its caller's use, which is halved as time passes.
const ATTEMPT: u32 = 16;

/// The callers whose use is counted, and those whose use is stated in one sync.
const MAX_COUNTED: usize = 256;
const MAX_STATED: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Rank {
    priority: Priority,
    used: u32,
}

impl Rank {
    /// The version of a claim. A better rank has a higher one.
    fn version(self) -> u64 {
        (self.priority as u64 + 1) << 32 | u64::from(u32::MAX - self.used)
    }

    fn of_version(priority: Priority, version: u64) -> Self {
        Self { priority, used: u32::MAX - version as u32 }
    }

    /// Equals that have had about as much do not wait for each other.
    fn outranks(self, other: Self) -> bool {
        let margin = ATTEMPT + self.used / 10;
        self.priority > other.priority
            || (self.priority == other.priority && self.used.saturating_add(margin) < other.used)
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Use {
    own: u32,
    others: u32,
}

#[derive(Debug, Default)]
pub(super) struct Contention {
    uses: BTreeMap<Label, Use>,
    halved_at: Time,
    /// Another instance's claim, as of the last reply.
    rival: Option<Rank>,
    /// This instance's claim, which the store may hold.
    claim: Option<Rank>,
    /// The last reply left calls waiting.
    is_short: bool,
    active_until: Time,
    /// When it last read the claims, and whether the sync in progress does.
    asked_at: Time,
    is_asking: bool,
}

/// The limit that is competed for: a limiter's name, and one of its queues.
#[derive(Clone, Copy)]
pub(super) struct Contested<'a> {
    pub name: &'a str,
    pub kind: QueueKind,
}

impl Contested<'_> {
    fn key(self, rest: fmt::Arguments) -> String {
        let what = match self.kind {
            QueueKind::Rate => "rate",
            QueueKind::Tokens => "tokens",
            QueueKind::Concurrency => "slots",
            QueueKind::Reservations => "reserved",
        };
        format!("{}/{what}/{rest}", self.name)
    }

    fn claim_key(self, priority: Priority) -> String {
        self.key(format_args!("claim/{}", priority.name()))
    }

    fn use_key(self, caller: Label) -> String {
        self.key(format_args!("use/{:x}", caller.0))
    }
}

impl Contention {
    fn rank(&self, priority: Priority, caller: Label) -> Rank {
        let used = self.uses.get(&caller).map_or(0, |it| it.own.saturating_add(it.others));
        Rank { priority, used }
    }

    pub fn is_outranked(&self, priority: Priority, caller: Label) -> bool {
        self.rival.is_some_and(|rival| rival.outranks(self.rank(priority, caller)))
    }

    /// How many of these calls the instance should ask the store for.
    pub fn deserving(&self, lines: &[Line]) -> usize {
        lines.iter().filter(|it| !self.is_outranked(it.priority, it.caller)).map(Line::len).sum()
    }

    fn use_of(&mut self, caller: Label) -> Option<&mut Use> {
        let has_room = self.uses.len() < MAX_COUNTED || self.uses.contains_key(&caller);
        has_room.then(|| self.uses.entry(caller).or_default())
    }

    pub fn on_send(&mut self, caller: Label, now: Time) {
        if now < self.active_until
            && let Some(used) = self.use_of(caller)
        {
            used.own = used.own.saturating_add(ATTEMPT);
        }
    }

    /// A call has begun to wait. A fleet whose callers are all alike has nothing to settle.
    pub fn on_waiting(&mut self, priority: Priority, caller: Label, now: Time) {
        if priority != Priority::Normal || !caller.is_none() {
            self.active_until = now + ACTIVE_TIME;
        }
    }

    pub fn next_sync(&self, has_waiting: bool, now: Time) -> Time {
        let is_active = has_waiting && now < self.active_until;
        if self.claim.is_some() != (is_active && self.is_short) {
            now
        } else if is_active {
            now.max(self.asked_at + RENEWAL)
        } else {
            Time::NEVER
        }
    }

    fn fade(&mut self, half_life: Duration, now: Time) {
        let halvings = now.since(self.halved_at).as_nanos() / half_life.as_nanos().max(1);
        if halvings > 0 {
            let halvings = halvings.min(31) as u32;
            self.halved_at = now;
            self.uses.retain(|_, used| {
                *used = Use { own: used.own >> halvings, others: used.others >> halvings };
                used.own > 0 || used.others > 0
            });
        }
    }

    pub fn add_to_request(
        &mut self,
        request: &mut SyncRequest,
        (limit, lines): (Contested, &[Line]),
        half_life: Duration,
        store: &StoreConnection,
    ) {
        let now = store.requested_at;
        let Some(clock) = store.clock.filter(|_| store.is_shared && !store.is_down()) else {
            return *self = Self::default();
        };
        self.fade(half_life, now);
        for line in lines {
            self.on_waiting(line.priority, line.caller, now);
        }
        let is_active = !lines.is_empty() && now < self.active_until;
        if let Some(claim) = self.claim.take() {
            let when = When::Below(claim.version() + 1);
            request.facts.push(FactWrite::new(limit.claim_key(claim.priority), "", 0, when));
        }
        let looks = self.is_short && !lines.is_empty() && now >= self.asked_at + RENEWAL;
        self.is_asking = is_active || looks;
        if !self.is_asking {
            self.rival = None;
            return;
        }

        self.asked_at = now;
        let mut callers: Vec<_> = lines.iter().map(|line| line.caller).collect();
        callers.sort();
        callers.dedup();
        callers.truncate(if is_active { MAX_STATED } else { 0 });
        request.counters.extend(callers.into_iter().map(|caller| CounterRequest {
            key: limit.use_key(caller),
            held: self.use_of(caller).map_or(0, |used| used.own.into()),
            lasts: half_life + store.pace() * 2,
            ..CounterRequest::default()
        }));
        let ranks = lines.iter().map(|line| self.rank(line.priority, line.caller));
        self.claim = ranks.max_by_key(|rank| rank.version()).filter(|_| is_active && self.is_short);
        let until = clock.to_store(now + CLAIM_TIME + store.pace() * 2);
        request.facts.extend(Priority::ALL.map(|priority| {
            let key = limit.claim_key(priority);
            match self.claim.filter(|claim| claim.priority == priority) {
                Some(claim) => FactWrite::new(key, "", until, When::Below(claim.version())),
                None => FactWrite::read(key),
            }
        }));
    }

    /// `is_short` says that calls are still without a permit, a slot, tokens or a reservation.
    pub fn on_sync_reply(
        &mut self,
        limit: Contested,
        exchange: Exchange,
        is_short: bool,
        now: Time,
    ) {
        self.is_short = is_short;
        if !std::mem::take(&mut self.is_asking) {
            return;
        }
        self.rival = Priority::ALL.into_iter().find_map(|priority| {
            let key = limit.claim_key(priority);
            let (_, written) = exchange.facts().filter(|(write, _)| write.key == key).last()?;
            Some(Rank::of_version(
                priority,
                written.fact.as_ref().filter(|_| !written.won)?.version,
            ))
        });
        if self.rival.is_some() {
            self.active_until = now + ACTIVE_TIME;
        }
        for (&caller, used) in &mut self.uses {
            if let Some((asked, reply)) = exchange.counter(&limit.use_key(caller), false) {
                used.others = reply.held.saturating_sub(asked.held).try_into().unwrap_or(u32::MAX);
            }
        }
    }
}
