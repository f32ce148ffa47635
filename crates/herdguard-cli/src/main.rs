//! The `herdguard` command. It parses arguments and renders results; the libraries do the rest.

mod check;
mod output;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Guards calls to third-party APIs against retry storms and runaway loops
#[derive(Parser)]
#[command(name = "herdguard", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Serve(serve::Args),
    /// Validate a configuration, and print its effective policy and worst case
    Check(check::Args),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(args),
    }
}
