//! The heaviest of any number of names, in bounded memory.
//!
//! This is the Misra-Gries summary, for several measures at once and with its evictions in batches.
//! A name that has more than one part in `KEPT + 1` of a measure is never lost, and no count is
//! short by more than that part.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

/// Up to this many names, every count is exact.
pub const CAPACITY: usize = 512;

pub struct Table<K, V, const N: usize> {
    rows: HashMap<K, Row<V, N>>,
    pub has_evicted: bool,
}

struct Row<V, const N: usize> {
    value: V,
    /// Since the row was made.
    counts: [u64; N],
    /// The counts, less what each eviction has taken off. Without that, names that were heavy once
    /// would keep out one that is heavy now.
    weights: [u64; N],
}

impl<K, V, const N: usize> Default for Table<K, V, N> {
    fn default() -> Self {
        Self { rows: HashMap::default(), has_evicted: false }
    }
}

impl<K: Hash + Eq, V: Clone, const N: usize> Table<K, V, N> {
    /// For each measure. An eviction so frees at least half of the table.
    const KEPT: usize = CAPACITY / 2 / N;

    /// `value` is cloned only for a new name.
    pub fn add(&mut self, key: K, value: &V, amounts: [u64; N]) {
        match self.rows.entry(key) {
            Entry::Occupied(entry) => {
                let row = entry.into_mut();
                for (measure, amount) in amounts.into_iter().enumerate() {
                    row.counts[measure] = row.counts[measure].saturating_add(amount);
                    row.weights[measure] = row.weights[measure].saturating_add(amount);
                }
            }
            Entry::Vacant(entry) => {
                entry.insert(Row { value: value.clone(), counts: amounts, weights: amounts });
                if self.rows.len() > CAPACITY {
                    self.evict();
                }
            }
        }
    }

    #[cold]
    fn evict(&mut self) {
        for measure in 0..N {
            let mut weights: Vec<_> = self.rows.values().map(|row| row.weights[measure]).collect();
            let (_, &mut cut, _) = weights.select_nth_unstable_by(Self::KEPT, |a, b| b.cmp(a));
            for row in self.rows.values_mut() {
                row.weights[measure] = row.weights[measure].saturating_sub(cut);
            }
        }
        self.rows.retain(|_, row| row.weights != [0; N]);
        self.has_evicted = true;
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V, [u64; N])> {
        self.rows.iter().map(|(key, row)| (key, &row.value, row.counts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Counts = Table<u64, (), 3>;

    const HEAVY: u64 = u64::MAX;

    fn counts_of(table: &Counts, name: u64) -> Option<[u64; 3]> {
        table.iter().find(|(key, ..)| **key == name).map(|(.., counts)| counts)
    }

    #[test]
    fn counts_are_exact_until_the_table_is_full() {
        let mut table = Counts::default();
        for call in 0..CAPACITY as u64 * 3 {
            table.add(call % CAPACITY as u64, &(), [1, 0, 2]);
        }
        assert_eq!(table.iter().filter(|(.., counts)| *counts == [3, 0, 6]).count(), CAPACITY);
        assert!(!table.has_evicted);
    }

    #[test]
    fn a_name_with_one_call_in_a_hundred_is_kept_among_a_million() {
        let mut table = Counts::default();
        for name in 0..1_000_000 {
            table.add(name, &(), [1, 0, 0]);
            if name % 100 == 0 {
                table.add(HEAVY, &(), [1, 0, 0]);
            }
        }
        assert_eq!(counts_of(&table, HEAVY), Some([10_000, 0, 0]));
        assert!(table.has_evicted && table.rows.capacity() <= CAPACITY * 4);
    }

    #[test]
    fn a_name_that_is_heavy_only_in_failures_is_kept() {
        let mut table = Counts::default();
        table.add(HEAVY, &(), [1, 1, 0]);
        for name in 0..10_000 {
            table.add(name, &(), [5, 0, 0]);
        }
        assert_eq!(counts_of(&table, HEAVY), Some([1, 1, 0]));
    }

    #[test]
    fn names_that_were_heavy_do_not_keep_out_one_that_is_heavy_now() {
        let mut table = Counts::default();
        for name in 0..Counts::KEPT as u64 {
            table.add(name, &(), [1000, 0, 0]);
        }
        for name in 1000..101_000 {
            table.add(if name % 10 == 0 { HEAVY } else { name }, &(), [1, 0, 0]);
        }
        let calls = 100_000 + 1000 * Counts::KEPT as u64;
        let [counted, ..] = counts_of(&table, HEAVY).unwrap();
        assert!(counted <= 10_000 && 10_000 - counted <= calls / (Counts::KEPT as u64 + 1));
    }
}
