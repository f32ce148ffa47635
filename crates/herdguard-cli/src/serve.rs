//! `herdguard serve`.

use std::process::ExitCode;

use herdguard_config::Overrides;
use herdguard_server::Start;
use tracing::{Level, warn};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{ParseError, Targets};
use tracing_subscriber::prelude::*;

use crate::allocator;
use crate::output::{self, Exit};
use crate::settings::{Settings, reported};

/// The most lines that wait to be written.
const LOG_LINES: usize = 8192;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
    /// The address for callers [default: 127.0.0.1:7480]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The address of the admin API [default: 127.0.0.1:7481]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Take over from the guard that is running, if there is one, with no call lost
    #[arg(long)]
    replace: bool,
}

pub fn run(args: Args) -> ExitCode {
    let load = args.settings.loader(Overrides {
        listen: args.listen,
        admin: args.admin,
        ..Overrides::default()
    });
    let Some(config) = reported(load()) else { return Exit::CouldNotRun.into() };
    // This changes the environment, so it comes before the first thread.
    let start = match herdguard_server::activated_sockets() {
        Ok(inherited) => Start { replace: args.replace, inherited },
        Err(error) => return output::could_not_run(error).into(),
    };

    let log = start_log(Level::INFO);
    if let Err(error) = allocator::keep_releasing() {
        warn!("free memory will be slow to go back to the system: {error}");
    }
    let served = herdguard_server::serve(config, start, load);
    drop(log);
    served.map_or_else(output::could_not_run, |()| Exit::Clean).into()
}

/// The log has a thread of its own, so that a stderr which nobody reads loses lines and does not
/// stop calls. Dropping the result flushes it.
pub fn start_log(level: Level) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(LOG_LINES).finish(std::io::stderr());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_ansi(output::colour())
        .with_target(false);
    let wanted = own_directives(&std::env::var("RUST_LOG").unwrap_or_default());
    let filter = wanted.as_ref().cloned().unwrap_or_default().with_default(level);
    tracing_subscriber::registry().with(filter).with(lines).init();
    if let Err(error) = wanted {
        warn!("RUST_LOG is ignored: {error}; write it like herdguard=debug");
    }
    guard
}

/// Only the directives that name herdguard count. The others may be meant for a program under
/// `herdguard run`, and a library's own debug lines can hold a request's secrets.
fn own_directives(variable: &str) -> Result<Targets, ParseError> {
    let own: Vec<_> =
        variable.split(',').map(str::trim).filter(|each| each.starts_with("herdguard")).collect();
    if own.is_empty() { Ok(Targets::new()) } else { own.join(",").parse() }
}
