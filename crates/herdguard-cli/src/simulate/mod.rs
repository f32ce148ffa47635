//! `herdguard simulate`.

mod chart;
mod contention;
mod file;
mod guard;
mod money;
mod page;
mod report;
mod text;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use askama::Template;
use chart::Chart;
use clap::builder::PossibleValuesParser;
use herdguard_sim::Policy;
use herdguard_sim::contention::MAX_CLIENTS;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use page::Page;
use report::Report;

use crate::output::{self, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// retry-storm, runaway-loop, stuck-agent, herd, contention, or a YAML file of your own
    scenario: PathBuf,
    /// Give the guard the settings in this configuration [default: its defaults]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The upstream whose settings to use, if the configuration has several
    #[arg(long, value_name = "NAME", requires = "config")]
    upstream: Option<String>,
    /// Play only these policies [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Policy::ALL.map(Policy::name)))]
    policy: Vec<String>,
    /// The same seed gives the same output
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The number of clients in `contention` [default: 100]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CLIENTS)))]
    clients: Option<u32>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report, with charts, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write the charts alone, as an image
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print the scenario's YAML, as a start for your own, and play nothing
    #[arg(long, conflicts_with_all = ["config", "policy", "seed", "clients", "json", "html", "svg"])]
    print: bool,
}

pub fn run(args: Args) -> ExitCode {
    let is_contention = args.scenario.as_os_str() == file::CONTENTION;
    let ran = if is_contention { contention::run(&args) } else { play(&args) };
    // A scenario's mistakes come one to a line.
    let report = |message: String| output::could_not_run(message.replace('\n', "\nerror: "));
    ran.unwrap_or_else(report).into()
}

fn play(args: &Args) -> Result<Exit, String> {
    if args.print {
        let source = file::source(&args.scenario)?;
        return Ok(output::result(Exit::Clean, |out| out.write_all(source.text().as_bytes())));
    }
    if args.clients.is_some() {
        return Err("--clients is only for `contention`; a scenario has `instances`".to_owned());
    }
    let named = file::load(&args.scenario)?;
    let Some((guard, settings)) = guard::load(args, &named)? else {
        return Ok(Exit::CouldNotRun);
    };
    check_targets(args)?;

    let is_wanted = |policy: &Policy| args.policy.iter().any(|name| name == policy.name());
    let policies = Policy::ALL.into_iter().filter(|each| args.policy.is_empty() || is_wanted(each));
    let seconds = named.scenario.duration.as_secs_f64().ceil() as u64;
    let bar = progress(policies.clone().count() as u64 * seconds);
    let mut runs = Vec::new();
    for policy in policies {
        bar.set_message(policy.name());
        let results =
            herdguard_sim::play(&named.scenario, policy, &guard, args.seed, &mut || bar.inc(1));
        runs.push((policy, results.map_err(|error| error.to_string())?));
    }
    drop(bar);

    let report = Report::new(&named, args.seed, settings, &runs);
    let chart = Chart::new(&named.scenario, &report);
    save(args.svg.as_deref(), &chart)?;
    save(args.html.as_deref(), &Page::new(&report, chart))?;
    Ok(if args.json {
        output::json(Exit::Clean, &report)
    } else {
        output::result(Exit::Clean, |out| text::write(out, &report))
    })
}

/// Before the run, so that a typo costs neither a long wait nor an input file.
fn check_targets(args: &Args) -> Result<(), String> {
    let inputs = || args.config.iter().chain([&args.scenario]).flat_map(fs::canonicalize);
    for path in args.html.iter().chain(&args.svg) {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        if folder.is_some_and(|folder| !folder.is_dir()) {
            return Err(format!("cannot write {}: its folder does not exist", path.display()));
        }
        if path.canonicalize().is_ok_and(|target| inputs().any(|input| input == target)) {
            return Err(format!("cannot write {}: it is an input of this run", path.display()));
        }
    }
    Ok(())
}

fn save(path: Option<&Path>, template: &impl Template) -> Result<(), String> {
    let Some(path) = path else { return Ok(()) };
    let text = template.render().map_err(|error| error.into_io_error());
    text.and_then(|text| fs::write(path, text + "\n"))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}

/// It draws on stderr, and only if that is a terminal.
fn progress(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:20} {wide_bar} {percent:>3}%");
    let bar = ProgressBar::new(length).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
