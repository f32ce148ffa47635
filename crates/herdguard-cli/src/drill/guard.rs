//! A guard for a rehearsal, which reads no file and leaves none.

use herdguard_config::{self as config, Overrides};
use herdguard_server::{Embedded, ServeError};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Guard {
    pub running: Embedded,
    /// A pause from the dashboard is written here. It is removed after the guard has stopped.
    _store: TempDir,
}

impl Guard {
    /// Takes any port for the admin API if `admin_port` is 0 or in use.
    pub fn start(upstreams: &Value, admin_port: u16) -> Result<Self, String> {
        let store = tempfile::tempdir().map_err(|error| error.to_string())?;
        let start = |admin_port: u16| {
            let settings = json!({
                "listen": "127.0.0.1:0",
                "admin": format!("127.0.0.1:{admin_port}"),
                "store": store.path().join("store").to_string_lossy(),
                "workers": 1,
                "drain": "0s",
                "upstreams": upstreams,
            });
            let overrides = Overrides::default();
            config::parse("settings", &settings.to_string(), &overrides, &|_| None)
                .map(|loaded| Embedded::start(loaded.config))
                .map_err(|error| error.to_string())
        };
        let started = match start(admin_port)? {
            Err(ServeError::Listen(_)) if admin_port != 0 => start(0)?,
            started => started,
        };
        Ok(Self { running: started.map_err(|error| error.to_string())?, _store: store })
    }
}
