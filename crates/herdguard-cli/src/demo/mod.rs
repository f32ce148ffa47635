//! `herdguard demo`.

mod meter;
mod story;

use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use herdguard_config::DEFAULT_ADMIN;
use herdguard_drill::incident::{Incident, Twins};
use meter::Metered;
use serde_json::json;
use story::{Played, Report};

use crate::drill::guard::Guard;
use crate::drill::{interrupt, span};
use crate::output::{self, Exit};

const LENGTHS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(10)..=Duration::from_secs(600);

/// It does not scale with `--duration`, as the prompt would outgrow a model's context window.
const AGENT_LENGTH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// How long the first two incidents take together, from 10s to 10m; the third takes 5s
    #[arg(long, value_name = "D", default_value = "60s", value_parser = length)]
    duration: Duration,
    /// Keep the dashboard up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// The dashboard's port on 127.0.0.1; any other is taken if it is 0 or in use
    #[arg(long, default_value_t = DEFAULT_ADMIN.port())]
    port: u16,
    /// Print the totals as JSON
    #[arg(long)]
    json: bool,
}

fn length(text: &str) -> Result<Duration, String> {
    Some(span(text)?)
        .filter(|span| LENGTHS.contains(span))
        .ok_or("it must be from 10s to 10m".into())
}

pub fn run(args: Args) -> ExitCode {
    play(&args).unwrap_or_else(output::could_not_run).into()
}

fn play(args: &Args) -> Result<Exit, String> {
    let cannot_start = |error| format!("cannot start the demo: {error}");
    let interrupted = interrupt::flag().map_err(cannot_start)?;
    let storm = Twins::new(Incident::RetryStorm).map_err(cannot_start)?;
    let runaway = Twins::new(Incident::RunawayLoop).map_err(cannot_start)?;
    let agent = Twins::new(Incident::StuckAgent).map_err(cannot_start)?;
    let url = |twins: &Twins| format!("http://{}", twins.guarded_api());
    let upstreams = json!({
        "courier": url(&storm),
        "tracking": url(&runaway),
        "llm": {"url": url(&agent), "spend": "50 USD/day"},
    });
    let guard = Guard::start(&upstreams, args.port)?;
    let dashboard = format!("http://{}/", guard.running.admin);
    output::note(&format!("Dashboard: {dashboard}"));

    let mut incidents = Vec::new();
    for (incident, twins, name, length) in [
        (Incident::RetryStorm, storm, "courier", args.duration * 2 / 3),
        (Incident::RunawayLoop, runaway, "tracking", args.duration / 3),
        (Incident::StuckAgent, agent, "llm", AGENT_LENGTH),
    ] {
        story::introduce(incident);
        let base = format!("http://{}/{name}", guard.running.calls);
        let narrate = |scene| story::narrate(incident, scene);
        let [unguarded, guarded] =
            twins.play(base, length, &interrupted, &narrate).ok_or("interrupted")?;
        let duration_ms = length.as_millis() as u64;
        let guard = guarded.billed.is_some().then(|| Metered::read(&guard.running, name));
        incidents.push(Played { incident, duration_ms, unguarded, guarded, guard });
    }
    output::note("");
    let report = Report { incidents };
    let exit = if args.json {
        output::json(Exit::Clean, &report)
    } else {
        output::result(Exit::Clean, |out| report.write(out))
    };
    if args.keep {
        output::note(&format!("\nThe dashboard stays at {dashboard} until Ctrl-C."));
        while !interrupted.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    Ok(exit)
}
