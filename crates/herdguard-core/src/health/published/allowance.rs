//! The limits that some calls of one account count against together, and the calls that wait for them.

use std::collections::VecDeque;
use std::time::Duration;

use super::window::{Contradiction, Pending, REORDERING, Room, Totals, Window};
use crate::call::{CallId, Counted, Lesson, Measure, Reading, Reason, WaitQueue};
use crate::health::turn::{Applicant, Turn};
use crate::time::Time;

const MAX_WINDOWS: usize = 8;
const MAX_PENDING: usize = 2048;

/// Headers that have contradicted themselves are not followed for this long.
const DISTRUST: Duration = Duration::from_secs(60);

/// While nothing is sent, no response can put a wrong reading right. So after this long one call goes.
const RETEST: Duration = Duration::from_secs(90);

#[derive(Debug, Default)]
pub(super) struct Allowance {
    pub queue: WaitQueue,
    pub read_at: Time,
    /// Since when it has been holding calls up, when it last did, and for which of its limits.
    pub holding: Option<(Time, Time, Measure)>,
    windows: Vec<Window>,
    pending: VecDeque<Pending>,
    totals: Totals,
    /// Two recent times, each with the attempts before it.
    crowd_marks: [(Time, u64); 2],
    distrusted_until: Time,
}

fn measure(counts: Counted) -> Measure {
    if counts == Counted::Requests { Measure::Rate } else { Measure::Tokens }
}

impl Allowance {
    pub fn check(&self, call: &Applicant, guards: u32, now: Time) -> Turn {
        let asked = (call.tokens, self.queue.ahead_of(call.place));
        let room = |it: &Window| (it.room(asked, &self.pending, guards.into(), now), it.counts);
        let tightest = self.windows.iter().map(room).max_by_key(|&(room, _)| room);
        let Some((room, counts)) = tightest.filter(|_| now >= self.distrusted_until) else {
            return Turn::Now;
        };
        let reason = Reason::Learned(Lesson::Headers, measure(counts));
        let is_late = now >= call.waits_until || !self.queue.can_join(call.place);
        match room {
            Room::Now => Turn::Now,
            Room::InDoubt(_) if is_late => Turn::Now,
            Room::InDoubt(until) => Turn::Later { reason, until: until.min(call.waits_until) },
            Room::At(at) if is_late || at > call.waits_until => {
                let last_sent = self.pending.back().map_or(self.read_at, |it| it.sent);
                let is_due = now >= last_sent.max(self.read_at) + RETEST;
                if is_due { Turn::Now } else { Turn::Never { reason, retry_at: at } }
            }
            Room::At(until) => Turn::Later { reason, until },
        }
    }

    /// The tightest limit on this measure, in units a second.
    pub fn rate(&self, wanted: Measure, now: Time) -> Option<f64> {
        let windows = self.windows.iter().filter(|window| measure(window.counts) == wanted);
        windows.map(|window| window.rate(now)).reduce(f64::min)
    }

    pub fn on_send(&mut self, call: CallId, tokens: u64, now: Time) {
        if now > self.crowd_marks[0].0 + REORDERING {
            let mark = (now, self.totals.attempts);
            let is_apart = now > self.crowd_marks[0].0 + REORDERING * 2;
            self.crowd_marks = [mark, if is_apart { mark } else { self.crowd_marks[0] }];
        }
        self.totals.attempts += 1;
        self.totals.crowd = self.totals.attempts - self.crowd_marks[1].1;
        self.totals.tokens = self.totals.tokens.saturating_add(tokens.max(1));
        if self.pending.len() >= MAX_PENDING {
            self.pending.pop_front();
        }
        self.pending.push_back(Pending { call, sent: now, tokens, totals: self.totals });
    }

    /// Gives the totals at the attempt's sending.
    pub fn on_end(&mut self, call: CallId, is_rejected: bool) -> Option<Totals> {
        let attempt = self.pending.remove(self.pending.iter().position(|it| it.call == call)?)?;
        if is_rejected {
            self.windows.iter_mut().for_each(|window| window.on_rejection(attempt));
        }
        Some(attempt.totals)
    }

    pub fn read(
        &mut self,
        readings: &[Reading],
        attempt: (Time, Option<Totals>, bool),
        now: Time,
    ) -> Result<(), Contradiction> {
        self.read_at = now;
        self.windows.retain(|window| readings.iter().any(|reading| reading.id == window.id));
        for reading in readings.iter().take(MAX_WINDOWS) {
            let found = self.windows.iter().position(|window| window.id == reading.id);
            let index = found.unwrap_or_else(|| {
                self.windows.push(Window::new(reading));
                self.windows.len() - 1
            });
            self.windows[index].read(reading, attempt, now)?;
        }
        // Those that left well before a reading are counted in it.
        let as_of = self.windows.iter().map(|window| window.as_of).min().unwrap_or(Time::ZERO);
        while self.pending.pop_front_if(|it| it.sent + REORDERING < as_of).is_some() {}
        Ok(())
    }

    pub fn distrust(&mut self, now: Time) {
        self.windows.clear();
        self.distrusted_until = now + DISTRUST;
    }
}
