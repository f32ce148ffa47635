//! The variables that send a program's calls through a guard. Clients disagree on the spelling, so
//! all are set.

use std::io;
use std::path::{Path, PathBuf};

use herdguard_config::process_env;
use herdguard_server::{no_proxy_without, wire};

use super::{bundle, java};

/// In the order in which an inherited one is believed.
pub const PROXY: [&str; 6] =
    ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];

const NO_PROXY: [&str; 2] = ["no_proxy", "NO_PROXY"];

const CA_FILE: [&str; 8] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
];

pub fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    let mut set =
        names.iter().filter_map(|&name| Some((name, process_env(name)?.trim().to_owned())));
    set.find(|(_, value)| !value.is_empty())
}

pub fn inherited_no_proxy() -> String {
    first_set(&NO_PROXY).map(|(_, list)| list).unwrap_or_default()
}

/// If the guard intercepts, or its listener has a CA of its own, this writes the certificates to trust
/// to `bundle`. Java takes no login from a property, so it has a URL of its own.
pub fn all(
    proxy: &wire::Proxy,
    url: &str,
    java_url: &str,
    bundle: &Path,
    listeners_ca: Option<&Path>,
) -> Result<Vec<(&'static str, String)>, String> {
    let mut all = Vec::new();
    let mut set = |names: &[&'static str], value: &str| {
        all.extend(names.iter().map(|&name| (name, value.to_owned())));
    };
    let no_proxy = no_proxy_without(&inherited_no_proxy(), &proxy.hosts);
    set(&PROXY, url);
    set(&["grpc_proxy"], url);
    set(&NO_PROXY, &no_proxy);
    set(&["no_grpc_proxy"], &no_proxy);
    set(&["NODE_USE_ENV_PROXY"], "1");
    let mut certificates = Vec::new();
    if proxy.certificate.is_some() || listeners_ca.is_some() {
        let certificate = proxy.certificate.as_deref().unwrap_or_default();
        let trusted = CA_FILE.iter().filter_map(std::env::var_os).map(Into::into);
        let trusted = listeners_ca.map(Path::to_path_buf).into_iter().chain(trusted);
        certificates = bundle::write(bundle, certificate, trusted)
            .map_err(|error| unwritten(bundle, &error))?;
        set(&CA_FILE, &bundle.to_string_lossy());
    }
    if let Some(mut options) = java::Options::for_proxy(java_url, &no_proxy, &proxy.hosts) {
        if !certificates.is_empty() {
            let store = PathBuf::from(format!("{}.jks", bundle.display()));
            options.trust(&store, &certificates).map_err(|error| unwritten(&store, &error))?;
        }
        set(&[java::VARIABLE], &options.after(&process_env(java::VARIABLE).unwrap_or_default()));
    }
    Ok(all)
}

fn unwritten(file: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", file.display())
}
