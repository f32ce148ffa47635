//! `herdguard logs`.

mod facts;
mod guard;
mod page;
mod rates;
mod selection;
mod spend;
mod text;

use std::fs;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use askama::Template;
use clap::builder::NonEmptyStringValueParser;
use herdguard_config::units::parse_money;
use herdguard_core::policy::{Money, Overage};
use herdguard_logs::report::Report;
use herdguard_logs::{Options, analyse, printable};

use self::page::Page;
use self::selection::STDIN;
pub use self::selection::Selection;
use crate::output::{self, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Logs, plain or gzip, merged by time; `-` or none is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// The field or query parameter that names a request [default: found from the log]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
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
    let exit = match report.doubts.first() {
        _ if !report.findings.is_empty() => Exit::Findings,
        Some(doubt) => output::could_not_run(format!("no verdict, as {doubt}")),
        None => Exit::Clean,
    };
    if args.json {
        output::json(exit, &report).into()
    } else {
        output::result(exit, |out| text::write(out, &report)).into()
    }
}

fn explain(args: &Args) -> Result<Report, String> {
    let mut files = args.files.clone();
    if files.is_empty() {
        if io::stdin().is_terminal() {
            return Err("name a log file, or pipe a log in".to_owned());
        }
        files.push(STDIN.into());
    }
    let page = args.html.as_ref().and_then(|page| fs::canonicalize(page).ok());
    if page.is_some() && files.iter().any(|file| fs::canonicalize(file).ok() == page) {
        return Err("--html names one of the logs, which would be overwritten".to_owned());
    }
    let currency = args.currency.as_deref().map(printable);
    let amend = |options: &mut Options| {
        options.key.clone_from(&args.key);
        options.price =
            args.price.map(|price| Overage { price, per: args.per, currency, max_spend: None });
    };
    let report = args.selection.read(&files, amend, analyse)?;
    if let Some(path) = &args.html {
        let page = Page { report: &report }.render().map_err(io::Error::other);
        page.and_then(|page| fs::write(path, page))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(report)
}
