//! `herdguard status`, `top`, `pause`, `resume`, `quota` and `spend`: looking at and steering a
//! running guard.

pub mod pause;
mod reach;
mod text;
pub mod top;

use std::process::ExitCode;

use herdguard_config::units::parse_count;
use herdguard_core::policy::MAX_UNITS;
use herdguard_server::wire::{SetUsed, TOTAL};
pub use reach::{ADMIN_TOKEN, Reach};

use crate::output::{self, Exit, with_commas};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reach: Reach,
}

#[derive(clap::Subcommand)]
pub enum QuotaCommand {
    /// Set how much of the current period's quota is used, as when starting mid-month
    Set(SetArgs),
}

#[derive(clap::Args)]
pub struct SetArgs {
    /// The upstream
    name: String,
    /// The units used so far in this period
    #[arg(value_parser = units, allow_negative_numbers = true)]
    used: u64,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Subcommand)]
pub enum SpendCommand {
    /// Set how much has been spent in the current period, as when starting mid-month
    Set(SetSpentArgs),
}

#[derive(clap::Args)]
pub struct SetSpentArgs {
    /// The upstream, or '*' for the limit over all of them
    name: String,
    /// The money spent so far in this period, such as 12.50
    #[arg(allow_negative_numbers = true)]
    used: String,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Args)]
struct Which {
    /// Which limit, if there are several
    #[arg(long, value_parser = ["hour", "day", "month"], ignore_case = true)]
    per: Option<String>,
    /// Set the limit of this route, and not the upstream's
    #[arg(long)]
    route: Option<String>,
    #[command(flatten)]
    reach: Reach,
}

fn units(text: &str) -> Result<u64, String> {
    parse_count(text, 0..=MAX_UNITS).map_err(|invalid| match invalid.help {
        Some(help) => format!("it {}; {help}", invalid.problem),
        None => format!("it {}", invalid.problem),
    })
}

pub fn status(args: StatusArgs) -> ExitCode {
    args.reach.run(|client| {
        let (status, json) = client.status()?;
        let alerts = if args.json { Vec::new() } else { client.firing_alerts()? };
        Ok(output::result(Exit::Clean, |out| match args.json {
            true => out.write_all(&json),
            false => text::write(out, &status, &alerts),
        }))
    })
}

pub fn quota(QuotaCommand::Set(args): QuotaCommand) -> ExitCode {
    let SetArgs { name, used, which: Which { per, route, reach } } = args;
    reach.run(|client| {
        let quota = client.set_used(&name, &SetUsed { used, per, route })?.quota;
        let place = text::place(&name, quota.route.as_deref());
        let [used, limit] = [quota.used.unwrap_or(used), quota.limit].map(with_commas);
        let line = format!("{place} has used {used} of {limit} {}", text::this(&quota.per));
        Ok(output::result(Exit::Clean, |out| writeln!(out, "{line}")))
    })
}

pub fn spend(SpendCommand::Set(args): SpendCommand) -> ExitCode {
    let SetSpentArgs { name, used, which: Which { per, route, reach } } = args;
    reach.run(|client| {
        let spend = client.set_spent(&name, &SetUsed { used: used.clone(), per, route })?.spend;
        let who = match name.as_str() {
            TOTAL => "all upstreams have".to_owned(),
            name => format!("{} has", text::place(name, spend.route.as_deref())),
        };
        let (used, when) = (spend.used.unwrap_or(used), text::this(&spend.per));
        let line = format!("{who} spent {used} of {} {} {when}", spend.limit, spend.currency);
        Ok(output::result(Exit::Clean, |out| writeln!(out, "{line}")))
    })
}
