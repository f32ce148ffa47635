//! `herdguard logs`.

mod facts;
mod page;
mod spend;
mod text;

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use askama::Template;
use clap::builder::NonEmptyStringValueParser;
use herdguard_config::units::parse_money;
use herdguard_core::policy::{Money, Overage};
use herdguard_logs::report::Report;
use herdguard_logs::{Bound, Input, Options, analyse, printable};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use self::page::Page;
use crate::output::{self, Exit};

const STDIN: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    /// Logs, plain or gzip, merged by time; `-` or none is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Leave out calls before this time, such as 09:41 or 2026-04-11T09:41:07Z
    #[arg(long, value_name = "TIME")]
    since: Option<Bound>,
    /// Leave out calls after this time
    #[arg(long, value_name = "TIME")]
    until: Option<Bound>,
    /// Read only lines that contain this text; repeat it to allow several
    #[arg(long = "match", value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    matches: Vec<String>,
    /// The field or query parameter that names a request [default: found from the log]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// The zone of the report, and of times that state none, such as Europe/Berlin or +03:00
    #[arg(long, default_value = "UTC", value_parser = zone, allow_hyphen_values = true)]
    zone: TimeZone,
    /// What a call costs, such as 0.002
    #[arg(long, value_name = "AMOUNT", value_parser = price)]
    price: Option<Money>,
    /// The number of calls that the price is for
    #[arg(long, value_name = "CALLS", default_value_t = 1, requires = "price")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    per: u64,
    /// The price's currency, such as USD
    #[arg(long, value_name = "NAME", requires = "price")]
    currency: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn zone(text: &str) -> Result<TimeZone, &'static str> {
    match text {
        "UTC" => Ok(TimeZone::UTC),
        _ => (DateTimeParser::new().parse_time_zone(text))
            .map_err(|_| "write a zone such as `Europe/Berlin`, or an offset such as `+03:00`"),
    }
}

fn price(text: &str) -> Result<Money, &'static str> {
    parse_money(text)
        .map_err(|_| "write a plain amount such as `0.002`, and its unit in --currency")
}

pub fn run(args: Args) -> ExitCode {
    let report = match explain(&args) {
        Ok(report) => report,
        Err(error) => return output::could_not_run(error).into(),
    };
    report.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    let exit = if report.findings.is_empty() { Exit::Clean } else { Exit::Findings };
    if args.json {
        output::json(exit, &report).into()
    } else {
        output::result(exit, |out| text::write(out, &report)).into()
    }
}

fn explain(args: &Args) -> Result<Report, String> {
    let mut files: Vec<&Path> = args.files.iter().map(PathBuf::as_path).collect();
    if files.is_empty() {
        if io::stdin().is_terminal() {
            return Err("name a log file, or pipe a log in".to_owned());
        }
        files.push(Path::new(STDIN));
    }
    let page = args.html.as_ref().and_then(|page| fs::canonicalize(page).ok());
    if page.is_some() && files.iter().any(|file| fs::canonicalize(file).ok() == page) {
        return Err("--html names one of the logs, which would be overwritten".to_owned());
    }
    let currency = args.currency.as_deref().map(printable);
    let options = Options {
        since: args.since,
        until: args.until,
        matches: args.matches.clone(),
        key: args.key.clone(),
        zone: args.zone.clone(),
        price: args.price.map(|price| Overage { price, per: args.per, currency, max_spend: None }),
        now: Timestamp::now(),
    };
    let progress = progress(&files);
    let report = analyse(files.iter().map(|file| input(file, &progress)).collect(), &options);
    progress.finish_and_clear();
    let report = report.map_err(|error| error.to_string())?;
    if let Some(path) = &args.html {
        let page = Page { report: &report }.render().map_err(io::Error::other);
        page.and_then(|page| fs::write(path, page))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(report)
}

fn input<'a>(path: &'a Path, progress: &'a ProgressBar) -> Input<'a> {
    let is_stdin = path == Path::new(STDIN);
    let open = move || -> io::Result<Box<dyn Read>> {
        Ok(match is_stdin {
            true => Box::new(progress.wrap_read(io::stdin())),
            false => Box::new(progress.wrap_read(File::open(path)?)),
        })
    };
    let name = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
    Input { name, open: Box::new(open) }
}

/// It is drawn only on a terminal. The size of a pipe is not known, so that gets no bar.
fn progress(files: &[&Path]) -> ProgressBar {
    let size = |file| fs::metadata(file).ok().filter(fs::Metadata::is_file).map(|file| file.len());
    let (progress, template) = match files.iter().map(size).sum() {
        Some(total) => {
            (ProgressBar::new(total), "reading {wide_bar} {bytes}/{total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "reading {spinner} {bytes}"),
    };
    progress.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}
