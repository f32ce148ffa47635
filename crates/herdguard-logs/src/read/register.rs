//! Gives names the small numbers that records hold.

use crate::word_map::WordMap;

/// Stands for all the names past a limit.
pub(crate) const OTHERS: &str = "(others)";

/// Numbers names, up to a limit past which they share the last number.
pub(super) struct Register {
    pub numbers: WordMap<usize>,
    pub names: Vec<String>,
    most: usize,
}

impl Register {
    pub fn new(most: usize) -> Self {
        Self { numbers: WordMap::default(), names: vec![String::new()], most }
    }

    /// The empty name is zero.
    pub fn number(&mut self, name: &str, shown: fn(&str) -> String) -> usize {
        if name.is_empty() {
            return 0;
        }
        if let Some(number) = self.numbers.get(name) {
            return number;
        }
        if self.names.len() < self.most {
            self.numbers.insert(name, self.names.len());
            self.names.push(shown(name));
        } else if self.names.len() == self.most {
            self.names.push(OTHERS.to_owned());
        }
        self.names.len() - 1
    }
}
