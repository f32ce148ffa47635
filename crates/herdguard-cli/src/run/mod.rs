//! `herdguard run`: one program behind a private guard.

mod bundle;
mod child;
pub mod env;
mod java;
mod login;
mod summary;
mod variables;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use herdguard_config::{Config, OutboundProxy, Overrides, Secret, UnknownHosts, proxy_url};
use herdguard_server::Embedded;
use tracing::Level;

use self::login::{caller_name, with_login};
use crate::output::{self, Exit};
use crate::serve::start_log;
use crate::settings::{Settings, reported};
use crate::steer::ADMIN_TOKEN;

/// Once the command has ended, only what it left in the background can still be calling.
const DRAIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
    /// The most that the program may spend, in USD, at the known LLM hosts and on any upstream
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    max_spend: Option<String>,
    /// The caller whose calls these are, with its token if the file gives it one
    #[arg(long, value_name = "NAME", value_parser = caller_name)]
    caller: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> ExitCode {
    let any_port = || Some("127.0.0.1:0".to_owned());
    let load = args.settings.loader(Overrides {
        listen: any_port(),
        admin: any_port(),
        max_spend: args.max_spend,
        ..Overrides::default()
    });
    let Some(config) = reported(load()) else { return Exit::CouldNotRun.into() };
    guard(config, args.caller.as_deref(), &args.command)
        .unwrap_or_else(|error| output::could_not_run(error).into())
}

fn guard(mut config: Config, caller: Option<&str>, words: &[OsString]) -> Result<ExitCode, String> {
    let (program, arguments) = words.split_first().ok_or("give a command after `--`")?;
    let folder = tempfile::Builder::new().prefix("herdguard-").tempdir();
    let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    // The file's `listen_tls` would have a command within the program try TLS on this guard.
    let admin_scheme = if config.listen_tls.is_some() { "http://" } else { "" };
    make_private(&mut config, folder.path())?;
    let observed = config.upstreams.iter().find(|it| it.policy.observes_any());
    if let Some(upstream) = observed.filter(|_| config.run_spend.is_some()) {
        output::note(&format!(
            "warning: {} is in observe mode, where --max-spend stops no call",
            upstream.name
        ));
    }
    let lists_hosts = observed.is_some() || config.upstreams.is_empty();
    let token = caller.and_then(|name| config.callers.named(name)?.token.clone());
    let mut command = Command::new(program);
    withhold_admin_token(&mut command, config.admin_token.as_ref());

    let log = start_log(Level::WARN);
    let guard = Embedded::start(config).map_err(|error| error.to_string())?;
    let (proxy, url) = (guard.as_proxy(), format!("http://{}", guard.calls));
    let (proxy_url, bundle) =
        (with_login(&url, caller, token.as_ref()), folder.path().join("bundle.pem"));
    command.args(arguments).envs(variables::all(&proxy, &proxy_url, &url, &bundle, None)?);
    command.env("HERDGUARD_ADMIN", format!("{admin_scheme}{}", guard.admin));

    let ended = child::supervise(command);
    let (tallies, status) = guard.finish();
    drop(log);
    Ok(match ended {
        Ok(code) => {
            // If stderr fails, there is nowhere left to say so.
            let _ = summary::write(&mut std::io::stderr(), &tallies, &status, lists_hosts);
            code.into()
        }
        Err(error) => {
            output::could_not_run(format!("cannot run {}: {error}", program.display())).into()
        }
    })
}

/// The file may take the token from a variable of any name, which the program would inherit.
fn withhold_admin_token(command: &mut Command, token: Option<&Secret>) {
    command.env_remove(ADMIN_TOKEN);
    for (name, value) in std::env::vars_os() {
        if token.is_some_and(|token| value.to_string_lossy().trim() == token.expose()) {
            command.env_remove(name);
        }
    }
}

/// The same file may be in use by `serve`, so nothing of it that takes a port is kept.
fn make_private(config: &mut Config, folder: &Path) -> Result<(), String> {
    config.upstreams.iter_mut().for_each(|upstream| upstream.listen = None);
    config.listen_tls = None;
    config.drain = config.drain.min(DRAIN);
    config.data_folder = folder.to_owned();
    if !config.store_is_written && !config.has_quota() && !config.has_rate() {
        config.store = herdguard_config::Location::Folder(folder.join("store"));
        config.alerts.spool = folder.join("alerts");
    }
    // The admin token is still needed, or the program could reset a limit that the store keeps.
    let forwarding = &mut config.forwarding;
    (forwarding.intercept, forwarding.is_private) = (true, true);
    forwarding.unknown_hosts = UnknownHosts::Tunnel;
    if forwarding.proxy.is_none() {
        forwarding.proxy = inherited_proxy()?;
        config.alerts.proxy.clone_from(&forwarding.proxy);
    }
    Ok(())
}

/// The proxy that the command would have used without the guard.
fn inherited_proxy() -> Result<Option<OutboundProxy>, String> {
    let Some((name, value)) = variables::first_set(&variables::PROXY) else { return Ok(None) };
    // The value is not repeated, as it may hold a password.
    let url = proxy_url(&value).map_err(|_| {
        format!("{name} is not an http:// proxy, so the guard cannot go out through it; unset it, or set `proxy`")
    })?;
    Ok(Some(OutboundProxy { url, except: variables::inherited_no_proxy() }))
}
