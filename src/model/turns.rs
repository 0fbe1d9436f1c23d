//! The round-robin among namespaces, by which one's backlog delays another by a single item.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::key::Name;

/// A line for each namespace, in the order of `K`. The lines take turns, in the order of their names.
#[derive(Debug)]
pub struct Turns<K, V> {
    /// None is empty.
    lines: BTreeMap<Name, BTreeMap<K, V>>,
    served_last: Option<Name>,
}

impl<K, V> Default for Turns<K, V> {
    fn default() -> Self {
        Self {
            lines: BTreeMap::new(),
            served_last: None,
        }
    }
}

impl<K: Ord + Clone, V> Turns<K, V> {
    pub fn insert(&mut self, namespace: Name, key: K, value: V) {
        self.lines.entry(namespace).or_default().insert(key, value);
    }

    /// Takes an item out of turn.
    pub fn remove(&mut self, namespace: &str, key: &K) -> Option<V> {
        let line = self.lines.get_mut(namespace)?;
        let value = line.remove(key);
        if line.is_empty() {
            self.lines.remove(namespace);
        }
        value
    }

    /// The first item of the namespace whose turn it is, among those that `may_go`.
    pub fn pop(&mut self, may_go: impl Fn(&Name) -> bool) -> Option<(Name, K, V)> {
        let after = self.served_last.as_ref().map_or(Unbounded, Excluded);
        let later = self.lines.range::<Name, _>((after, Unbounded));
        let (namespace, line) = later.chain(&self.lines).find(|line| may_go(line.0))?;
        let (namespace, key) = (namespace.clone(), line.first_key_value()?.0.clone());
        let value = self.remove(&namespace, &key)?;
        self.served_last = Some(namespace.clone());
        Some((namespace, key, value))
    }

    /// Drops the first item of the longest line.
    pub fn shorten(&mut self) {
        let longest = self.lines.iter().max_by_key(|(_, line)| line.len());
        let first = longest.and_then(|(name, line)| Some((name, line.first_key_value()?.0)));
        if let Some((namespace, key)) = first.map(|(name, key)| (name.clone(), key.clone())) {
            self.remove(&namespace, &key);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}
