//! Reading and checking the configuration.
//!
//! Text becomes a tree that remembers where each value stood (`yaml`). Each file of `sections`
//! reads its part of that tree through a `Reader`, which collects mistakes and carries on, so
//! that one run reports them all.
//!
//! A section declares its keys in a `table`, which gives the reader its known keys and plain
//! settings, and also gives [`schema`] and [`show_policy`].
//!
//! This crate is an internal part of herdguard, and its API may change in any release.

mod address;
mod callers;
mod channels;
pub mod document;
mod error;
mod excerpt;
mod expand;
mod fallback;
mod fault;
mod hosts;
mod key;
mod kind;
mod llm_hosts;
pub mod location;
mod model;
mod outbound_proxy;
mod reader;
mod schema;
mod secret;
mod secret_file;
mod secret_spans;
mod sections;
mod shown;
mod source;
mod spelling;
mod table;
mod template;
mod tls;
pub mod units;
mod worst_case;
mod yaml;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

pub use callers::{CallerConfig, Callers};
pub use channels::*;
pub use error::{ConfigError, Mistake, Warning};
pub use fallback::Fallback;
pub use hosts::{HostPattern, Hosts};
pub use location::Location;
pub use model::*;
pub use outbound_proxy::OutboundProxy;
use reader::{Dialect, Reader};
pub use schema::schema;
pub use secret::Secret;
pub use sections::{
    proxy_url, show_cache, show_caller, show_each, show_policy, show_price, show_spend, show_usage,
};
pub use shown::Shown;
use source::Source;
pub use spelling::{Spelled, nearest};
pub use template::BodyTemplate;
pub use tls::{ClientCertificate, ServerCertificate, TlsConfig};
pub use worst_case::{Charge, WorstCase};

/// Settings from the command line, as typed. They win over the file's.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Overrides {
    /// Each is `NAME=URL`. It adds an upstream, or replaces the URL of one that is in the file.
    pub upstreams: Vec<String>,
    pub listen: Option<String>,
    pub admin: Option<String>,
    /// A cap on one run. It also adds an upstream for each known LLM host that has none.
    pub max_spend: Option<String>,
    /// Every upstream and route is in observe mode, whatever the file says.
    pub observe: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Loaded {
    pub config: Config,
    pub warnings: Vec<Warning>,
}

/// The files that are looked for, in this order, when none is named.
pub const FILE_NAMES: [&str; 2] = ["herdguard.yaml", "herdguard.yml"];

pub const DEFAULT_ADMIN: SocketAddr = address::loopback(7481);

/// The configuration file in the current folder, if there is one.
pub fn default_path() -> Option<PathBuf> {
    // A dangling link counts, as running without the limits that it should lead to is worse.
    FILE_NAMES.into_iter().map(PathBuf::from).find(|path| path.symlink_metadata().is_ok())
}

/// The `env` that reads this process's variables.
pub fn process_env(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Reads the file at `path`, if there is one. `env` gives the value of each `${VAR}`.
pub fn load(
    path: Option<&Path>,
    overrides: &Overrides,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Loaded, ConfigError> {
    let source = path.map(Source::read).transpose()?.unwrap_or_default();
    read(&source, path, overrides, env)
}

/// The file's `admin`, if it has one.
pub fn load_admin_address(
    path: &Path,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Option<SocketAddr>, ConfigError> {
    load_part(path, env, sections::admin_address)
}

/// The token that opens the admin API: the file's `auth.admin_token`, or else its `auth.token`.
pub fn load_admin_token(
    path: &Path,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Option<Secret>, ConfigError> {
    load_part(path, env, sections::admin_token)
}

/// The file's `auth.token`, if it has one.
pub fn load_caller_token(
    path: &Path,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Option<Secret>, ConfigError> {
    load_part(path, env, sections::caller_token)
}

/// The file's `listen_tls.cert_file`, if it has one. The key need not be readable.
pub fn load_listen_tls(
    path: &Path,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Option<PathBuf>, ConfigError> {
    load_part(path, env, sections::listen_certificate)
}

/// An operator's shell seldom has all of the service's variables, so the rest goes unchecked.
fn load_part<T>(
    path: &Path,
    env: &dyn Fn(&str) -> Option<String>,
    read: fn(&mut Reader, &yaml::Node) -> T,
) -> Result<T, ConfigError> {
    let source = Source::read(path)?;
    let root = yaml::parse(&source)?;
    let mut reader =
        Reader::new(&source, &root, Dialect::Config { env, sections: sections::SUGGESTED });
    let part = read(&mut reader, &root);
    reader.finish().map(|_| part)
}

/// Reads `text` as if it were the file `name`, from whose folder relative paths start.
pub fn parse(
    name: &str,
    text: &str,
    overrides: &Overrides,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Loaded, ConfigError> {
    let file = Path::new(name);
    read(&Source::new(file, text)?, Some(file), overrides, env)
}

fn read(
    source: &Source,
    file: Option<&Path>,
    overrides: &Overrides,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<Loaded, ConfigError> {
    let root = yaml::parse(source)?;
    let mut reader =
        Reader::new(source, &root, Dialect::Config { env, sections: sections::SUGGESTED });
    let config = sections::read(&mut reader, &root, overrides, file, env);
    reader.finish().map(|warnings| Loaded { config, warnings })
}
