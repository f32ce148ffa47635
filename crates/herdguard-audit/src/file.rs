//! The audit of one file.

use std::path::Path;

use crate::code::{self, Language};
use crate::finding::{Finding, Refusal, Severity};
use crate::settings::{self, Format};
use crate::text;

/// Smaller files are parsed whatever they hold. It costs little, and a broken one gets named.
const ALWAYS_PARSED_BYTES: usize = 4096;
const MINIFIED_MEAN_LINE: usize = 500;
const RETRY_WORDS: &[&str] = &["retry", "tries", "attempt", "backoff"];
const CALL_WORDS: &[&str] = &[
    "requests",
    "httpx",
    "aiohttp",
    "urlopen",
    "axios",
    "fetch(",
    "got(",
    "got.",
    "net/http",
    "sleep",
    "status",
    "openai",
    "stripe",
    "boto3",
    "anthropic",
    "429",
    "401",
    "rate limit",
    "ratelimit",
    "settimeout",
    "while true",
    "while (true",
    "while(true",
    "for (;;",
    "for {",
];

/// Calls through a client that another file makes.
const CLIENT_CALLS: &[&str] = &["session.", "client.", "api.", "http.", "request("];

#[derive(Debug, Clone, Copy)]
pub enum FileKind {
    Code(Language),
    Settings(Format),
}

impl FileKind {
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        Some(match name.rsplit_once('.')?.1 {
            "py" => Self::Code(Language::Python),
            "js" | "jsx" | "mjs" | "cjs" => Self::Code(Language::JavaScript),
            "ts" | "mts" | "cts" => Self::Code(Language::TypeScript),
            "tsx" => Self::Code(Language::Tsx),
            "go" => Self::Code(Language::Go),
            "yaml" | "yml" => Self::Settings(Format::Yaml),
            "json" => Self::Settings(Format::Json),
            "toml" => Self::Settings(Format::Toml),
            "properties" => Self::Settings(Format::Properties),
            "env" => Self::Settings(Format::Env),
            _ if name.starts_with(".env.") => Self::Settings(Format::Env),
            _ => return None,
        })
    }
}

#[derive(Debug, Default)]
pub struct Audited {
    pub findings: Vec<Finding>,
    pub ignored: usize,
    pub lines: usize,
    /// Why a part of the file was not judged.
    pub gap: Option<String>,
}

pub fn audit(file: &str, kind: FileKind, bytes: &[u8]) -> Result<Audited, Refusal> {
    let source = text::decode(bytes)?;
    let lines: Vec<&str> = source.lines().collect();
    let mut audited = Audited { lines: lines.len(), ..Audited::default() };
    let is_code = matches!(kind, FileKind::Code(_));
    if source.len() > ALWAYS_PARSED_BYTES {
        if is_code && source.len() > lines.len() * MINIFIED_MEAN_LINE {
            return Err(Refusal::Minified);
        }
        let may_call = || {
            text::has(&source, CALL_WORDS)
                || text::has(&source, CLIENT_CALLS) && text::has(&source, &["catch", "except"])
        };
        if !(text::has(&source, RETRY_WORDS) || is_code && may_call()) {
            return Ok(audited);
        }
    }
    let quote = |line: usize| text::excerpt(lines.get(line.saturating_sub(1)).unwrap_or(&""));
    let mut flaws = match kind {
        FileKind::Code(language) => {
            let (flaws, gap) = code::audit(&source, language)?;
            audited.gap = gap;
            flaws.into_iter().map(|flaw| (quote(flaw.line), flaw)).collect()
        }
        FileKind::Settings(format) => settings::audit(&source, format)?,
    };
    flaws.sort_by_key(|(_, flaw)| (flaw.line, flaw.rule));
    flaws.dedup_by(|a, b| (a.1.line, a.1.rule, &a.0) == (b.1.line, b.1.rule, &b.0));
    for (code, flaw) in flaws {
        if [flaw.line, flaw.head].iter().any(|&line| text::is_ignored(&lines, line, flaw.rule)) {
            audited.ignored += 1;
            continue;
        }
        audited.findings.push(Finding {
            rule: flaw.rule,
            severity: if flaw.doubtful { Severity::Medium } else { flaw.rule.severity() },
            decision: 0,
            head: flaw.head,
            message: flaw.message,
            file: file.to_owned(),
            line: flaw.line,
            code,
            reason: flaw.rule.reason(),
            fix: flaw.fix,
            attempts: flaw.attempts,
        });
    }
    Ok(audited)
}
