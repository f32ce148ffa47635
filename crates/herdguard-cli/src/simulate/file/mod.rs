//! Finding and reading a scenario. The built-in ones are files like any other.

mod conflicts;
mod read;
mod values;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use herdguard_config::document::{self, Source};
use herdguard_config::{Mistake, nearest};
use herdguard_core::policy::UpstreamPolicy;
use herdguard_sim::scenario::Scenario;

/// It is a model of its own, and has no file.
pub const CONTENTION: &str = "contention";

const BUILT_IN: [(&str, &str); 4] = [
    ("retry-storm", include_str!("../scenarios/retry-storm.yaml")),
    ("runaway-loop", include_str!("../scenarios/runaway-loop.yaml")),
    ("stuck-agent", include_str!("../scenarios/stuck-agent.yaml")),
    ("herd", include_str!("../scenarios/herd.yaml")),
];

const MAX_BYTES: usize = 1 << 20;

pub struct NamedScenario {
    pub name: String,
    pub description: String,
    pub scenario: Scenario,
    /// The guard's `spend` as it was written, and the settings that it gives.
    pub spend: Option<(String, Arc<UpstreamPolicy>)>,
}

/// The text of a built-in scenario, or else of the file.
pub fn source(path: &Path) -> Result<Source, String> {
    if let Some((_, text)) = BUILT_IN.iter().find(|(name, _)| path.as_os_str() == *name) {
        return Source::new(path, text).map_err(|error| error.to_string());
    }
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
    {
        Ok(..=MAX_BYTES) => {}
        Ok(_) => return Err(format!("{} is larger than the limit of 1MiB", path.display())),
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(unknown(path)),
        Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
    }
    Source::decode(path, &bytes).map_err(|error| error.to_string())
}

fn unknown(path: &Path) -> String {
    let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).chain([CONTENTION]).collect();
    let given = path.display().to_string();
    let near = nearest(&given, names.iter().copied());
    let guess = near.map(|name| format!("did you mean `{name}`? ")).unwrap_or_default();
    format!("no scenario or file is called `{given}`; {guess}(built in: {})", names.join(", "))
}

/// The error has one mistake to a line.
pub fn load(path: &Path) -> Result<NamedScenario, String> {
    let file_name = path.file_stem().unwrap_or_default().to_string_lossy();
    match document::read(&source(path)?, |reader, root| read::file(reader, root, &file_name)) {
        Ok(scenario) => scenario.ok_or_else(|| format!("{} is not a scenario", path.display())),
        Err(error) => {
            let lines = error.mistakes().iter().map(|mistake| describe(path, mistake));
            Err(lines.chain(error.omission()).collect::<Vec<_>>().join("\n"))
        }
    }
}

fn describe(path: &Path, mistake: &Mistake) -> String {
    let summary = match (mistake.message.split_once(": "), &mistake.help) {
        // With no excerpt to point at the place, the advice is more use than the parser's words.
        (Some((verdict, detail)), Some(help)) if mistake.rule == "syntax" => {
            format!("{verdict}; {help} ({detail})")
        }
        _ => mistake.summary(),
    };
    match mistake.line {
        Some(line) => format!("{}:{line}: {summary}", path.display()),
        None => format!("{}: {summary}", path.display()),
    }
}
