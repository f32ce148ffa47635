//! `herdguard serve`.

use std::path::PathBuf;
use std::process::ExitCode;

use herdguard::config::{self, Overrides};

use crate::output::{self, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file [default: ./herdguard.yaml, if present]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Add an upstream, or replace the URL of one in the file; may be repeated
    #[arg(short, long = "upstream", value_name = "NAME=URL")]
    upstreams: Vec<String>,
    /// The address for callers [default: 127.0.0.1:7480]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The address of the admin API [default: 127.0.0.1:7481]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
}

pub fn run(args: Args) -> ExitCode {
    let path = args.config.or_else(config::default_path);
    let overrides = Overrides { upstreams: args.upstreams, listen: args.listen, admin: args.admin };
    match config::load(path.as_deref(), &overrides, &config::process_env) {
        Ok(loaded) => {
            output::warnings(&loaded.warnings);
            Exit::Clean.into()
        }
        Err(error) => {
            output::config_error(&error);
            Exit::CouldNotRun.into()
        }
    }
}
