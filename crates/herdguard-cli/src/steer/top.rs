//! `herdguard top`: who is calling, failing and spending.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use herdguard_config::units::format_duration;
use herdguard_server::wire::{Top, TopRow};

use super::Reach;
use crate::output::{self, Exit, money, with_commas};
use crate::table::columns;

#[derive(clap::Args)]
pub struct Args {
    /// Count only the calls to this upstream
    upstream: Option<String>,
    /// What to rank by
    #[arg(long, default_value = "calls", value_parser = ["calls", "failures", "refusals", "spend"])]
    by: String,
    /// How many callers, tenants and jobs to show, of each
    #[arg(long, value_name = "ROWS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    limit: u8,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reach: Reach,
}

pub fn run(args: Args) -> ExitCode {
    args.reach.run(|client| {
        let (top, json) = client.top(args.upstream.as_deref(), &args.by, args.limit)?;
        Ok(output::result(Exit::Clean, |out| match args.json {
            true => out.write_all(&json),
            false => write(out, &top),
        }))
    })
}

fn write(out: &mut dyn Write, top: &Top) -> io::Result<()> {
    let [calls, spend] = [top.window_seconds, top.spend_window_seconds]
        .map(|seconds| format_duration(Duration::from_secs(seconds)));
    let place = top.upstream.as_deref().unwrap_or("any upstream");
    if top.callers.is_empty() {
        return writeln!(out, "this instance has had no call to {place} in the last {calls}");
    }
    for (heading, rows) in [("CALLER", &top.callers), ("TENANT", &top.tenants), ("JOB", &top.jobs)]
    {
        if !rows.is_empty() {
            let head = [heading, "CALLS", "FAILURES", "REFUSALS", "SPEND"];
            columns(out, &head, rows.iter().map(cells).collect())?;
            writeln!(out)?;
        }
    }
    let place = top.upstream.as_deref().unwrap_or("all upstreams");
    writeln!(
        out,
        "{place}, on this instance: calls in the last {calls}, spend in the last {spend}"
    )?;
    if top.approximate {
        writeln!(out, "there were too many names to count them all, so a figure may be short")?;
    }
    Ok(())
}

fn cells(row: &TopRow) -> Vec<String> {
    let peer = row.peer.map(|peer| peer.to_string()).unwrap_or_default();
    let name = match (&row.name, &row.user_agent) {
        (Some(name), _) => name.clone(),
        (None, Some(agent)) => format!("{peer} ({agent})"),
        (None, None) => peer,
    };
    let amounts = row.spend.iter().map(|(currency, amount)| money(amount, Some(currency)));
    let spend = amounts.reduce(|sum, more| format!("{sum} + {more}")).unwrap_or("-".to_owned());
    let counts = [row.calls, row.failures, row.refusals].map(with_commas);
    [name].into_iter().chain(counts).chain([spend]).collect()
}
