//! A mistake as it is first reported, and its position in the text.

/// A range of bytes in the text of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

/// A mistake as the code that finds it describes it, before its line is looked up.
pub struct Fault {
    pub rule: &'static str,
    pub message: String,
    pub help: Option<String>,
    pub span: Option<Span>,
    /// What the excerpt may print in place of the span. Nothing is printed unless it is given.
    pub shown: Option<String>,
    pub in_flag: bool,
}

impl Fault {
    pub fn new(rule: &'static str, message: impl Into<String>) -> Self {
        Self { rule, message: message.into(), help: None, span: None, shown: None, in_flag: false }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}
