//! The contract between an instance and its store: one exchange, in one *space*, applied atomically.
//! Each upstream has a space, and the fleet as a whole has one more.
//!
//! A space holds keyed *counters*, which are leased before they are spent, and keyed *facts*, which
//! expire. The store knows nothing of the policies that use them. An exchange names only the keys
//! that it is about, and its cost does not grow with the others.
//!
//! An instance always states where it stands and never sends a difference that must arrive. So a
//! lost reply, or a store that has lost writes, is put right by the next exchange. The few cases
//! that leave a count too high are in `docs/internals/accounting.md`.
//!
//! Points in time are microseconds since 1970 on the store's clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The space of what belongs to no one upstream. No upstream has an empty name.
pub const FLEET_SPACE: &str = "";

/// Every figure stops here, at the largest whole number that Redis's Lua holds exactly.
pub const MAX_EXACT: u64 = (1 << 53) - 1;

/// How long a fleet takes to find its store again, and to tell it what it has lost.
pub const SETTLE_TIME: Duration = Duration::from_secs(2);

/// A space that no instance has reached for this long may have been down.
pub const MAX_SILENCE: Duration = Duration::from_millis(150);

/// The most facts in one reply's news.
pub const NEWS_PAGE: usize = 256;

/// The store applies the lists in the order that they stand in.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SyncRequest {
    /// Grows with each of an instance's exchanges. One that names a counter which a later one has
    /// already leased changes nothing, and is an error.
    pub serial: u64,
    pub presence: Presence,
    pub counters: Vec<CounterRequest>,
    pub turns: Vec<TurnsRequest>,
    pub facts: Vec<FactWrite>,
    /// Asks for the news after this, which includes the facts above.
    pub cursor: Option<Cursor>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Presence {
    /// The exchange is not noted, so one that only reads writes nothing.
    #[default]
    Unnoted,
    Steady,
    /// The instance's last exchange failed. If the space was silent for [`MAX_SILENCE`] less than
    /// [`SETTLE_TIME`] ago, and no `resume_at` lies ahead, `resume_at` becomes [`SETTLE_TIME`]
    /// after that silence ended.
    Returning,
}

/// Each list is in the order asked.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SyncReply {
    pub now: u64,
    /// Until then every instance keeps to its share, as some may not have found the store again.
    /// No turn before it is granted.
    pub resume_at: u64,
    /// `None`, with nothing changed, if `now` is outside the period of the `spending`.
    pub counters: Vec<Option<CounterReply>>,
    pub turns: Vec<TurnsReply>,
    pub facts: Vec<Written>,
    pub news: News,
}

/// States one instance's lease on a counter, and may ask for more.
///
/// With `spending`, the units are *reserved*: they are in the count from the grant on, and stay
/// there unless the instance settles for less. Without, they are *borrowed*, and are free again
/// once the lease lapses. An instance can have one lease of each kind on a counter.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CounterRequest {
    pub key: String,
    pub spending: Option<Spending>,
    /// The units of the lease that the instance keeps unspent.
    pub held: u64,
    /// Grants up to `want` more, keeping the count and all that is borrowed within `ceiling`, and
    /// none if that would be fewer than `least`.
    pub want: u64,
    pub least: u64,
    pub ceiling: Option<u64>,
    /// An instance that ends up holding less than this is *short*.
    pub need: u64,
    /// The lease lapses after this long. With zero, the store keeps no record of it.
    pub lasts: Duration,
    /// Asks for [`CounterReply::rank`]. All instances must ask alike.
    pub is_ranked: bool,
}

/// The store applies the fields in the order that they stand in.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spending {
    /// A count whose own end has passed is gone, and starts again from zero as a new generation.
    /// Any other takes on this `end` and is kept. So a change of time zone forgets nothing, and a
    /// count whose end moves on with each use lasts until it is idle.
    pub start: u64,
    pub end: u64,
    /// `None` if the instance has had no reply in this period. A larger `taken` that the store has
    /// recorded for it is then taken to be an earlier lease's, and does not go back.
    pub seen: Option<Seen>,
    /// When the lease was first stated in this period. A second request with this time and no `seen`
    /// shows that a reply was lost, so that grant does go back. It stays if a restoration has begun
    /// since, as the restored count may not include it.
    pub first_asked: u64,
    /// All that the instance has spent or holds in this period. The count moves by the difference
    /// from what the store has recorded for it, up or down and whatever the ceiling. That is how a
    /// reservation is settled.
    pub taken: u64,
    /// The operator's figure: `reserved` becomes this plus all that is held, `drift` zero and
    /// `since` the period's start. All that is borrowed is free again, as its holders may be dead.
    pub set_used: Option<u64>,
    /// The provider's figure. What it has above [`CounterReply::used`] is added to `reserved` and
    /// to `drift`; it never lowers them. `since` becomes the period's start.
    pub provider_used: Option<u64>,
    /// The instance is done with this counter, and its `taken` need not be kept.
    pub is_last: bool,
}

/// The last reply that an instance had, from which a store that has lost writes is restored.
///
/// A count with a lower `version` has been rolled back, and becomes a new generation. If the
/// generations differ, `reserved` and `drift` are each raised by however much these exceed the
/// most that any instance has restored so far, and `since` becomes the earlier one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Seen {
    pub count: Count,
    /// The instance's own part of that count.
    pub taken: u64,
    /// From the first restoration nothing is granted until this many instances have restored, or
    /// [`SETTLE_TIME`] has passed.
    pub by: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// Tells this count from one that stood here before it.
    pub generation: u64,
    /// Starts at the time of its generation, and grows by one with each change. Were it the time of
    /// the last change, one by a new instance would hide a rollback.
    pub version: u64,
    /// Spent, held in leases, or lost with an instance that died.
    pub reserved: u64,
    /// The part of `reserved` that went round the guard.
    pub drift: u64,
    /// When counting began: the count's making, unless a figure has been given for the rest.
    pub since: u64,
}

/// All figures are from after the grant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CounterReply {
    pub granted: u64,
    /// What is held in all the leases of the kind asked about.
    pub held: u64,
    pub borrowed: u64,
    /// The other instances that hold units of this kind or are short, and those that are short.
    pub others: u32,
    pub others_short: u32,
    /// How many of those others have a lower id.
    pub rank: u32,
    /// Only with `spending`.
    pub count: Count,
    /// Nothing was granted because the count is still being restored.
    pub restoring: bool,
}

impl CounterReply {
    pub fn used(&self) -> u64 {
        self.count.reserved.saturating_sub(self.held)
    }
}

/// Leases from a counter whose ceiling is the clock. Time is cut into turns, `spacing` apart, and
/// each is granted to one instance at most.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TurnsRequest {
    pub key: String,
    pub spacing: Duration,
    /// The last `next_free` seen, which the store's own is raised to in case it has been lost.
    /// It is then lowered to `horizon` plus `spacing` from now, if it is further off, which only
    /// a changed limit or a jump of the clock can cause.
    pub next_free: u64,
    /// Grants up to `want` turns in a row, from the latest of `next_free`, `resume_at` and
    /// `look_back` before now, and none later than `horizon` from now. `next_free` moves only if
    /// some are granted: to `spacing` after the last, rounded up.
    pub want: u64,
    pub look_back: Duration,
    pub horizon: Duration,
    /// Turns beyond this many are granted only within a quarter of the horizon. The rest of it is
    /// thus kept for instances that ask for no more than their share.
    pub share: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TurnsReply {
    pub first: u64,
    pub granted: u64,
    pub next_free: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fact {
    pub key: String,
    pub value: String,
    /// From then on it is gone.
    pub until: u64,
    /// When it was written, or one above the fact that it replaced if that is more.
    pub version: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FactWrite {
    pub key: String,
    pub value: String,
    /// A time that has passed removes the fact.
    pub until: u64,
    pub when: When,
    /// Whether every instance is to hear of it, now and when it starts.
    pub is_news: bool,
}

/// When a write replaces a fact. Where there is none, it always succeeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// That was written at least this long ago. Of many instances that try, one wins.
    OlderThan(Duration),
    /// That has a lower version than this, which the write keeps as its own and as its time.
    Below(u64),
}

impl When {
    pub const ALWAYS: Self = Self::OlderThan(Duration::ZERO);
    pub const MISSING: Self = Self::Below(1);
}

impl FactWrite {
    /// One that is not news.
    pub fn new(key: impl Into<String>, value: impl Into<String>, until: u64, when: When) -> Self {
        Self { key: key.into(), value: value.into(), until, when, is_news: false }
    }

    /// Changes nothing, and is answered with the fact if there is one.
    pub fn read(key: impl Into<String>) -> Self {
        Self::new(key, "", 0, When::MISSING)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Written {
    pub won: bool,
    /// The fact that now stands.
    pub fact: Option<Fact>,
}

/// A place in a space's news.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// When the space was made. A cursor from one that has been lost starts again, and so does
    /// one that is ahead of its space.
    pub made: u64,
    /// Grows with each piece of news, even if the clock is set back.
    pub position: u64,
}

/// The facts that are news and still stand, in the order of writing. It comes in a reply, or is
/// pushed by the store as it happens.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct News {
    /// It has all the news after this position, up to `cursor`.
    pub after: u64,
    pub cursor: Cursor,
    /// Each with its position.
    pub facts: Vec<(u64, Fact)>,
    pub has_more: bool,
}
