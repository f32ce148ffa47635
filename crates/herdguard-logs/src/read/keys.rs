//! Chooses the key among fields whose names say nothing, by how their values behave.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

const MAX_FIELDS: usize = 64;
const RECENT: usize = 1024;

#[derive(Default)]
pub(super) struct Candidates(HashMap<Box<str>, Field>);

struct Field {
    /// The hashes of recent values, each in the place that its hash gives.
    recent: Vec<u64>,
    lines: u64,
    new_values: u64,
    troubled: u64,
    troubled_repeats: u64,
}

impl Candidates {
    pub fn add(&mut self, pairs: &str, troubled: bool) {
        for (name, value) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            if self.0.len() < MAX_FIELDS && !self.0.contains_key(name) {
                let recent = vec![0; RECENT];
                let field =
                    Field { recent, lines: 0, new_values: 0, troubled: 0, troubled_repeats: 0 };
                self.0.insert(name.into(), field);
            }
            let Some(field) = self.0.get_mut(name) else { continue };
            let hash = xxh3_64(value.as_bytes());
            let repeated =
                std::mem::replace(&mut field.recent[hash as usize % RECENT], hash) == hash;
            field.lines += 1;
            field.new_values += u64::from(!repeated);
            field.troubled += u64::from(troubled);
            field.troubled_repeats += u64::from(troubled && repeated);
        }
    }

    /// A key comes back when calls fail, unlike a trace's id, and takes many values, unlike a
    /// region. Returns ` name=`, as it is found among a record's loose pairs.
    pub fn best(&self) -> Option<String> {
        let most = self.0.values().map(|field| field.lines).max()?;
        let common = self.0.iter().filter(|(_, field)| field.lines * 4 >= most);
        let best = common.max_by_key(|&(name, field)| {
            let comes_back = field.troubled_repeats * 5 > field.troubled;
            (comes_back && field.new_values > 1, field.new_values, name)
        });
        best.map(|(name, _)| format!(" {name}="))
    }
}
