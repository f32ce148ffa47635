//! The flags from which `serve` and `run` take a guard's settings.

use std::path::PathBuf;

use herdguard_config::{self as config, Config, ConfigError, Loaded, Overrides};

use crate::output;

#[derive(clap::Args)]
pub struct Settings {
    /// The configuration file [default: ./herdguard.yaml, if present]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Add an upstream, or replace the URL of one in the file; may be repeated
    #[arg(short, long = "upstream", value_name = "NAME=URL")]
    upstreams: Vec<String>,
    /// Refuse, delay and retry nothing: count what would be refused, and list the hosts that are called
    #[arg(long)]
    observe: bool,
}

impl Settings {
    /// Gives what reads them, at the start and at each reload. `overrides` has the command's own flags.
    pub fn loader(
        self,
        overrides: Overrides,
    ) -> impl Fn() -> Result<Loaded, ConfigError> + Send + Sync + 'static {
        // A file that goes missing fails a reload, where looking for it afresh would drop its limits.
        let path = self.config.or_else(config::default_path);
        let overrides = Overrides { upstreams: self.upstreams, observe: self.observe, ..overrides };
        move || {
            let path = path.clone().or_else(config::default_path);
            config::load(path.as_deref(), &overrides, &config::process_env)
        }
    }
}

/// Shows the warnings, or the mistakes, in which case there is nothing to run with.
pub fn reported(loaded: Result<Loaded, ConfigError>) -> Option<Config> {
    let loaded = loaded.inspect_err(output::config_error).ok()?;
    output::warnings(&loaded.warnings);
    Some(loaded.config)
}
