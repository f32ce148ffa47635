//! The peaks of one API's traffic, in constant space.

pub(super) const MINUTE: u64 = 60;
pub(super) const HOUR: u64 = 60 * MINUTE;
pub(super) const DAY: u64 = 24 * HOUR;

/// The rates that can be suggested, in calls a minute. Each is at most twice the one before.
pub(super) const RATES: [u64; 48] = {
    let mut rates = [1; 48];
    let (first, steps) = ([1, 2, 3, 4, 6, 8], [10, 15, 20, 30, 40, 60, 80]);
    let mut at = 0;
    while at < rates.len() {
        rates[at] = match at.checked_sub(first.len()) {
            None => first[at],
            Some(later) => steps[later % steps.len()] * 10u64.pow((later / steps.len()) as u32),
        };
        at += 1;
    }
    rates
};

#[derive(Debug, Clone)]
pub struct Traffic {
    /// The seconds of the first call and of the last.
    span: Option<(u64, u64)>,
    pub(super) busy_hours: u64,
    pub(super) minute: Peak<MINUTE, 6>,
    pub(super) calls: Peaks,
    pub(super) cost: Peaks,
    /// For each of [`RATES`], how far calls are ahead of it, and the furthest that they have been.
    backlogs: [(f32, f32); RATES.len()],
}

#[derive(Debug, Clone, Default)]
pub(super) struct Peaks {
    pub total: u64,
    pub hour: Peak<HOUR, 12>,
    pub day: Peak<DAY, 24>,
}

/// The largest sum within `SPAN` seconds, for a span that slides in so many `STEPS`.
#[derive(Debug, Clone)]
pub(super) struct Peak<const SPAN: u64, const STEPS: usize> {
    pub most: u64,
    newest: u64,
    sums: [u64; STEPS],
}

impl<const SPAN: u64, const STEPS: usize> Default for Peak<SPAN, STEPS> {
    fn default() -> Self {
        Self { most: 0, newest: 0, sums: [0; STEPS] }
    }
}

impl<const SPAN: u64, const STEPS: usize> Peak<SPAN, STEPS> {
    fn add(&mut self, second: u64, amount: u64) {
        let step = second / (SPAN / STEPS as u64);
        for passed in (self.newest + 1..=step).take(STEPS) {
            self.sums[passed as usize % STEPS] = 0;
        }
        self.newest = step;
        let sum = &mut self.sums[step as usize % STEPS];
        *sum = sum.saturating_add(amount);
        self.most = self.most.max(self.sums.iter().copied().fold(0, u64::saturating_add));
    }
}

impl Peaks {
    fn add(&mut self, second: u64, amount: u64) {
        if amount > 0 {
            self.total = self.total.saturating_add(amount);
            self.hour.add(second, amount);
            self.day.add(second, amount);
        }
    }
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            span: None,
            busy_hours: 0,
            minute: Peak::default(),
            calls: Peaks::default(),
            cost: Peaks::default(),
            backlogs: [(0.0, 0.0); RATES.len()],
        }
    }
}

impl Traffic {
    /// `second` counts from 1970, and `cost` is in billionths. Time that runs backwards stands still.
    pub fn add(&mut self, second: u64, calls: u64, cost: u64) {
        let (first, last) = self.span.unwrap_or((second, second));
        let second = second.max(last);
        self.busy_hours += u64::from(self.span.is_none() || second / HOUR > last / HOUR);
        self.span = Some((first, second));
        self.minute.add(second, calls);
        self.calls.add(second, calls);
        self.cost.add(second, cost);
        let minutes = (second - last) as f32 / MINUTE as f32;
        for ((ahead, furthest), rate) in self.backlogs.iter_mut().zip(RATES) {
            *ahead = (*ahead - rate as f32 * minutes).max(0.0) + calls as f32;
            *furthest = furthest.max(*ahead);
        }
    }

    pub(super) fn seconds(&self) -> u64 {
        self.span.map_or(0, |(first, last)| last - first + 1)
    }

    /// For the rate at this place in [`RATES`].
    pub(super) fn largest_burst(&self, place: usize) -> u64 {
        self.backlogs[place].1.ceil() as u64
    }
}
