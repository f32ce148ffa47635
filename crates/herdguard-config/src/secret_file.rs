//! `${file:PATH}`: a value that is kept in a file, as Docker and Kubernetes mount a secret.

use std::io::Read;
use std::path::Path;

use crate::fault::Fault;
use crate::source::open_file;

/// Room for the longest value in UTF-16, with some blank lines.
const MAX_BYTES: usize = 32 << 10;

/// The file's one line. No fault quotes any of it.
pub(crate) fn read(folder: &Path, name: &str) -> Result<String, Fault> {
    let path = folder.join(name);
    let refuse = |rule, problem: &str| Fault::new(rule, format!("{} {problem}", path.display()));
    let mut bytes = Vec::new();
    let read =
        open_file(&path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| {
        refuse("unreadable", &format!("cannot be read: {error}"))
            .help("a relative path starts from the folder of the configuration file")
    })?;
    let alone = "keep the value in it, and nothing else";
    if bytes.len() > MAX_BYTES {
        return Err(refuse("too-large", "is larger than the limit of 32KiB").help(alone));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.trim();
    if is_malformed || text.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        Err(refuse("invalid-value", "is not plain text").help("save it as UTF-8"))
    } else if text.is_empty() {
        Err(refuse("invalid-value", "is empty"))
    } else if text.contains(['\n', '\r']) {
        Err(refuse("invalid-value", "has more than one line").help(alone))
    } else {
        Ok(text.to_owned())
    }
}
