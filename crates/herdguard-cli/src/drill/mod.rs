//! `herdguard drill`.

pub mod guard;
pub mod interrupt;
mod report;

use std::any::Any;
use std::cell::RefCell;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use guard::Guard;
use herdguard_config::units::parse_duration;
use herdguard_drill::judge::{Rule, judge};
use herdguard_drill::{Drill, DrillError, Fault, Plan, Progress, Staging, Successes};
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
    /// Answer healthy calls with this file: a body, an event stream, or a response saved by
    /// `curl -i`; may be repeated, as in 'POST /v1/orders=order.json'
    #[arg(long = "body", value_name = "[PATH=]FILE")]
    bodies: Vec<String>,
    /// Also give the program the mock's URL in this variable, such as OPENAI_BASE_URL; may be
    /// repeated
    #[arg(long = "url-env", value_name = "NAME", requires = "command", value_parser = variable)]
    url_variables: Vec<String>,
    /// Judge and show this rule, but do not fail on it; may be repeated
    #[arg(long = "waive", value_name = "RULE", value_delimiter = ',', value_parser = rule())]
    waived: Vec<Rule>,
    /// Fail if there is too little evidence to judge this rule; may be repeated
    #[arg(long = "require", value_name = "RULE", value_delimiter = ',', value_parser = rule())]
    required: Vec<Rule>,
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

fn variable(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.contains(['=', '$', ' ']) {
        return Err("write only the variable's name, such as OPENAI_BASE_URL");
    }
    Ok(name.to_owned())
}

/// With the names listed, clap shows them in the help and suggests one for a misspelling.
fn rule() -> impl TypedValueParser<Value = Rule> {
    PossibleValuesParser::new(Rule::ALL.map(Rule::name)).try_map(|name| name.parse::<Rule>())
}

pub fn run(args: Args) -> ExitCode {
    herdguard_os::allow_usual_open_files();
    let (json, mut rounds) = (args.json, Vec::new());
    let (waived, warnings) = (args.waived.clone(), RefCell::default());
    let required = args.required.clone();
    let error = play(args, &mut rounds, &|progress| tell(progress, &warnings)).err();
    error.iter().for_each(|error| output::note(&format!("error: {error}")));
    let mut report = Report::new(rounds, &waived, warnings.into_inner(), error);
    if let Some(rule) = report.unjudged_among(&required) {
        let error = format!("there was too little evidence to judge {}", rule.name());
        output::note(&format!("error: {error}"));
        report.error = Some(error);
    }
    let exit = report.exit();
    if exit == Exit::CouldNotRun && report.error.is_none() {
        output::note("error: there was too little evidence to judge any rule");
    }
    if json { output::json(exit, &report) } else { output::result(exit, |out| report.write(out)) }
        .into()
}

fn play(args: Args, rounds: &mut Vec<Round>, tell: &dyn Fn(Progress)) -> Result<(), String> {
    let staging = args.upstream.as_deref().map(Staging::new).transpose();
    let successes = Successes::load(&args.bodies).map_err(|error| format!("--body {error}"))?;
    let plan = Plan {
        staging: staging.map_err(|problem| format!("--upstream {problem}"))?.map(Arc::new),
        successes: Arc::new(successes),
        command: args.command,
        url_variables: args.url_variables,
        copies: args.copies.map_or(1, usize::from),
        after: args.after,
        duration: args.duration,
        port: args.port,
    };
    let faults = if args.faults.is_empty() { Fault::ALL.to_vec() } else { args.faults };
    let interrupted = interrupt::flag().map_err(|error| error.to_string())?;
    let all = || {
        let mut drill = Drill::new(plan, &interrupted, tell)?;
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

/// Warnings are kept for the report, as the program's own output would bury them on stderr.
fn tell(progress: Progress, warnings: &RefCell<Vec<String>>) {
    let note = |text: &str| output::note(&format!("drill: {text}"));
    let warn = |text: &str| {
        note(text);
        warnings.borrow_mut().push(text.to_owned());
    };
    match progress {
        Progress::WaitingAt(address) => note(&format!("waiting for calls on http://{address}")),
        Progress::FaultOn(fault) => note(&format!("fault {fault} is on")),
        Progress::Stretching => note("keeping it on, to see if the program gives up"),
        Progress::FailedInHealth => warn(
            "the program failed while the API was healthy, so the verdicts may be wrong; if it \
             could not read the answer, give it a real one with --body",
        ),
        Progress::Unmatched(request) => {
            warn(&format!(
                "no --body matches {request}, so its healthy answer is the built-in one"
            ));
        }
    }
}
