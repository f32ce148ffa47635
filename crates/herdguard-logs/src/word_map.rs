//! A map for the short words that are looked up many times on every line.

use foldhash::HashMap;

const SLOT_BITS: u32 = 9;

/// A word of up to 16 bytes, as numbers that compare and hash with no loop and no pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Short {
    head: u64,
    tail: u64,
    length: u8,
}

impl Short {
    /// The two ends of a word, which may overlap, are all of it.
    #[inline(always)]
    fn of(word: &str) -> Option<Self> {
        let bytes = word.as_bytes();
        let wide = |end: &[u8; 4]| u64::from(u32::from_le_bytes(*end));
        let (head, tail) = match bytes.len() {
            17.. => return None,
            8.. => (
                u64::from_le_bytes(*bytes.first_chunk()?),
                u64::from_le_bytes(*bytes.last_chunk()?),
            ),
            4.. => (wide(bytes.first_chunk()?), wide(bytes.last_chunk()?)),
            _ => (bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)), 0),
        };
        Some(Self { head, tail, length: bytes.len() as u8 })
    }

    fn slot(self) -> usize {
        let mixed = (self.head ^ self.tail.rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> (u64::BITS - SLOT_BITS)) as usize
    }
}

#[derive(Debug)]
pub(crate) struct WordMap<T> {
    all: HashMap<Box<str>, T>,
    /// The latest short word in each slot. Words that share one only cost a look in `all`.
    recent: Box<[Option<(Short, T)>; 1 << SLOT_BITS]>,
}

impl<T: Copy> Default for WordMap<T> {
    fn default() -> Self {
        Self { all: HashMap::default(), recent: Box::new([None; 1 << SLOT_BITS]) }
    }
}

impl<T: Copy> WordMap<T> {
    #[inline(always)]
    pub fn get(&mut self, word: &str) -> Option<T> {
        if let Some(short) = Short::of(word)
            && let Some((known, value)) = self.recent[short.slot()]
            && known == short
        {
            return Some(value);
        }
        self.recall(word)
    }

    #[inline(never)]
    fn recall(&mut self, word: &str) -> Option<T> {
        let value = *self.all.get(word)?;
        if let Some(short) = Short::of(word) {
            self.recent[short.slot()] = Some((short, value));
        }
        Some(value)
    }

    /// The word must be new.
    pub fn insert(&mut self, word: &str, value: T) {
        self.all.insert(word.into(), value);
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_that_differ_in_any_byte_or_in_length_are_kept_apart() {
        let differing = |length: usize| {
            (0..=length)
                .map(move |odd| (0..length).map(|n| if n == odd { 'b' } else { '\0' }).collect())
        };
        let words: Vec<String> = (0..20).flat_map(differing).collect();
        let mut map = WordMap::default();
        words.iter().enumerate().for_each(|(nth, word)| map.insert(word, nth));
        for (nth, word) in words.iter().enumerate() {
            assert_eq!([map.get(word), map.get(word)], [Some(nth); 2], "{word:?}");
        }
    }
}
