//! The limit on the memory that inherited lists may take.

use crate::fault::Fault;
use crate::reader::Reader;

const MAX_BYTES: usize = 64 << 20;

/// Every upstream and route gets a copy of the lists that it inherits, so a small file could
/// otherwise ask for gigabytes.
#[derive(Default)]
pub(super) struct CopyBudget {
    spent: usize,
}

impl CopyBudget {
    /// Whether there is room for one more copy of this size.
    pub fn covers(&mut self, reader: &mut Reader, bytes: usize) -> bool {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > MAX_BYTES {
            let message = "the lists that upstreams and routes inherit come to more than 64MiB";
            let help = "move long lists to the upstreams and routes that need them";
            reader.report(Fault::new("too-large", message).help(help));
        }
        self.spent <= MAX_BYTES
    }
}

pub(super) fn bytes_of(texts: &[String]) -> usize {
    size_of_val(texts) + texts.iter().map(String::len).sum::<usize>()
}
