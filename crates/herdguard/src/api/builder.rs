//! Settings in code. They are written out as YAML and read back, so that there is one validator.

use std::fmt;
use std::time::Duration;

use herdguard_config::units::format_duration;
use herdguard_config::{self as config, Mistake, Overrides, process_env};
use serde_json::Value;

use crate::{Config, Guard, SetupError};

/// An upstream must have a URL, but the library never calls it.
const NO_URL: &str = "https://upstream.invalid";

/// Deeper than any setting.
const MAX_LEVELS: usize = 8;

/// Sets up one guard in code, with the defaults and the checks of the YAML.
///
/// As in the YAML, giving a setting twice is a mistake. Mistakes are reported by
/// [`start`](Self::start).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), herdguard::SetupError> {
/// let guard = herdguard::Guard::builder("courier")
///     .rate("60/s")
///     .quota("100000/month")
///     .in_memory()
///     .set("retry.non_idempotent", "keyed")
///     .set("routes", "[{name: reserve, path: /v1/slots, cost: 5}]")
///     .start()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "nothing is guarded until it is started"]
pub struct Builder {
    name: String,
    /// Each setting's path from the top of the file, and its value as YAML.
    settings: Vec<(Vec<String>, String)>,
    in_memory: bool,
}

impl Builder {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), settings: Vec::new(), in_memory: false }
    }

    /// Sets `rate.limit`, such as `60/s` or `5000/hour`.
    pub fn rate(self, rate: &str) -> Self {
        self.set("rate.limit", &literal(rate))
    }

    /// Sets `quota`, such as `100000/month`. It needs [`store`](Self::store) or
    /// [`in_memory`](Self::in_memory).
    pub fn quota(self, quota: &str) -> Self {
        self.set("quota", &literal(quota))
    }

    /// Sets `concurrency.limit`: how many attempts may be in progress at once.
    pub fn concurrency(self, limit: u32) -> Self {
        self.set("concurrency.limit", &limit.to_string())
    }

    /// Sets `retry.attempts`: 1 to 10, the first included.
    pub fn attempts(self, attempts: u32) -> Self {
        self.set("retry.attempts", &attempts.to_string())
    }

    /// Sets `timeout.total`, which covers all of a call's attempts and waits.
    pub fn timeout(self, total: Duration) -> Self {
        self.set("timeout.total", &format_duration(total))
    }

    /// Sets any key of an upstream, such as `breaker.wait`, to a value that is written in YAML.
    pub fn set(mut self, key: &str, yaml: &str) -> Self {
        let path = ["upstreams", &self.name].into_iter().chain(key.splitn(MAX_LEVELS, '.'));
        self.settings.push((path.map(str::to_owned).collect(), yaml.to_owned()));
        self
    }

    /// Sets `store`: a folder, which one guard at a time can use, or a `redis://` URL, through
    /// which guards and proxies share their limits.
    pub fn store(mut self, location: &str) -> Self {
        self.settings.push((vec!["store".to_owned()], literal(location)));
        self
    }

    /// As [`Config::in_memory`].
    pub fn in_memory(self) -> Self {
        Self { in_memory: true, ..self }
    }

    /// Checks the settings, and starts the guard on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, and as for [`Config::start`].
    pub async fn start(mut self) -> Result<Guard, SetupError> {
        if !self.settings.iter().any(|(path, _)| path.get(2).is_some_and(|key| key == "url")) {
            self = self.set("url", NO_URL);
        }
        let settings = self.settings.iter().map(|(path, yaml)| (path.as_slice(), yaml.as_str()));
        let yaml = mapping(settings.collect(), "");
        // Line numbers would point into text that the user never saw.
        let mut loaded =
            config::parse("", &yaml, &Overrides::default(), &process_env).map_err(|error| {
                let mistakes: Vec<_> = error.mistakes().iter().map(Mistake::summary).collect();
                SetupError::new(mistakes.join("\n"))
            })?;
        loaded.warnings.iter_mut().for_each(|warning| warning.line = None);
        let config = Config::new(loaded);
        let config = if self.in_memory { config.in_memory() } else { config };
        config.start().await?.get(&self.name)
    }
}

/// Leaves out the values, as a store's URL may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}

/// YAML that stands for exactly this text, with no variable expanded.
fn literal(text: &str) -> String {
    Value::from(text.replace("${", "$${")).to_string()
}

/// A key that has two values is written twice, for the reader to report.
fn mapping(mut settings: Vec<(&[String], &str)>, indent: &str) -> String {
    let (mut text, deeper) = (String::new(), format!("{indent}  "));
    while let Some(&([key, below @ ..], yaml)) = settings.first() {
        text += &format!("{indent}{}:\n", Value::from(key.as_str()));
        if below.is_empty() {
            // Indented, no line of a value can become a key of the mapping around it.
            text.extend(yaml.split(['\n', '\r']).flat_map(|line| [&deeper, line, "\n"]));
            settings.remove(0);
        } else {
            let within = settings.extract_if(.., |(path, _)| path.len() > 1 && path[0] == *key);
            text += &mapping(within.map(|(path, yaml)| (&path[1..], yaml)).collect(), &deeper);
        }
    }
    text
}
