//! Calls to write logs of.

#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// Milliseconds from midnight.
    pub at: u64,
    pub order: u64,
    pub status: u16,
}

pub const NINE: u64 = 9 * 3_600_000;
pub const STUCK: u64 = 5512;

/// The calls that `stuck_orders` has in its loops.
pub const LOOPED: u64 = 600;

impl Call {
    pub fn clock(&self) -> String {
        let at = self.at;
        let (hour, minute, second) = (at / 3_600_000 % 24, at / 60_000 % 60, at / 1000 % 60);
        format!("{hour:02}:{minute:02}:{second:02}.{:03}", at % 1000)
    }

    pub fn plain(&self) -> String {
        format!("2026-04-11 {} GET /track/{} {}", self.clock(), self.order, self.status)
    }
}

/// A number from 0 to 1 that depends only on `seed`.
pub fn chance(seed: u64) -> f64 {
    let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(mix(seed + 1))) >> 11) as f64 / (1u64 << 53) as f64
}

/// Poisson arrivals, each for a new order, between two seconds after nine.
pub fn healthy(rate: f64, from: u64, to: u64) -> Vec<Call> {
    let mut at = (NINE + from * 1000) as f64;
    let call = |order| {
        at -= (1.0 - chance(order)).ln() * 1000.0 / rate;
        Call { at: at as u64, order, status: 200 }
    };
    (100_000 * (from + 1)..).map(call).take_while(|call| call.at < NINE + to * 1000).collect()
}

/// One order, called every so many milliseconds.
pub fn repeated(order: u64, status: u16, every: usize, from: u64, to: u64) -> Vec<Call> {
    let times = (NINE + from * 1000..NINE + to * 1000).step_by(every);
    times.map(|at| Call { at: at + order % 7, order, status }).collect()
}

/// Three orders fail at 10/s each from 09:00:30 to 09:00:50, amid healthy calls.
pub fn stuck_orders() -> Vec<Call> {
    let loops = (STUCK..STUCK + 3).flat_map(|order| repeated(order, 503, 100, 30, 50));
    loops.chain(healthy(2.0, 0, 60)).collect()
}

/// The retries of 60 orders that fail together every 2 s, each with its attempt's number.
pub fn waves(count: u64) -> Vec<(Call, u64)> {
    let retry = |(wave, nth): (u64, u64)| {
        let (order, at) = (wave / 3 * 100 + nth + 1000, NINE + wave * 2000 + nth * 3);
        (Call { at, order, status: 503 }, wave % 3 + 1)
    };
    (0..count).flat_map(|wave| (0..60).map(move |nth| (wave, nth))).map(retry).collect()
}

pub fn log(calls: &[Call], line: impl Fn(&Call) -> String) -> String {
    let mut calls = calls.to_vec();
    calls.sort_by_key(|call| call.at);
    calls.iter().map(|call| line(call) + "\n").collect()
}
