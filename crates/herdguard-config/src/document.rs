//! The configuration's reader, for other YAML files such as a scenario.

use crate::error::ConfigError;
pub use crate::fault::Fault;
pub use crate::key::{Keys, Section};
use crate::reader::Dialect;
pub use crate::reader::{Fields, Reader};
pub use crate::source::Source;
use crate::yaml;
pub use crate::yaml::Node;

/// Gives what `read` makes of the file's root, unless it reports a mistake. `${VAR}` is plain text.
pub fn read<T>(
    source: &Source,
    read: impl FnOnce(&mut Reader, &Node) -> T,
) -> Result<T, ConfigError> {
    let root = yaml::parse(source)?;
    let mut reader = Reader::new(source, &root, Dialect::Plain);
    let value = read(&mut reader, &root);
    reader.finish().map(|_| value)
}
