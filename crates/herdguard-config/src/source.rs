//! The text of a configuration, and positions in it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::error::{ConfigError, Mistake};
use super::excerpt::Excerpt;
use super::fault::{Fault, Span};

const MAX_BYTES: usize = 4 << 20;

/// Opens a file that the configuration names.
pub(crate) fn open_file(path: &Path) -> io::Result<File> {
    // The kind comes first, as opening a named pipe would block.
    if fs::metadata(path)?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("not a file"))
    }
}

/// The default stands for no file at all.
#[derive(Default)]
pub struct Source {
    path: Option<PathBuf>,
    text: String,
    newlines: Vec<usize>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| {
            let message = format!("cannot read {}: {error}", path.display());
            Self::refuse(path, Fault::new("unreadable", message))
        })?;
        Self::decode(path, &bytes)
    }

    /// For a file that the caller has read itself.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::check_size(path, bytes.len())?;
        // Undecodable bytes are harmless in a comment, and the reader refuses them in a value.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        Self::new(path, &text)
    }

    pub fn new(path: &Path, text: &str) -> Result<Self, ConfigError> {
        Self::check_size(path, text.len())?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        // Text copied from a web page has no-break spaces, which YAML would take for letters.
        let text = text.replace('\u{a0}', " ");
        let newlines = text.match_indices('\n').map(|(at, _)| at).collect();
        Ok(Self { path: Some(path.to_owned()), text, newlines })
    }

    fn check_size(path: &Path, bytes: usize) -> Result<(), ConfigError> {
        if bytes <= MAX_BYTES {
            return Ok(());
        }
        let message = format!("{} is larger than the limit of 4MiB", path.display());
        Err(Self::refuse(path, Fault::new("too-large", message)))
    }

    fn refuse(path: &Path, fault: Fault) -> ConfigError {
        Self { path: Some(path.to_owned()), ..Self::default() }.locate(fault).into()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn at(&self, span: Span) -> &str {
        self.text.get(span.start..span.end).unwrap_or_default()
    }

    pub fn name(&self) -> Option<String> {
        self.path.as_ref().map(|path| path.display().to_string())
    }

    pub fn folder(&self) -> &Path {
        self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    /// Counts from 1.
    pub fn line_of(&self, span: Span) -> usize {
        self.newlines.partition_point(|&newline| newline < span.start) + 1
    }

    /// The text on the span's first line that comes before the span, and after it.
    pub fn around(&self, span: Span) -> (&str, &str) {
        let before = self.text.get(..span.start).unwrap_or_default();
        let from = self.text.get(span.start..).unwrap_or_default();
        let rest = from.split('\n').next().unwrap_or_default();
        let after = rest.get(span.end.saturating_sub(span.start)..).unwrap_or_default();
        (before.rsplit('\n').next().unwrap_or_default(), after)
    }

    pub fn locate(&self, fault: Fault) -> Mistake {
        let excerpt = fault.span.map(|span| {
            let (before, after) = self.around(span);
            let file = self.name().unwrap_or_default();
            Excerpt::new(file, self.line_of(span), before, fault.shown.as_deref(), after)
        });
        Mistake {
            rule: fault.rule,
            message: fault.message,
            help: fault.help,
            file: self.name().filter(|_| !fault.in_flag),
            line: fault.span.map(|span| self.line_of(span)),
            excerpt,
        }
    }
}
