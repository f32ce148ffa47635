//! Reading the configuration again, and deciding what of it a running guard can take.

use std::sync::Arc;

use herdguard_config::{Config, ConfigError, Loaded};
use herdguard_proxy::PreparedEndpoints;
use tracing::warn;

/// Reads the configuration as it was read at the start.
pub type Load = Arc<dyn Fn() -> Result<Loaded, ConfigError> + Send + Sync>;

/// An error is a line for each reason. Files are read on another thread, as this one serves the
/// admin API and sends alerts.
pub async fn read(load: &Load, running: &Config) -> Result<(Config, PreparedEndpoints), String> {
    let (load, data_folder) = (Arc::clone(load), running.data_folder.clone());
    let read = tokio::task::spawn_blocking(move || {
        let mut loaded = load().map_err(|error| error.to_string())?;
        // It goes with `store`, which needs a restart. Another folder would mean another CA.
        loaded.config.data_folder = data_folder;
        let endpoints =
            PreparedEndpoints::all(&loaded.config).map_err(|error| error.to_string())?;
        Ok::<_, String>((loaded, endpoints))
    });
    let (Loaded { mut config, warnings }, endpoints) =
        read.await.map_err(|error| error.to_string())??;
    let fixed = keep_fixed(&mut config, running)?;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    for key in fixed {
        warn!("`{key}` has changed, which needs a restart; the old value stays until then");
    }
    Ok((config, endpoints))
}

pub fn calls_need_token(config: &Config) -> bool {
    config.token.is_some() || config.callers.need_token()
}

/// Puts back the settings that need a restart, and names those that differed.
fn keep_fixed(new: &mut Config, running: &Config) -> Result<Vec<&'static str>, String> {
    // The file was checked against its own addresses, which are not those that stay open.
    let admin_has_token = |config: &Config| config.token.is_some() || config.admin_token.is_some();
    let listeners = [
        ("listen", running.listen, new.listen, calls_need_token(running) && !calls_need_token(new)),
        ("admin", running.admin, new.admin, admin_has_token(running) && !admin_has_token(new)),
    ];
    let loses_tls = running.listen_tls.is_some() && new.listen_tls.is_none();
    for (key, open, written, loses_token) in listeners {
        if (loses_token || loses_tls) && open != written && !open.ip().to_canonical().is_loopback()
        {
            let lost = if loses_token { "token" } else { "TLS" };
            return Err(format!(
                "`{key}` needs a restart to change, and until then {open} would have no {lost}"
            ));
        }
    }
    fn keep<T: Clone + PartialEq>(new: &mut T, running: &T) -> bool {
        std::mem::replace(new, running.clone()) != *running
    }
    let changed = [
        ("listen", keep(&mut new.listen, &running.listen)),
        ("admin", keep(&mut new.admin, &running.admin)),
        ("store", keep(&mut new.store, &running.store)),
        ("workers", keep(&mut new.workers, &running.workers)),
        ("fleet_size", keep(&mut new.fleet_size, &running.fleet_size)),
    ];
    Ok(changed.into_iter().filter_map(|(key, changed)| changed.then_some(key)).collect())
}

#[cfg(test)]
mod tests {
    use herdguard_config::{self as config, Overrides};

    use super::*;

    fn config(top: &str) -> Config {
        let text = format!("upstreams: {{a: https://a.example}}\n{top}");
        config::parse("test.yaml", &text, &Overrides::default(), &|_| None).unwrap().config
    }

    #[test]
    fn settings_that_need_a_restart_are_named_and_kept() {
        let mut new = config("listen: 1\nstore: elsewhere\ndrain: 1s");
        assert_eq!(keep_fixed(&mut new, &config("")), Ok(vec!["listen", "store"]));
        assert_eq!((new.listen.port(), new.drain.as_secs()), (7480, 1));
    }

    #[test]
    fn a_public_listener_that_stays_open_keeps_its_token() {
        let running = config("listen: 0.0.0.0:1\nauth: {token: t}");
        assert!(keep_fixed(&mut config("listen: 1"), &running).is_err());
        assert!(keep_fixed(&mut config("listen: 0.0.0.0:1\nauth: none"), &running).is_ok());
    }

    #[test]
    fn the_admin_token_does_not_stand_in_for_the_callers_nor_theirs_for_it() {
        let admin = "auth: {admin_token: a}";
        let callers = "callers: {batch: {token: b}, default: {upstreams: []}}";
        for (key, guarding, other) in [("admin", admin, callers), ("listen", callers, admin)] {
            let running = config(&format!("{key}: 0.0.0.0:1\n{admin}\n{callers}"));
            assert!(keep_fixed(&mut config(&format!("{key}: 1\n{guarding}")), &running).is_ok());
            let refused = keep_fixed(&mut config(&format!("{key}: 1\n{other}")), &running);
            assert!(refused.unwrap_err().ends_with("0.0.0.0:1 would have no token"));
        }
    }
}
