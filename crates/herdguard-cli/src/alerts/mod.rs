//! `herdguard alerts`.

use std::path::PathBuf;
use std::process::ExitCode;

use herdguard_config::{self as config, Overrides};
use herdguard_server::alerts::{Trial, send_samples};
use serde::Serialize;

use crate::output::{self, Exit};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send a sample alert to each channel; no guard needs to be running
    Test {
        /// The configuration file [default: ./herdguard.yaml]
        #[arg(short, long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize)]
struct Report {
    channels: Vec<Trial>,
}

pub fn run(Args { command: Command::Test { config, json } }: Args) -> ExitCode {
    let Some(channels) = try_channels(config) else { return Exit::CouldNotRun.into() };
    let all_work = channels.iter().all(|trial| trial.delivered);
    let exit = if all_work { Exit::Clean } else { Exit::Findings };
    if json {
        return output::json(exit, &Report { channels }).into();
    }
    let written = output::result(exit, |out| {
        channels.iter().try_for_each(|Trial { channel, error, .. }| match error {
            None => writeln!(out, "{channel}: delivered"),
            Some(error) => writeln!(out, "{channel}: failed: {error}"),
        })
    });
    written.into()
}

/// Gives `None` once it has said why.
fn try_channels(path: Option<PathBuf>) -> Option<Vec<Trial>> {
    let path = path.or_else(config::default_path).unwrap_or(config::FILE_NAMES[0].into());
    let loaded = config::load(Some(&path), &Overrides::default(), &config::process_env);
    let alerts = loaded.inspect_err(output::config_error).ok()?.config.alerts;
    if alerts.channels.is_empty() {
        output::note(&format!(
            "error: {} has no alert channel; under `alerts`, set any of {}",
            path.display(),
            config::Channel::KINDS.join(", ")
        ));
        return None;
    }
    send_samples(&alerts).inspect_err(|error| output::note(&format!("error: {error}"))).ok()
}
