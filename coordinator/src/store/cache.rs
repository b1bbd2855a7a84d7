//! Holds parsed copies of JSON columns that never change, so that each call need not parse them.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde::de::DeserializeOwned;

use crate::error::Result;

/// The cache is emptied when the JSON behind its values would exceed this size. That is room for
/// the results of the largest ranking, at 6 KB each.
const MAX_JSON_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct JsonCache<K, V>(Arc<Mutex<Entries<K, V>>>);

struct Entries<K, V> {
    values: HashMap<K, Arc<V>>,
    json_bytes: usize,
}

impl<K: Eq + Hash, V: DeserializeOwned> JsonCache<K, V> {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Entries { values: HashMap::new(), json_bytes: 0 })))
    }

    pub(super) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.entries().values.get(key).cloned()
    }

    /// Parses `json`, caches the value and returns it.
    pub(super) fn insert(&self, key: K, json: &str) -> Result<Arc<V>> {
        Ok(self.insert_parsed(key, serde_json::from_str(json)?, json.len()))
    }

    /// Caches a value that was parsed from this many bytes, and returns it.
    pub(super) fn insert_parsed(&self, key: K, value: V, json_bytes: usize) -> Arc<V> {
        let value = Arc::new(value);
        let mut entries = self.entries();
        if entries.json_bytes + json_bytes > MAX_JSON_BYTES {
            entries.values.clear();
            entries.json_bytes = 0;
        }
        entries.values.insert(key, Arc::clone(&value));
        entries.json_bytes += json_bytes;
        value
    }

    fn entries(&self) -> MutexGuard<'_, Entries<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_makes_room_for_a_new_value() {
        let cache = JsonCache::<u8, u8>::new();
        let half_full = format!("7{}", " ".repeat(MAX_JSON_BYTES / 2));
        cache.insert(1, &half_full).unwrap();
        cache.insert(2, "8").unwrap();
        assert_eq!([1, 2].map(|key| cache.get(&key)), [7, 8].map(|value| Some(Arc::new(value))));
        cache.insert(3, &half_full).unwrap();
        assert_eq!([1, 3].map(|key| cache.get(&key)), [None, Some(Arc::new(7))]);
    }
}
