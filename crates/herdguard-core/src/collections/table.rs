//! A table of fingerprints whose size is capped, however many distinct requests there are.

use crate::call::Fingerprint;

const WAYS: usize = 4;
const FEWEST_SETS: usize = 8;
const MAX_SETS: usize = 1024;

type Set<T> = [Option<(Fingerprint, T)>; WAYS];

/// A set-associative cache. It starts small, so that a thousand quiet upstreams cost little.
#[derive(Debug)]
pub(crate) struct FingerprintTable<T> {
    sets: Vec<Set<T>>,
}

impl<T> FingerprintTable<T> {
    pub fn new() -> Self {
        Self { sets: Self::empty(FEWEST_SETS) }
    }

    fn empty(sets: usize) -> Vec<Set<T>> {
        (0..sets).map(|_| [const { None }; WAYS]).collect()
    }

    /// The multiplication spreads keys that are not hashes, such as a simulation's counters.
    fn index(&self, key: Fingerprint) -> usize {
        (key.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize & (self.sets.len() - 1)
    }

    pub fn get(&self, key: Fingerprint) -> Option<&T> {
        let mut set = self.sets[self.index(key)].iter().flatten();
        set.find(|(held, _)| *held == key).map(|(_, value)| value)
    }

    /// Finds or adds an entry. A full set loses the entry of least `worth`; `None` marks one that
    /// has expired, and the table grows before it loses any other.
    pub fn entry<W: Ord>(
        &mut self,
        key: Fingerprint,
        worth: impl Fn(&T) -> Option<W>,
        new: impl FnOnce() -> T,
    ) -> &mut T {
        let (index, way) = loop {
            let index = self.index(key);
            let set = &self.sets[index];
            if let Some(way) = set.iter().position(|e| e.as_ref().is_some_and(|e| e.0 == key)) {
                break (index, way);
            }
            let worth_of = |way: &usize| set[*way].as_ref().and_then(|(_, value)| worth(value));
            let way = (0..WAYS).min_by_key(worth_of).unwrap_or(0);
            if worth_of(&way).is_none() || self.sets.len() >= MAX_SETS {
                self.sets[index][way] = None;
                break (index, way);
            }
            self.grow();
        };
        &mut self.sets[index][way].get_or_insert_with(|| (key, new())).1
    }

    fn grow(&mut self) {
        let doubled = Self::empty(self.sets.len() * 2);
        for entry in std::mem::replace(&mut self.sets, doubled).into_iter().flatten().flatten() {
            let index = self.index(entry.0);
            if let Some(free) = self.sets[index].iter_mut().find(|way| way.is_none()) {
                *free = Some(entry);
            }
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Fingerprint, &mut T)> {
        self.sets.iter_mut().flatten().flatten().map(|(key, value)| (*key, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_keys_neither_grows_the_table_nor_evicts_what_matters() {
        let mut table = FingerprintTable::new();
        *table.entry(Fingerprint(7), |&worth| Some(worth), || 0) = 9;
        for key in 100..200_000 {
            table.entry(Fingerprint(key), |&worth| Some(worth), || 1);
        }
        assert_eq!(table.get(Fingerprint(7)), Some(&9));
        assert_eq!(table.iter_mut().count(), MAX_SETS * WAYS);
    }
}
