//! `herdguard pause` and `resume`.

use std::net::IpAddr;
use std::process::ExitCode;

use herdguard_server::wire::{Pause, SetPause};
use herdguard_server::{Client, ClientError};

use super::Reach;
use crate::output::{self, Exit};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("part").args(["caller", "tenant", "job", "route"]))]
pub struct Args {
    /// The upstream. Without it, --caller, --tenant and --job apply to all upstreams.
    #[arg(required_unless_present = "part")]
    name: Option<String>,
    /// Only the calls of this caller
    #[arg(long)]
    caller: Option<String>,
    /// Only the calls for this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Only the calls of this job
    #[arg(long)]
    job: Option<String>,
    /// Only the calls on this route of the upstream
    #[arg(long, requires = "name")]
    route: Option<String>,
    #[command(flatten)]
    reach: Reach,
}

pub fn run(args: Args, paused: bool) -> ExitCode {
    let Args { name, caller, tenant, job, route, reach } = args;
    let is_whole = [&caller, &tenant, &job, &route].into_iter().all(Option::is_none);
    reach.run(|client| {
        let line = match name {
            Some(name) if is_whole => set_whole(client, &name, paused)?,
            upstream => {
                set_part(client, &SetPause { upstream, caller, tenant, job, route }, paused)?
            }
        };
        Ok(output::result(Exit::Clean, |out| writeln!(out, "{line}")))
    })
}

fn set_whole(client: &Client, name: &str, paused: bool) -> Result<String, ClientError> {
    let answer = client.set_paused(name, paused)?;
    warn_if_unstored(answer.store_error);
    let name = answer.name;
    Ok(match paused {
        true => format!("paused {name}; `herdguard resume {name}` lets calls through again"),
        false => format!("resumed {name}"),
    })
}

fn set_part(client: &Client, request: &SetPause, paused: bool) -> Result<String, ClientError> {
    let answer = client.set_pause(request, paused)?;
    warn_if_unstored(answer.store_error);
    let Pause { kind, name, upstream } = &answer.pause;
    if paused && request.caller.as_deref().is_some_and(starts_with_address) {
        output::note(
            "warning: an address is shown for calls that have no caller's name, and this does not \
             pause those; pause their upstream or route, or give the program a name",
        );
    }
    let place = upstream.as_deref().unwrap_or("all upstreams");
    Ok(match (paused, answer.was_paused) {
        (true, _) => {
            let undo = resume_command(&answer.pause);
            format!("paused {kind} {name} on {place}; `{undo}` lets its calls through again")
        }
        (false, true) => format!("resumed {kind} {name} on {place}"),
        (false, false) => format!("{kind} {name} was not paused; `herdguard status` lists what is"),
    })
}

fn starts_with_address(name: &str) -> bool {
    name.split(' ').next().is_some_and(|word| word.parse::<IpAddr>().is_ok())
}

fn warn_if_unstored(store_error: Option<String>) {
    if let Some(error) = store_error {
        output::note(&format!(
            "warning: until the store is back this holds on this instance only, and a restart \
             would undo it: {error}"
        ));
    }
}

/// A caller may have chosen the name, so it is quoted to be safe in a shell.
pub fn resume_command(Pause { kind, name, upstream }: &Pause) -> String {
    let upstream = upstream.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.chars().all(is_plain) && !name.starts_with('-') {
        format!("herdguard resume{upstream} --{kind} {name}")
    } else {
        format!("herdguard resume{upstream} --{kind}='{}'", name.replace('\'', r"'\''"))
    }
}
