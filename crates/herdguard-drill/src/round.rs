//! Putting a program through one fault: health, then the fault, then recovery.
//!
//! Every round starts the program afresh, so that a breaker or a backlog from one fault does not
//! colour the next. A program that ends by itself is started again with the fault already on.

use std::any::Any;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::mock::{MAX_CALLS, Mock, Mode};
use crate::plan::{DrillError, Plan, Progress};
use crate::program::{Copies, Process};
use crate::trace::{Call, Trace};
use crate::{Fault, judge};

const GLANCE: f64 = 0.01;

/// Judging copies the record, so it is done less often.
const JUDGE_EVERY: f64 = 0.25;

/// How long a program may take to make its first call.
const START_UP: f64 = 45.0;

/// A fault lasts up to this many times its planned duration, while a verdict hangs on it.
const STRETCH: f64 = 3.0;

/// Delays can be compared between runs, which shows jitter where one run cannot.
const MAX_RUNS: usize = 3;

const MIN_RECOVERY: f64 = 1.0;

/// Starts a guard that listens on a port and sends to an address, until the result is dropped.
pub type Front<'a> = &'a dyn Fn(u16, SocketAddr) -> Result<Box<dyn Any>, String>;

pub struct Drill<'a> {
    plan: Plan,
    interrupted: &'a AtomicBool,
    tell: &'a dyn Fn(Progress),
    copies: Copies,
    /// It keeps its ports from one round to the next.
    mock: Mock,
    /// Where each copy sends its calls.
    targets: Vec<SocketAddr>,
    started: usize,
    exits: BTreeMap<usize, f64>,
    /// The healthy run of a program that ends by itself, which need not be made again.
    rehearsal: Option<Rehearsal>,
    /// How long the program took to make its first call.
    start_up: f64,
    /// How often the last round started the program under its fault.
    runs: usize,
    told_unmatched: bool,
}

#[derive(Clone, Default)]
struct Rehearsal {
    calls: Vec<Call>,
    exits: BTreeMap<usize, f64>,
}

/// What a guarded round copies from the round before it, so that the two can be compared.
#[derive(Clone, Copy)]
struct Script {
    seconds: f64,
    runs: usize,
}

type Result<T, E = DrillError> = std::result::Result<T, E>;

fn start_mock(plan: &Plan, ports: &[u16]) -> Result<Mock> {
    Ok(Mock::start(ports, plan.staging.clone(), plan.successes.clone())?)
}

impl<'a> Drill<'a> {
    /// On Linux, this process adopts the program's orphans, and ends any child that it gains.
    pub fn new(
        plan: Plan,
        interrupted: &'a AtomicBool,
        tell: &'a dyn Fn(Progress),
    ) -> Result<Self> {
        let mock = start_mock(&plan, &vec![plan.port.unwrap_or(0); plan.copies])?;
        Ok(Self {
            targets: mock.addresses.clone(),
            copies: Copies::new(),
            exits: BTreeMap::new(),
            rehearsal: None,
            started: 0,
            start_up: 0.0,
            runs: 0,
            told_unmatched: false,
            plan,
            interrupted,
            tell,
            mock,
        })
    }

    pub fn round(&mut self, fault: Fault) -> Result<Trace> {
        self.play(fault, None)
    }

    /// Plays the round that has just given `before` again, with a guard on the mock's port.
    pub fn guarded_round(&mut self, before: &Trace, front: Front) -> Result<Trace> {
        let script = Script { seconds: before.fault_until - before.fault_from, runs: self.runs };
        let direct = self.targets.clone();
        let ports: Vec<_> = direct.iter().map(SocketAddr::port).collect();
        self.mock = start_mock(&self.plan, &[0])?;
        let (Some(&target), Some(&behind)) = (direct.first(), self.mock.addresses.first()) else {
            return Err(DrillError::NoTraffic);
        };
        let guard = front(target.port(), behind).map_err(DrillError::Guard)?;
        self.targets.fill(target);
        let trace = self.play(before.fault, Some(script));
        drop(guard);
        self.mock = start_mock(&self.plan, &ports)?;
        self.targets = direct;
        trace
    }

    fn play(&mut self, fault: Fault, script: Option<Script>) -> Result<Trace> {
        self.mock.shared.recorder.clear();
        self.exits.clear();
        let trace = self.phases(fault, script);
        self.copies.stop();
        if let (false, Some(request)) = (self.told_unmatched, self.mock.shared.unmatched.get()) {
            (self.tell)(Progress::Unmatched(request.clone()));
            self.told_unmatched = true;
        }
        self.mock.set(Mode::Healthy)?;
        trace
    }

    fn phases(&mut self, fault: Fault, script: Option<Script>) -> Result<Trace> {
        self.health()?;
        let from = self.begin(fault)?;
        let duration = self.plan.duration.as_secs_f64();
        let trace = |drill: &Self, until: f64| drill.trace(fault, from, until);

        if fault.has_halves() {
            let half = from + duration / 2.0;
            self.wait_until(half, |drill| drill.is_over())?;
            if !self.is_over() {
                let cold = Mode::Cold { from: half, until: from + duration };
                self.mock.set(if fault == Fault::Refuse { Mode::Reset } else { cold })?;
            }
        }
        let planned = from + script.map_or(duration, |script| script.seconds.max(duration));
        let mut launched = from - self.start_up;
        loop {
            self.wait_until(planned, |drill| drill.is_over())?;
            let now = self.now();
            let again = match script {
                Some(script) => self.runs < script.runs,
                None => {
                    let fits = now + (now - launched) < planned + self.start_up;
                    let more = self.runs < MAX_RUNS && !fault.has_halves();
                    fits && more && judge::has_retries(&trace(self, now))
                }
            };
            if !(again && self.has_ended()) {
                break;
            }
            launched = now;
            self.launch()?;
            self.runs += 1;
        }

        let open = |drill: &Self| judge::needs_longer_fault(&trace(drill, drill.now()));
        let may_stretch = script.is_none() && fault != Fault::ColdRestart;
        if may_stretch && !self.is_over() && open(self) {
            (self.tell)(Progress::Stretching);
            self.judge_until(from + STRETCH * duration, |drill| drill.is_over() || !open(drill))?;
        }
        let until = self.now();
        self.mock.set(Mode::Healthy)?;
        if script.is_none() {
            self.wait_until(until + MIN_RECOVERY, |drill| drill.has_ended())?;
            self.judge_until(until + duration.max(STRETCH * MIN_RECOVERY), |drill| {
                drill.has_ended() || !judge::needs_longer_recovery(&trace(drill, until))
            })?;
        }
        let trace = trace(self, until);
        if trace.calls.is_empty() && fault != Fault::Refuse && script.is_none() {
            return Err(DrillError::NoTraffic);
        }
        Ok(trace)
    }

    /// Shows what the program does when its calls succeed.
    fn health(&mut self) -> Result<()> {
        if let (true, Some(&address)) = (self.plan.command.is_empty(), self.targets.first()) {
            (self.tell)(Progress::WaitingAt(address));
        }
        if self.plan.after.is_zero() || self.rehearsal.is_some() {
            return Ok(());
        }
        let launched = self.now();
        self.launch()?;
        let first = self.first_call(false)?.ok_or(DrillError::NoTraffic)?;
        self.start_up = (first - launched).max(0.0);
        let until = first + self.plan.after.as_secs_f64();
        self.wait_until(until, |drill| drill.has_ended() || drill.count() > MAX_CALLS / 6)?;
        if self.has_ended() {
            self.keep_rehearsal();
        }
        Ok(())
    }

    fn keep_rehearsal(&mut self) {
        if self.copies.running.iter().any(Process::has_failed) {
            (self.tell)(Progress::FailedInHealth);
        }
        let calls = self.mock.shared.recorder.record.lock().calls.clone();
        self.rehearsal = Some(Rehearsal { calls, exits: std::mem::take(&mut self.exits) });
        self.copies.stop();
        self.mock.shared.recorder.clear();
    }

    /// Turns the fault on, sees that the program meets it, and gives the time when it did.
    fn begin(&mut self, fault: Fault) -> Result<f64> {
        self.mock.set(match fault {
            Fault::Status(status) => Mode::Status(status),
            Fault::Reset => Mode::Reset,
            Fault::Hang => Mode::Hang,
            Fault::SlowBody => Mode::SlowBody,
            Fault::Refuse => Mode::Closed,
            Fault::ColdRestart => Mode::Status(503),
        })?;
        (self.tell)(Progress::FaultOn(fault));
        let (on, fresh) = (self.now(), self.copies.running.is_empty());
        self.runs = 1;
        if fresh {
            self.launch()?;
        }
        if fault == Fault::Refuse {
            if !fresh {
                return Ok(on);
            }
            self.wait_until(on + self.start_up, |drill| drill.has_ended())?;
            return Ok(if self.has_ended() { on } else { self.now() });
        }
        let mut first = self.first_call(true)?;
        if first.is_none() && !fresh {
            // It made its calls at the start, and has been busy or idle since.
            if self.has_ended() {
                self.keep_rehearsal();
            }
            self.launch()?;
            first = self.first_call(true)?;
        }
        Ok(first.unwrap_or(on))
    }

    fn launch(&mut self) -> Result<()> {
        self.copies.stop();
        let Some(program) = self.plan.command.first() else { return Ok(()) };
        for (copy, target) in self.targets.iter().enumerate() {
            self.started += 1;
            if let Some(process) = self.mock.shared.processes.get(copy) {
                process.store(self.started, Ordering::Relaxed);
            }
            let url = format!("http://{target}");
            let Plan { command, url_variables, .. } = &self.plan;
            let process =
                Process::start(self.started, command, url_variables, &url).map_err(|cause| {
                    DrillError::Start { program: program.to_string_lossy().into_owned(), cause }
                })?;
            self.copies.running.push(process);
        }
        Ok(())
    }

    fn first_call(&mut self, faulted: bool) -> Result<Option<f64>> {
        let first = |drill: &Self| {
            let record = drill.mock.shared.recorder.record.lock();
            record.calls.iter().find(|call| call.faulted == faulted).map(|call| call.at)
        };
        let timeout = if self.plan.command.is_empty() {
            f64::INFINITY
        } else {
            START_UP.max(self.plan.duration.as_secs_f64())
        };
        self.wait_until(self.now() + timeout, |drill| drill.has_ended() || first(drill).is_some())?;
        Ok(first(self))
    }

    fn wait_until(&mut self, deadline: f64, done: impl Fn(&Self) -> bool) -> Result<()> {
        loop {
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(DrillError::Interrupted);
            }
            let now = self.now();
            for process in self.copies.running.iter().filter(|process| process.has_exited()) {
                self.exits.entry(process.number).or_insert(now);
            }
            if let Some(problem) = self.mock.shared.staging_problem.lock().take() {
                return Err(DrillError::Staging(problem));
            }
            if now >= deadline || done(self) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_secs_f64(GLANCE));
        }
    }

    fn judge_until(&mut self, deadline: f64, done: impl Fn(&Self) -> bool) -> Result<()> {
        while self.now() < deadline && !done(self) {
            self.wait_until(deadline.min(self.now() + JUDGE_EVERY), |drill| drill.has_ended())?;
        }
        Ok(())
    }

    fn now(&self) -> f64 {
        self.mock.shared.recorder.now()
    }

    fn count(&self) -> usize {
        self.mock.shared.recorder.record.lock().calls.len()
    }

    fn has_ended(&self) -> bool {
        let running = &self.copies.running;
        !running.is_empty() && running.iter().all(|copy| self.exits.contains_key(&copy.number))
    }

    /// A flood ends the fault early, to leave room in the record for the recovery.
    fn is_over(&self) -> bool {
        self.has_ended() || self.count() > MAX_CALLS / 2
    }

    fn trace(&self, fault: Fault, fault_from: f64, fault_until: f64) -> Trace {
        let Rehearsal { mut calls, mut exits } = self.rehearsal.clone().unwrap_or_default();
        exits.extend(&self.exits);
        let record = self.mock.shared.recorder.record.lock();
        calls.extend_from_slice(&record.calls);
        // What follows a full record is unknown, and must not be taken for silence.
        let end = record.calls.get(MAX_CALLS - 1).map_or(self.now(), |last| last.at);
        let (duration, stalls) = (self.plan.duration.as_secs_f64(), record.stalls.clone());
        Trace { fault, duration, fault_from, fault_until, end, calls, exits, stalls }
    }
}
