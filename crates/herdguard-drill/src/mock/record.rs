//! The mock's record of its calls.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::trace::{Call, Ending};

/// Calls past this are answered but not recorded. The runner moves on well before it.
pub const MAX_CALLS: usize = 300_000;
const MAX_STALLS: usize = 100_000;

/// All mocks share a clock, so that a trace can hold calls from more than one.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

const TICK: Duration = Duration::from_millis(4);

/// The timer itself is up to this late.
const TIMER_SLACK: f64 = 0.003;

#[derive(Default)]
pub struct Record {
    pub calls: Vec<Call>,
    pub stalls: Vec<(f64, f64)>,
    /// Tells a call that outlives its record from those of the next.
    generation: u64,
}

pub struct Recorder {
    pub record: Mutex<Record>,
}

/// A call in progress. If it is dropped with no other ending, the caller has hung up.
pub struct Pending {
    recorder: Arc<Recorder>,
    generation: u64,
    index: usize,
    ending: Ending,
}

impl Recorder {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { record: Mutex::default() })
    }

    pub fn now(&self) -> f64 {
        EPOCH.elapsed().as_secs_f64()
    }

    pub fn clear(&self) {
        let mut record = self.record.lock();
        *record = Record { generation: record.generation + 1, ..Record::default() };
    }

    pub fn begin(self: &Arc<Self>, call: Call) -> Pending {
        let mut record = self.record.lock();
        let (generation, index) = (record.generation, record.calls.len());
        if index < MAX_CALLS {
            record.calls.push(call);
        }
        Pending { recorder: Arc::clone(self), generation, index, ending: Ending::HungUp }
    }

    /// Notes when this thread runs late, which it does when the program and the mock would too.
    pub async fn watch_for_stalls(self: Arc<Self>) {
        loop {
            let due = self.now() + TICK.as_secs_f64() + TIMER_SLACK;
            tokio::time::sleep(TICK).await;
            let now = self.now();
            let stalls = &mut self.record.lock().stalls;
            if now > due && stalls.len() < MAX_STALLS {
                stalls.push((due, now));
            }
        }
    }
}

impl Pending {
    pub fn end(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let now = self.recorder.now();
        let mut record = self.recorder.record.lock();
        if record.generation == self.generation
            && let Some(call) = record.calls.get_mut(self.index)
        {
            call.end = Some((now, self.ending));
        }
    }
}
