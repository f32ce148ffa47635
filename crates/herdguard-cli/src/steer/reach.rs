//! Finding the running guard and its token.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use herdguard_config::{self as config, ConfigError, Secret, process_env};
use herdguard_server::{Client, ClientError, ClientTls};

use crate::output::{self, Exit};

pub const ADMIN_TOKEN: &str = "HERDGUARD_ADMIN_TOKEN";
const TOKEN: &str = "HERDGUARD_TOKEN";

#[derive(clap::Args)]
pub struct Reach {
    /// The address of the admin API [default: HERDGUARD_ADMIN, the file's, or 127.0.0.1:7481]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// The file with the address, token and certificate, ahead of HERDGUARD_ADMIN,
    /// HERDGUARD_ADMIN_TOKEN and HERDGUARD_TOKEN [default: ./herdguard.yaml, after them]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use TLS, and trust these PEM certificates as well as the system's [default: HERDGUARD_CA_FILE]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Reach {
    pub fn run(&self, command: impl FnOnce(&Client) -> Result<Exit, ClientError>) -> ExitCode {
        let address = match &self.admin {
            Some(address) => Ok(Some(address.clone())),
            None => self.setting(&["HERDGUARD_ADMIN"], std::convert::identity, |path| {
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
        let token = self.setting(&[ADMIN_TOKEN, TOKEN], Secret::new, |path| {
            config::load_admin_token(path, &process_env)
        });
        // Likewise the certificate, which matters only if the guard speaks TLS.
        let own_file =
            self.file().map_or(Ok(None), |it| config::load_listen_tls(&it, &process_env));
        let tls =
            ClientTls { own_file: own_file.clone().unwrap_or_default(), ca_file: self.ca_file() };
        let client = Client::new(&address, token.clone().unwrap_or_default(), &tls);
        let exit = client.and_then(|client| command(&client)).unwrap_or_else(|error| {
            let unread = match error {
                ClientError::TokenMissing(_) => token.err(),
                ClientError::NeedsTls(_) | ClientError::Untrusted(..) => own_file.err(),
                _ => None,
            };
            unread.iter().for_each(output::config_error);
            output::could_not_run(error)
        });
        exit.into()
    }

    pub fn file(&self) -> Option<PathBuf> {
        self.config.clone().or_else(config::default_path)
    }

    pub fn ca_file(&self) -> Option<PathBuf> {
        self.ca_file.clone().or_else(|| variable("HERDGUARD_CA_FILE").map(Into::into))
    }

    /// The token for callers that have none of their own.
    pub fn shared_token(&self) -> Result<Option<Secret>, ConfigError> {
        self.setting(&[TOKEN], Secret::new, |path| config::load_caller_token(path, &process_env))
    }

    /// What was asked for by name wins: `--config`, then the variable, then the folder's file.
    fn setting<T>(
        &self,
        variables: &[&str],
        parse: impl Fn(String) -> T,
        read: impl Fn(&Path) -> Result<Option<T>, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        let from_variable = variables.iter().find_map(|name| variable(name)).map(parse);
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

fn variable(name: &str) -> Option<String> {
    process_env(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn only_lacks_variables(error: &ConfigError) -> bool {
    error.mistakes().iter().all(|mistake| mistake.rule == "unset-variable")
}
