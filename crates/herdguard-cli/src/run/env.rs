//! `herdguard env`: the proxy variables for a guard that is already running.

use std::collections::BTreeMap;
use std::env;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use herdguard_config::{self as config, Overrides, Secret, process_env};
use herdguard_server::{Client, wire};

use super::login::{caller_name, with_login};
use super::variables;
use crate::output::{self, Exit};
use crate::steer::Reach;

#[derive(clap::Args)]
pub struct Args {
    /// Print the variables as a JSON object
    #[arg(long)]
    json: bool,
    /// Where to write the certificates to trust [default: in ~/.cache/herdguard]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// The caller whose calls these are, with its token if the file gives it one
    #[arg(long, value_name = "NAME", value_parser = caller_name)]
    caller: Option<String>,
    #[command(flatten)]
    reach: Reach,
}

pub fn run(args: Args) -> ExitCode {
    args.reach.run(|client| {
        let (proxy, url) = client.as_proxy()?;
        let token = token(&args, client, &proxy);
        Ok(print(&args, &proxy, &url, token.as_ref()).unwrap_or_else(output::could_not_run))
    })
}

/// The token for a program. It is never one that only the operator should have.
fn token(args: &Args, client: &Client, proxy: &wire::Proxy) -> Option<Secret> {
    let own = args.caller.as_deref().and_then(|caller| own_token(&args.reach, caller));
    let shared = || match args.reach.shared_token() {
        Err(error) if proxy.has_admin_token => {
            output::config_error(&error);
            None
        }
        found => found.ok()?,
    };
    let is_admins = |token: &Secret| proxy.has_admin_token && Some(token) == client.token();
    let token = own.or_else(shared).filter(|token| !is_admins(token));
    if token.is_none() && client.token().is_some() {
        output::note(
            "note: programs are not given the admin token; if calls need a token, put it in \
             HERDGUARD_TOKEN and the admin token in HERDGUARD_ADMIN_TOKEN",
        );
    }
    token
}

fn own_token(reach: &Reach, caller: &str) -> Option<Secret> {
    match config::load(Some(&reach.file()?), &Overrides::default(), &process_env) {
        Ok(loaded) => loaded.config.callers.named(caller)?.token.clone(),
        Err(error) => {
            output::config_error(&error);
            output::note(&format!(
                "warning: the file cannot be read, so if {caller} has a token of its own, put that \
                 in HERDGUARD_TOKEN"
            ));
            None
        }
    }
}

fn print(
    args: &Args,
    proxy: &wire::Proxy,
    url: &str,
    token: Option<&Secret>,
) -> Result<Exit, String> {
    let bundle = args.bundle.clone().or_else(|| default_bundle(url));
    let bundle = bundle.and_then(|bundle| path::absolute(bundle).ok());
    let bundle = bundle.ok_or("give --bundle a file to write")?;
    let proxy_url = with_login(url, args.caller.as_deref(), token);
    let listeners_ca = args.reach.ca_file().filter(|_| proxy.tls);
    let java_url = with_login(url, None, token);
    let all = variables::all(proxy, &proxy_url, &java_url, &bundle, listeners_ca.as_deref())?;
    if proxy.tls {
        output::note(&format!(
            "note: a program must support an https:// proxy, and trust the certificate of {url}; \
             --ca-file adds its CA to the bundle"
        ));
    }
    if proxy.certificate.is_none() {
        output::note("note: without `intercept: true`, an HTTPS connection counts as one call");
    }
    if proxy.unknown_hosts == "refuse" {
        output::note(
            "note: without `unknown_hosts: tunnel`, all hosts but the upstreams are refused",
        );
    }
    Ok(match args.json {
        true => output::json(Exit::Clean, &BTreeMap::from_iter(all)),
        false => output::result(Exit::Clean, |out| {
            all.iter().try_for_each(|(name, value)| {
                writeln!(out, "export {name}='{}'", value.replace('\'', r"'\''"))
            })
        }),
    })
}

/// In the user's own folder: whoever could write the file could have any server trusted.
fn default_bundle(url: &str) -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")))?;
    let address = url.rsplit('/').next()?.replace([':', '[', ']'], "-");
    Some(cache.join("herdguard").join(format!("{address}.pem")))
}
