//! `herdguard audit`: dangerous retry code and settings.

mod sarif;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use crate::output::{self, Exit};

#[derive(clap::Args)]
#[command(after_help = "To silence a finding, put `herdguard: ignore[RULE]` in a comment on its \
                        line or the line above.")]
pub struct Args {
    /// Files and folders of Python, JavaScript, TypeScript, Go, YAML, JSON, TOML, .env and
    /// .properties
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Print the report as SARIF 2.1.0, for code scanning
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
}

pub fn run(args: Args) -> ExitCode {
    let report = match herdguard_audit::audit(&args.paths) {
        Ok(report) => report,
        Err(error) => return output::could_not_run(text::printable(&error.to_string())).into(),
    };
    for skipped in &report.skipped {
        output::note(&text::printable(&format!("skipped: {} {}", skipped.file, skipped.reason)));
    }
    if report.files == 0 {
        return output::could_not_run("found no source or settings file that could be audited")
            .into();
    }
    let exit = if report.findings.is_empty() { Exit::Clean } else { Exit::Findings };
    if args.json {
        output::json(exit, &report)
    } else if args.sarif {
        output::json(exit, &sarif::log(&report))
    } else {
        output::result(exit, |out| text::write(out, &report))
    }
    .into()
}
