//! `herdguard simulate contention`.

use herdguard_core::policy::Backoff;
use herdguard_sim::contention::{STRATEGIES, contend, trials};
use serde::Serialize;

use super::{Args, progress};
use crate::output::{self, Exit, with_commas};
use crate::table::columns;

const DEFAULT_CLIENTS: u32 = 100;

#[derive(Serialize)]
struct Report {
    results: [Row; STRATEGIES.len()],
}

#[derive(Serialize)]
struct Row {
    strategy: &'static str,
    calls: u64,
    completion_ms: u64,
}

pub fn run(args: &Args) -> Result<Exit, String> {
    let flags = [
        ("--config", args.config.is_some()),
        ("--policy", !args.policy.is_empty()),
        ("--html", args.html.is_some()),
        ("--svg", args.svg.is_some()),
        ("--print", args.print),
    ];
    if let Some((flag, _)) = flags.iter().find(|(_, given)| *given) {
        return Err(format!(
            "{flag} is not for `contention`, which is a fixed model; \
             it takes --clients, --seed and --json"
        ));
    }
    let clients = args.clients.unwrap_or(DEFAULT_CLIENTS);
    let trials = trials(clients);
    let bar = progress(STRATEGIES.len() as u64 * u64::from(trials));
    let results = STRATEGIES.map(|backoff| {
        let strategy = backoff.map_or("none", Backoff::name);
        bar.set_message(strategy);
        let means = contend(backoff, clients, args.seed, &mut || bar.inc(1));
        Row { strategy, calls: means.calls, completion_ms: means.completion.as_millis() as u64 }
    });
    drop(bar);
    if args.json {
        return Ok(output::json(Exit::Clean, &Report { results }));
    }
    Ok(output::result(Exit::Clean, |out| {
        let (clients, seed) = (with_commas(clients.into()), args.seed);
        writeln!(out, "contention: clients {clients}, mean of {trials} trials, seed {seed}\n")?;
        let rows = results.iter().map(|row| {
            let completion = format!("{} ms", with_commas(row.completion_ms));
            vec![row.strategy.to_owned(), with_commas(row.calls), completion]
        });
        columns(out, &["Strategy", "Calls", "Completion"], rows.collect())
    }))
}
