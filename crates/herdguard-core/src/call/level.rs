//! The sets of limits over one call, and their queues.

use crate::policy::LabelKind;

/// One set of limits. A call meets them in the order of [`Level::ALL`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    /// Those of one of its labels.
    Each(LabelKind),
    Route,
    /// With many hosts, `Route` is the call's host alone, and this is its route on all of them.
    RouteOnAllHosts,
    Upstream,
}

impl Level {
    pub const ALL: [Self; 8] = {
        let [a, b, c, d, e] = LabelKind::ALL;
        let (a, b, c, d, e) =
            (Self::Each(a), Self::Each(b), Self::Each(c), Self::Each(d), Self::Each(e));
        [a, b, c, d, e, Self::Route, Self::RouteOnAllHosts, Self::Upstream]
    };

    fn index(self) -> usize {
        match self {
            Self::Each(kind) => kind as usize,
            Self::Route => 5,
            Self::RouteOnAllHosts => 6,
            Self::Upstream => 7,
        }
    }
}

/// A set of levels, which iterates in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Levels(u8);

impl Levels {
    /// Those that every call has.
    pub const USUAL: Self = Self(1 << 5 | 1 << 7);
    const OF_LABELS: u8 = (1 << LabelKind::ALL.len()) - 1;

    pub fn insert(&mut self, level: Level) {
        self.0 |= 1 << level.index();
    }

    pub fn of_labels(self) -> Self {
        Self(self.0 & Self::OF_LABELS)
    }

    pub fn shared(self) -> Self {
        Self(self.0 & !Self::OF_LABELS)
    }
}

impl Iterator for Levels {
    type Item = Level;

    fn next(&mut self) -> Option<Level> {
        let level = Level::ALL.get(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(*level)
    }
}

/// What the calls in one of a level's queues wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum QueueKind {
    Reservations,
    Concurrency,
    Rate,
    Tokens,
}

impl QueueKind {
    pub const ALL: [Self; 4] = [Self::Reservations, Self::Concurrency, Self::Rate, Self::Tokens];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LimitQueue(pub Level, pub QueueKind);

impl LimitQueue {
    /// Whether admission checks it after `other`.
    pub fn is_after(self, other: Self) -> bool {
        let order = |Self(level, kind): Self| match (level, kind) {
            (_, QueueKind::Reservations) => (0, level.index(), 0),
            (Level::Each(_), _) => (1, level.index(), kind as usize),
            _ => (2, kind as usize, level.index()),
        };
        order(self) > order(other)
    }

    fn bit(self) -> u32 {
        1 << (self.0.index() * QueueKind::ALL.len() + self.1 as usize)
    }
}

/// A set of queues.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LimitQueues(u32);

impl LimitQueues {
    pub fn with(self, queue: LimitQueue) -> Self {
        Self(self.0 | queue.bit())
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

impl Iterator for LimitQueues {
    type Item = LimitQueue;

    fn next(&mut self) -> Option<LimitQueue> {
        let (index, kinds) = (self.0.trailing_zeros() as usize, QueueKind::ALL.len());
        let level = Level::ALL.get(index / kinds)?;
        self.0 &= self.0 - 1;
        Some(LimitQueue(*level, QueueKind::ALL[index % kinds]))
    }
}
