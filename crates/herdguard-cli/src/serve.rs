//! `herdguard serve`.

use std::path::PathBuf;
use std::process::ExitCode;

use herdguard::config::{self, Overrides};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::output::{self, Exit};

/// The most lines that wait to be written.
const LOG_LINES: usize = 8192;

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
    // A file that goes missing fails a reload, where looking for it afresh would drop its limits.
    let load = move || {
        let path = path.clone().or_else(config::default_path);
        config::load(path.as_deref(), &overrides, &config::process_env)
    };
    let loaded = match load() {
        Ok(loaded) => loaded,
        Err(error) => {
            output::config_error(&error);
            return Exit::CouldNotRun.into();
        }
    };
    output::warnings(&loaded.warnings);

    let log = start_log(Level::INFO);
    let served = herdguard_proxy::serve(loaded.config, load);
    drop(log);
    match served {
        Ok(()) => Exit::Clean.into(),
        Err(error) => {
            output::note(&format!("error: {error}"));
            Exit::CouldNotRun.into()
        }
    }
}

/// The log has a thread of its own, so that a stderr which nobody reads loses lines and does not
/// stop calls. Dropping the result flushes it.
pub fn start_log(level: Level) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(LOG_LINES).finish(std::io::stderr());
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(writer)
        .with_ansi(output::colour())
        .with_target(false)
        .init();
    guard
}
