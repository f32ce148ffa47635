//! The timetable of a guard that accepts no more connections.

use std::time::Duration;

use herdguard_config::Config;
use herdguard_proxy::Stage;
use tokio::time::Instant;

/// Unless `drain` is set. No caller waits for a guard that has been replaced, so it can take its time.
const AFTER_REPLACEMENT: Duration = Duration::from_secs(600);

/// Under socket activation new connections wait for the exit, so idle ones are not given long.
const REDIRECT_BEFORE_RESTART: Duration = Duration::from_secs(1);

pub struct Drain {
    pub length: Duration,
    close_idle_at: Instant,
    cut_at: Instant,
    /// Whether it has been told to stop. If so, the next order cuts the calls short.
    pub is_ordered: bool,
}

impl Drain {
    /// With `is_activated`, callers that reconnect are queued for the next process.
    pub fn after_stop(config: &Config, is_activated: bool) -> Self {
        let redirect = if is_activated { REDIRECT_BEFORE_RESTART } else { Duration::ZERO };
        Self::new(config.drain, redirect, true)
    }

    pub fn after_replacement(config: &Config) -> Self {
        let length = if config.drain_is_written { config.drain } else { AFTER_REPLACEMENT };
        Self::new(length, length, false)
    }

    /// A call that comes on an idle connection at the last moment still has half of `length`.
    fn new(length: Duration, redirect: Duration, is_ordered: bool) -> Self {
        let now = Instant::now();
        let close_idle_at = now + redirect.min(length / 2);
        Self { length, close_idle_at, cut_at: now + length, is_ordered }
    }

    /// For an order to stop that comes after a replacement. It can only bring the end nearer.
    pub fn hurry(&mut self, config: &Config) {
        let stop = Self::after_stop(config, true);
        self.close_idle_at = self.close_idle_at.min(stop.close_idle_at);
        self.cut_at = self.cut_at.min(stop.cut_at);
        self.is_ordered = true;
    }

    pub fn stage(&self) -> Stage {
        if Instant::now() < self.close_idle_at { Stage::Redirecting } else { Stage::Closing }
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.cut_at
    }
}

#[cfg(test)]
mod tests {
    use herdguard_config::{self as config, Overrides};
    use tokio::time::advance;

    use super::*;

    fn config(top: &str) -> Config {
        let text = format!("upstreams: {{a: https://a.example}}\n{top}");
        config::parse("test.yaml", &text, &Overrides::default(), &|_| None).unwrap().config
    }

    /// The seconds until idle connections are closed, and until calls are cut.
    fn left(drain: &Drain) -> [u64; 2] {
        [drain.close_idle_at, drain.cut_at].map(|at| (at - Instant::now()).as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_replaced_guard_has_ten_minutes_unless_drain_is_set() {
        assert_eq!(left(&Drain::after_replacement(&config(""))), [300, 600]);
        assert_eq!(left(&Drain::after_replacement(&config("drain: 30s"))), [15, 30]);
        assert_eq!(left(&Drain::after_stop(&config(""), false)), [0, 30]);
        assert_eq!(left(&Drain::after_stop(&config(""), true)), [1, 30]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stop_after_a_replacement_never_makes_the_drain_longer() {
        for (waited, expected) in [(10, [1, 30]), (590, [0, 10])] {
            let mut drain = Drain::after_replacement(&config(""));
            advance(Duration::from_secs(waited)).await;
            drain.hurry(&config(""));
            assert_eq!(left(&drain), expected);
        }
    }
}
