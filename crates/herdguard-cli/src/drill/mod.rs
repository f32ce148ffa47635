//! `herdguard drill`.

pub mod guard;
pub mod interrupt;
mod report;

use std::any::Any;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use guard::Guard;
use herdguard_config::units::parse_duration;
use herdguard_drill::judge::judge;
use herdguard_drill::{Drill, DrillError, Fault, Plan, Progress, Staging};
use report::{Report, Round};
use serde_json::json;

use crate::output::{self, Exit};

const MAX_DURATION: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Args {
    /// hang, reset, refuse, slow-body, cold-restart, or a status such as 503 or 429 (which has
    /// Retry-After); may be repeated [default: each in turn]
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    faults: Vec<Fault>,
    /// How long a fault lasts; up to three times this while a verdict hangs on it
    #[arg(long, value_name = "D", default_value = "15s", value_parser = above_zero)]
    duration: Duration,
    /// How long the API is healthy first; 0 starts the program under the fault
    #[arg(long, value_name = "D", default_value = "2s", value_parser = span)]
    after: Duration,
    /// Run this many copies of the program at once
    #[arg(long, value_name = "N", requires = "command", conflicts_with = "port")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    copies: Option<u8>,
    /// Play each fault again behind a guard, and compare the load on the API
    #[arg(long)]
    guarded: bool,
    /// Take the healthy answers from this staging API
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// The mock's port on 127.0.0.1 [default: any]
    #[arg(long)]
    port: Option<u16>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// The program, which finds the API at $HERDGUARD_DRILL_URL [default: wait for traffic]
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn span(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(span) if span > MAX_DURATION => Err("it is above the maximum of 1h".to_owned()),
        Ok(span) => Ok(span),
        Err(invalid) => {
            let help = invalid.tailored.or(invalid.help).map(|help| format!("; {help}"));
            Err(format!("it {}{}", invalid.problem, help.unwrap_or_default()))
        }
    }
}

fn above_zero(text: &str) -> Result<Duration, String> {
    Some(span(text)?).filter(|span| !span.is_zero()).ok_or("it must be above zero".to_owned())
}

pub fn run(args: Args) -> ExitCode {
    let (json, mut rounds) = (args.json, Vec::new());
    let error = play(args, &mut rounds).err();
    error.iter().for_each(|error| output::note(&format!("error: {error}")));
    let report = Report::new(rounds, error);
    let exit = report.exit();
    if exit == Exit::CouldNotRun && report.error.is_none() {
        output::note("error: there was too little evidence to judge any rule");
    }
    if json { output::json(exit, &report) } else { output::result(exit, |out| report.write(out)) }
        .into()
}

fn play(args: Args, rounds: &mut Vec<Round>) -> Result<(), String> {
    let staging = args.upstream.as_deref().map(Staging::new).transpose();
    let plan = Plan {
        staging: staging.map_err(|problem| format!("--upstream {problem}"))?.map(Arc::new),
        command: args.command,
        copies: args.copies.map_or(1, usize::from),
        after: args.after,
        duration: args.duration,
        port: args.port,
    };
    let faults = if args.faults.is_empty() { Fault::ALL.to_vec() } else { args.faults };
    let interrupted = interrupt::flag().map_err(|error| error.to_string())?;
    let all = || {
        let mut drill = Drill::new(plan, &interrupted, &tell)?;
        for &fault in &faults {
            let trace = drill.round(fault)?;
            rounds.push(Round { judgement: judge(&trace), guarded: None });
            if let (true, Some(round)) = (args.guarded, rounds.last_mut()) {
                output::note("drill: the same again, behind a guard");
                let after = judge(&drill.guarded_round(&trace, &front)?).traffic;
                // The guard hides the program's requests from the mock.
                round.guarded = Some(after.for_requests(round.judgement.traffic.requests));
            }
        }
        Ok(())
    };
    all().map_err(|error: DrillError| error.to_string())
}

fn front(port: u16, api: SocketAddr) -> Result<Box<dyn Any>, String> {
    let upstream = json!({"url": format!("http://{api}"), "listen": format!("127.0.0.1:{port}")});
    Ok(Box::new(Guard::start(&json!({"api": upstream}), 0)?))
}

fn tell(progress: Progress) {
    output::note(&match progress {
        Progress::WaitingAt(address) => format!("drill: waiting for calls on http://{address}"),
        Progress::FaultOn(fault) => format!("drill: fault {fault} is on"),
        Progress::Stretching => "drill: keeping it on, to see if the program gives up".to_owned(),
    });
}
