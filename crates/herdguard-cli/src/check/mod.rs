//! `herdguard check`.

mod notes;
mod report;
mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use herdguard_config::{self as config, Loaded, Overrides};
use herdguard_server::ListenerTls;
use report::{ErrorReport, Report};

use crate::output::{self, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file [default: ./herdguard.yaml]
    file: Option<PathBuf>,
    /// The same, as the other commands take it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> ExitCode {
    // With no file there is nothing to check, so the usual name is tried and reported as missing.
    let path = args.file.or(args.config).or_else(config::default_path);
    let path = path.unwrap_or(config::FILE_NAMES[0].into());
    let exit = match config::load(Some(&path), &Overrides::default(), &config::process_env) {
        Ok(loaded) => print(&path, &loaded, args.json),
        Err(error) if args.json => {
            error.omission().iter().for_each(|omission| output::note(omission));
            output::json(Exit::CouldNotRun, &ErrorReport::new(&error))
        }
        Err(error) => {
            output::config_error(&error);
            Exit::CouldNotRun
        }
    };
    exit.into()
}

fn print(path: &Path, loaded: &Loaded, is_json: bool) -> Exit {
    if let Some(Err(problem)) = loaded.config.listen_tls.as_ref().map(ListenerTls::load) {
        let message = format!("listen_tls: {problem}");
        return match is_json {
            true => output::json(Exit::CouldNotRun, &ErrorReport::invalid(message)),
            false => output::could_not_run(message),
        };
    }
    let exit = if loaded.warnings.is_empty() { Exit::Clean } else { Exit::Findings };
    let report = Report::new(loaded);
    if is_json {
        output::json(exit, &report)
    } else {
        output::result(exit, |out| text::write(out, path, &report, &loaded.warnings))
    }
}
