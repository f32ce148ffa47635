//! `herdguard env`: the proxy variables for a guard that is already running.

use std::collections::BTreeMap;
use std::env;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use herdguard_server::wire;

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
    #[command(flatten)]
    reach: Reach,
}

pub fn run(args: Args) -> ExitCode {
    args.reach.run(|client| {
        let (proxy, url) = client.as_proxy()?;
        Ok(print(&args, &proxy, &url).unwrap_or_else(output::could_not_run))
    })
}

fn print(args: &Args, proxy: &wire::Proxy, url: &str) -> Result<Exit, String> {
    let bundle = args.bundle.clone().or_else(|| default_bundle(url));
    let bundle = bundle.and_then(|bundle| path::absolute(bundle).ok());
    let all = variables::all(proxy, url, &bundle.ok_or("give --bundle a file to write")?)?;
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
    let address = url.rsplit(['@', '/']).next()?.replace([':', '[', ']'], "-");
    Some(cache.join("herdguard").join(format!("{address}.pem")))
}
