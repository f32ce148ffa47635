//! What is wrong with a configuration, or unwise in it.

use std::error::Error;
use std::fmt;

use miette::{Diagnostic, LabeledSpan, SourceCode};

use super::excerpt::Excerpt;

/// A setting that works, but probably not as its author hopes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    pub rule: &'static str,
    pub message: String,
    pub file: Option<String>,
    pub line: Option<usize>,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_place(f, self.file.as_deref(), self.line)?;
        write!(f, "{} [{}]", self.message, self.rule)
    }
}

fn write_place(f: &mut fmt::Formatter<'_>, file: Option<&str>, line: Option<usize>) -> fmt::Result {
    file.zip(line).map_or(Ok(()), |(file, line)| write!(f, "{file}:{line}: "))
}

/// One reason why a configuration cannot be used. No part of it holds a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mistake {
    pub rule: &'static str,
    pub message: String,
    pub help: Option<String>,
    pub file: Option<String>,
    pub line: Option<usize>,
    pub(super) excerpt: Option<Excerpt>,
}

impl Mistake {
    /// What is wrong and what to do about it, on one line.
    pub fn summary(&self) -> String {
        match &self.help {
            Some(help) => format!("{}; {help}", self.message),
            None => self.message.clone(),
        }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Mistake {}

impl Diagnostic for Mistake {
    fn help<'a>(&'a self) -> Option<Box<dyn fmt::Display + 'a>> {
        Some(Box::new(self.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.excerpt.as_ref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(self.excerpt.as_ref()?.label())))
    }
}

/// The mistakes in a configuration, in the order of their lines. There is at least one.
///
/// `Display` lists them one to a line, and each is a related diagnostic with its own excerpt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError {
    mistakes: Vec<Mistake>,
    cut_short: bool,
}

impl ConfigError {
    pub(super) fn new(mut mistakes: Vec<Mistake>, cut_short: bool) -> Self {
        mistakes.sort_by_key(|mistake| {
            (mistake.line.unwrap_or(usize::MAX), mistake.excerpt.as_ref().map(Excerpt::column))
        });
        Self { mistakes, cut_short }
    }

    pub fn mistakes(&self) -> &[Mistake] {
        &self.mistakes
    }

    /// What to say after the list, if there were more mistakes than it holds.
    pub fn omission(&self) -> Option<String> {
        let shown = self.mistakes.len();
        self.cut_short
            .then(|| format!("only {shown} mistakes are shown; mend them to see the rest"))
    }
}

impl From<Mistake> for ConfigError {
    fn from(mistake: Mistake) -> Self {
        Self::new(vec![mistake], false)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, mistake) in self.mistakes.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            write_place(f, mistake.file.as_deref(), mistake.line)?;
            f.write_str(&mistake.summary())?;
        }
        self.omission().map_or(Ok(()), |note| write!(f, "\n{note}"))
    }
}

impl Error for ConfigError {}

impl Diagnostic for ConfigError {
    fn related<'a>(&'a self) -> Option<Box<dyn Iterator<Item = &'a dyn Diagnostic> + 'a>> {
        Some(Box::new(self.mistakes.iter().map(|mistake| mistake as &dyn Diagnostic)))
    }
}
