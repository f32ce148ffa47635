//! A bounded queue of calls: by priority, and within a priority with callers taking turns.

use std::collections::VecDeque;

use super::label::Label;
use super::state::CallId;
use crate::policy::{MAX_WAITING, Priority};

/// Callers choose their own names, so past this many in one queue they share a turn.
const MAX_LINES: usize = 64;

/// What decides where a call stands in a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub id: CallId,
    pub priority: Priority,
    pub caller: Label,
}

/// A round robin over callers. One caller's calls are in the order of their age, and not of when
/// they joined, so a call that moves between queues never waits behind a newer one of its caller.
#[derive(Debug, Default)]
pub(crate) struct WaitQueue {
    /// The highest priority first, and then whose turn is next. None is empty.
    lines: Vec<Line>,
    len: usize,
}

/// The calls of one caller that have one priority.
#[derive(Debug)]
pub(crate) struct Line {
    pub priority: Priority,
    pub caller: Label,
    calls: VecDeque<Entry>,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    id: CallId,
    /// It waits at a later check, and only keeps its claim on what it found free here.
    has_passed: bool,
}

impl Line {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    fn find(&self, id: CallId) -> Result<usize, usize> {
        self.calls.binary_search_by_key(&id, |entry| entry.id)
    }
}

impl WaitQueue {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn lines(&self) -> &[Line] {
        &self.lines
    }

    /// The first call that is waiting here.
    pub fn head(&self) -> Option<CallId> {
        if self.len == 0 {
            return None;
        }
        self.entries().find(|entry| !entry.has_passed).map(|entry| entry.id)
    }

    /// In the order in which they would leave.
    pub fn iter(&self) -> impl Iterator<Item = CallId> {
        self.entries().map(|entry| entry.id)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.lines.chunk_by(|a, b| a.priority == b.priority).flat_map(|equals| {
            let rounds = equals.iter().map(Line::len).max().unwrap_or(0);
            (0..rounds).flat_map(move |n| equals.iter().filter_map(move |line| line.calls.get(n)))
        })
    }

    /// The line that the call is in or would join, or else where a new one would go and whose it is.
    fn line_of(&self, place: Place) -> Result<usize, (usize, Label)> {
        let of = |caller| {
            self.lines.iter().position(|it| (it.priority, it.caller) == (place.priority, caller))
        };
        let shared = of(Label::SHARED);
        let is_full = self.lines.len() >= MAX_LINES;
        let joined = shared.filter(|&at| self.lines[at].find(place.id).is_ok());
        joined.or_else(|| of(place.caller)).or(shared.filter(|_| is_full)).ok_or_else(|| {
            let last = self.lines.partition_point(|line| line.priority >= place.priority);
            (last, if is_full { Label::SHARED } else { place.caller })
        })
    }

    /// How many calls would leave before this one.
    pub fn ahead_of(&self, place: Place) -> usize {
        if self.len == 0 {
            return 0;
        }
        let (own, round) = match self.line_of(place) {
            Ok(own) => (own, self.lines[own].find(place.id).unwrap_or_else(|round| round)),
            Err((own, _)) => (own, 0),
        };
        let ahead = |(at, line): (usize, &Line)| match line.priority.cmp(&place.priority) {
            std::cmp::Ordering::Greater => line.len(),
            std::cmp::Ordering::Equal => line.len().min(round + usize::from(at < own)),
            std::cmp::Ordering::Less => 0,
        };
        self.lines.iter().enumerate().map(ahead).sum()
    }

    pub fn contains(&self, place: Place) -> bool {
        self.line_of(place).is_ok_and(|at| self.lines[at].find(place.id).is_ok())
    }

    /// Whether the call is in the queue already, or there is room for it. One caller's flood must
    /// not keep out the calls that would go before most of it.
    pub fn can_join(&self, place: Place) -> bool {
        self.len < MAX_WAITING
            || self.contains(place)
            || (self.len < 2 * MAX_WAITING && self.ahead_of(place) < MAX_WAITING / 2)
    }

    /// Does nothing if the call is in the queue already.
    pub fn join(&mut self, place: Place) {
        self.stand(place, false);
    }

    /// Joins it, or stays in it. Returns the new head, if the call was the head and `has_passed`.
    pub fn stand(&mut self, place: Place, has_passed: bool) -> Option<CallId> {
        let was_head = has_passed && self.head() == Some(place.id);
        let at = self.line_of(place).unwrap_or_else(|(at, caller)| {
            self.lines
                .insert(at, Line { priority: place.priority, caller, calls: VecDeque::new() });
            at
        });
        let (line, entry) = (&mut self.lines[at], Entry { id: place.id, has_passed });
        match line.find(place.id) {
            Ok(round) => line.calls[round] = entry,
            Err(round) => {
                line.calls.insert(round, entry);
                self.len += 1;
            }
        }
        was_head.then(|| self.head())?
    }

    /// A call that `is_served` has used its caller's turn; one that gives up has not. Returns the
    /// head, if it is a new one or has moved up.
    pub fn leave(&mut self, place: Place, is_served: bool) -> Option<CallId> {
        debug_assert!(self.contains(place), "{place:?} left a queue that it was not in");
        let (head, at) = (self.head(), self.line_of(place).ok()?);
        let round = self.lines[at].find(place.id).ok()?;
        let entry = self.lines[at].calls.remove(round)?;
        self.len -= 1;
        if self.lines[at].calls.is_empty() {
            self.lines.remove(at);
        } else if is_served {
            let end = self.lines.partition_point(|line| line.priority >= place.priority);
            self.lines[at..end].rotate_left(1);
        }
        self.head().filter(|&next| entry.has_passed || Some(next) != head)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jitter::Jitter;

    fn place(id: u64, priority: Priority, caller: u64) -> Place {
        Place { id: CallId(id), priority, caller: Label(caller + 2) }
    }

    #[test]
    fn a_caller_keeps_its_turn_until_it_is_served() {
        let mut queue = WaitQueue::default();
        let calls = [(1, 0), (2, 0), (3, 0), (4, 1), (5, 1)];
        let calls = calls.map(|(id, caller)| place(id, Priority::Normal, caller));
        calls.into_iter().for_each(|call| queue.join(call));
        assert_eq!(queue.iter().map(|id| id.0).collect::<Vec<_>>(), [1, 4, 2, 5, 3]);
        assert_eq!(queue.leave(calls[0], false), Some(CallId(2)));
        assert_eq!(queue.leave(calls[1], true), Some(CallId(4)));
    }

    #[test]
    fn a_call_is_told_its_true_position_whoever_comes_and_goes() {
        let mut dice = Jitter::new(1);
        let mut draw = |below| dice.up_to(std::time::Duration::from_secs(1)).subsec_nanos() % below;
        let (mut queue, mut inside) = (WaitQueue::default(), Vec::new());
        for id in 0..3000 {
            if draw(5) < 3 || inside.is_empty() {
                let call = place(id, Priority::ALL[draw(3) as usize], draw(40).into());
                let told = queue.ahead_of(call);
                queue.join(call);
                assert_eq!(queue.iter().position(|it| it == call.id), Some(told));
                inside.push(call);
            } else {
                let call = inside.swap_remove(draw(inside.len() as u32) as usize);
                assert_eq!(queue.iter().position(|it| it == call.id), Some(queue.ahead_of(call)));
                queue.leave(call, draw(2) == 0);
            }
            assert_eq!(queue.len(), inside.len());
            assert!(queue.lines.len() <= MAX_LINES + Priority::ALL.len());
        }
    }
}
