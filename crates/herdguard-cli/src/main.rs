//! The `herdguard` command. It parses arguments and renders results; the libraries do the rest.

mod alerts;
mod allocator;
mod audit;
mod check;
mod demo;
mod drill;
mod logs;
mod observed;
mod output;
mod receipt;
mod reference;
mod run;
mod serve;
mod settings;
mod simulate;
mod steer;
mod suggest;
mod table;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Run one program behind a private guard, through the proxy variables
    Run(run::Args),
    /// Print the proxy variables for a running guard
    Env(run::env::Args),
    /// Validate a configuration, and print its effective policy and worst case
    Check(check::Args),
    /// Show the upstreams, quotas, spend and store of a running guard
    Status(steer::StatusArgs),
    /// Show the heaviest callers, tenants and jobs of a running guard
    Top(steer::top::Args),
    /// Write a configuration that fits the traffic of a running guard, or of logs
    Suggest(suggest::Args),
    /// Refuse the calls of an upstream, caller, tenant, job or route, until it is resumed
    Pause(steer::pause::Args),
    /// Let paused calls through again
    Resume(steer::pause::Args),
    /// Correct a quota of a running guard
    #[command(subcommand)]
    Quota(steer::QuotaCommand),
    /// Correct a spend limit of a running guard
    #[command(subcommand)]
    Spend(steer::SpendCommand),
    /// Try the alert channels
    Alerts(alerts::Args),
    /// Play an outage in virtual time, and compare retry policies
    Simulate(simulate::Args),
    /// Put a real program through an outage, and judge its retries
    Drill(drill::Args),
    /// Watch three incidents play out, with and without the guard
    Demo(demo::Args),
    /// Find dangerous retry code and settings
    Audit(audit::Args),
    /// Explain an incident from logs
    Logs(logs::Args),
    /// Print the completions for a shell
    Completions(reference::CompletionsArgs),
    /// Print the manual page, in roff
    Man,
    /// Print the configuration's JSON Schema, for editors
    Schema,
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Run(args) => run::run(args),
        Command::Env(args) => run::env::run(args),
        Command::Check(args) => check::run(args),
        Command::Status(args) => steer::status(args),
        Command::Top(args) => steer::top::run(args),
        Command::Suggest(args) => suggest::run(args),
        Command::Pause(args) => steer::pause::run(args, true),
        Command::Resume(args) => steer::pause::run(args, false),
        Command::Quota(command) => steer::quota(command),
        Command::Spend(command) => steer::spend(command),
        Command::Alerts(args) => alerts::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Drill(args) => drill::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Logs(args) => logs::run(args),
        Command::Completions(args) => reference::completions(args, Cli::command()),
        Command::Man => reference::man(Cli::command()),
        Command::Schema => reference::schema(),
    }
}
