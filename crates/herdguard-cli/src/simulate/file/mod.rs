//! Finding and reading a scenario. The built-in ones are files like any other.

mod check;
mod shape;
mod values;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use herdguard_config::nearest;
use herdguard_sim::scenario::Scenario;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

/// It is a model of its own, and has no file.
pub const CONTENTION: &str = "contention";

const BUILT_IN: [(&str, &str); 3] = [
    ("retry-storm", include_str!("../scenarios/retry-storm.yaml")),
    ("runaway-loop", include_str!("../scenarios/runaway-loop.yaml")),
    ("herd", include_str!("../scenarios/herd.yaml")),
];

const MAX_BYTES: usize = 1 << 20;

const EXAMPLE: &str = "`herdguard simulate retry-storm --print` shows an example";

pub struct Titled {
    pub name: String,
    pub description: String,
    pub scenario: Scenario,
}

struct Mistake {
    line: Option<u64>,
    message: String,
}

/// The text of a built-in scenario, or else of the file.
pub fn text(path: &Path) -> Result<String, String> {
    if let Some((_, text)) = BUILT_IN.iter().find(|(name, _)| path.as_os_str() == *name) {
        return Ok((*text).to_owned());
    }
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
    {
        Ok(..=MAX_BYTES) => {}
        Ok(_) => return Err(format!("{} is larger than the limit of 1MiB", path.display())),
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(unknown(path)),
        Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // Text copied from a web page has no-break spaces, which YAML would take for letters.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}

fn unknown(path: &Path) -> String {
    let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).chain([CONTENTION]).collect();
    let given = path.display().to_string();
    let near = nearest(&given, names.iter().copied());
    let guess = near.map(|name| format!("did you mean `{name}`? ")).unwrap_or_default();
    format!("no scenario or file is called `{given}`; {guess}(built in: {})", names.join(", "))
}

/// The error has one mistake to a line.
pub fn load(path: &Path) -> Result<Titled, String> {
    let file_name = path.file_stem().unwrap_or_default().to_string_lossy();
    let root = parse(&text(path)?).map_err(|mistake| vec![mistake]);
    root.and_then(|root| check::scenario(&root, &file_name)).map_err(|mistakes| {
        let placed = mistakes.iter().map(|Mistake { line, message }| match line {
            Some(line) => format!("{}:{line}: {message}", path.display()),
            None => format!("{}: {message}", path.display()),
        });
        placed.collect::<Vec<_>>().join("\n")
    })
}

fn parse(text: &str) -> Result<shape::Root, Mistake> {
    let options = serde_saphyr::options! {
        reject_unsupported_tags: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: 8,
            max_nodes: 10_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    // Reading every document lets an empty one pass, such as a last `---` starts.
    let mut roots: Vec<shape::Root> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| explain(&error, text))?;
    let message = match (roots.pop(), roots.is_empty()) {
        (Some(root), true) => return Ok(root),
        (Some(_), false) => "it holds several YAML documents; keep one scenario to a file".into(),
        (None, _) => format!("it is empty; {EXAMPLE}"),
    };
    Err(Mistake { line: None, message })
}

fn explain(error: &Error, text: &str) -> Mistake {
    let line = error.location().map(|location| location.line());
    let message = match error.original_error() {
        Error::SerdeUnknownField { field, .. } if field == "upstreams" => {
            "this is a configuration and not a scenario; give it with --config".to_owned()
        }
        Error::SerdeUnknownField { field, expected, .. } => {
            let help = match nearest(field, expected.iter().copied()) {
                Some(key) if field.starts_with(&format!("{key}:")) => {
                    format!("write `{key}: `, with a space after the colon")
                }
                Some(key) => format!("did you mean `{key}`?"),
                None => format!("the keys here are {}", expected.join(", ")),
            };
            format!("unknown key {}; {help}", quoted(field))
        }
        Error::SerdeMissingField { field, .. } => format!("`{field}` is missing; {EXAMPLE}"),
        Error::Unexpected { expected, .. } => {
            let wanted = match expected {
                _ if expected.contains("mapping") => "keys and values, like `{min: 1s, max: 2s}`",
                _ if expected.contains("sequence") => "a list, with `- ` before each item",
                _ => "one value",
            };
            format!("expected {wanted}; {EXAMPLE}")
        }
        Error::Budget { .. } => "the file is over the limit of 10,000 values or 8 levels".into(),
        _ if text.lines().any(|line| line.starts_with("```")) => {
            "this is not valid YAML; remove the Markdown ``` lines".to_owned()
        }
        _ if text.lines().any(|line| line.trim_start_matches(' ').starts_with('\t')) => {
            "this is not valid YAML; indent with spaces, not tabs".to_owned()
        }
        other => format!("this is not valid YAML: {}", UserMessageFormatter.format_message(other)),
    };
    Mistake { line, message }
}

/// Short, and with nothing that a terminal would act on.
fn quoted(text: &str) -> String {
    const LONGEST: usize = 40;
    let start = text.chars().take(LONGEST).map(|c| if c.is_control() { '?' } else { c });
    let more = if text.chars().count() > LONGEST { "…" } else { "" };
    format!("`{}{more}`", start.collect::<String>())
}
