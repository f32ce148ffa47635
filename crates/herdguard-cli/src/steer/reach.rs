//! Finding the running guard and its token.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use herdguard_config::{self as config, ConfigError, Secret, process_env};
use herdguard_server::{Client, ClientError};

use crate::output::{self, Exit};

#[derive(clap::Args)]
pub struct Reach {
    /// The address of the admin API [default: HERDGUARD_ADMIN, the file's, or 127.0.0.1:7481]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// The file with the address and token, ahead of HERDGUARD_ADMIN and HERDGUARD_TOKEN
    /// [default: ./herdguard.yaml, after them]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Reach {
    pub fn run(&self, command: impl FnOnce(&Client) -> Result<Exit, ClientError>) -> ExitCode {
        let address = match &self.admin {
            Some(address) => Ok(Some(address.clone())),
            None => self.setting("HERDGUARD_ADMIN", std::convert::identity, |path| {
                Ok(config::load_admin_address(path, &process_env)?.map(|at| at.to_string()))
            }),
        };
        let address = match address {
            Ok(address) => address.unwrap_or_else(|| config::DEFAULT_ADMIN.to_string()),
            // Going on with the default could steer another guard than the one that was meant.
            Err(error) => {
                output::config_error(&error);
                return Exit::CouldNotRun.into();
            }
        };
        // A token that cannot be read matters only if the guard asks for one.
        let token = self.setting("HERDGUARD_TOKEN", Secret::new, |path| {
            config::load_admin_token(path, &process_env)
        });
        let client = Client::new(&address, token.clone().unwrap_or_default());
        let exit = client.and_then(|client| command(&client)).unwrap_or_else(|error| {
            if let (ClientError::TokenMissing(_), Err(unread)) = (&error, &token) {
                output::config_error(unread);
            }
            output::could_not_run(error)
        });
        exit.into()
    }

    /// What was asked for by name wins: `--config`, then the variable, then the folder's file.
    fn setting<T>(
        &self,
        variable: &str,
        parse: impl Fn(String) -> T,
        read: impl Fn(&Path) -> Result<Option<T>, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        let text = process_env(variable).map(|text| text.trim().to_owned());
        let from_variable = text.filter(|text| !text.is_empty()).map(parse);
        match (&self.config, from_variable) {
            (Some(path), None) => read(path),
            (Some(path), Some(value)) => match read(path) {
                Err(error) if !only_lacks_variables(&error) => Err(error),
                found => Ok(found.unwrap_or_default().or(Some(value))),
            },
            (None, None) => config::default_path().map_or(Ok(None), |path| read(&path)),
            (None, value) => Ok(value),
        }
    }
}

fn only_lacks_variables(error: &ConfigError) -> bool {
    error.mistakes().iter().all(|mistake| mistake.rule == "unset-variable")
}
