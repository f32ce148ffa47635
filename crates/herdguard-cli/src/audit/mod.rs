//! `herdguard audit`: dangerous retry code and settings.

mod sarif;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use herdguard_audit::Severity;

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
    /// Show advice and findings in test code in full
    #[arg(long)]
    all: bool,
    /// The lowest severity that makes the exit code 1
    #[arg(long, value_name = "SEVERITY", default_value = "low")]
    fail_on: FailOn,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    High,
    Medium,
    Low,
    Never,
}

impl FailOn {
    fn covers(self, severity: Severity) -> bool {
        match self {
            Self::High => severity >= Severity::High,
            Self::Medium => severity >= Severity::Medium,
            Self::Low => true,
            Self::Never => false,
        }
    }
}

pub fn run(args: Args) -> ExitCode {
    let report = match herdguard_audit::audit(&args.paths) {
        Ok(report) => report,
        Err(error) => return output::could_not_run(text::printable(&error.to_string())).into(),
    };
    for skipped in &report.skipped {
        output::note(&text::printable(&format!("skipped: {} {}", skipped.file, skipped.reason)));
    }
    for partial in &report.partial {
        output::note(&text::printable(&format!("{} {}", partial.file, partial.reason)));
    }
    if let Some(unread) =
        text::unread(&report).filter(|_| args.json || args.sarif || report.files == 0)
    {
        output::note(&unread);
    }
    if report.files == 0 {
        return output::could_not_run("found no source or settings file that could be audited")
            .into();
    }
    let fails = report.findings.iter().any(|finding| args.fail_on.covers(finding.severity));
    let exit = if fails { Exit::Findings } else { Exit::Clean };
    if args.json {
        output::json(exit, &report)
    } else if args.sarif {
        output::json(exit, &sarif::log(&report))
    } else {
        output::result(exit, |out| text::write(out, &report, args.all))
    }
    .into()
}
