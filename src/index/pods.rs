//! Every pod of the cluster, by key, by label and by Node.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hashbrown::HashTable;
use slab::Slab;

use crate::app::model::key::Key;
use crate::app::model::labels::Labels;
use crate::app::model::pod::Pod;

/// A pod's place in the slab. A list of these is a quarter the size of a list of names.
type Id = u32;

#[derive(Debug, Default)]
pub struct Pods {
    slab: Slab<Arc<Pod>>,
    /// By the hash of the pod's key, which is not stored a second time.
    ids: HashTable<Id>,
    hasher: RandomState,
    /// By the hash of a namespace and a label, or of a Node's name. Readers check what they find.
    lists: HashMap<u64, HashSet<Id>>,
    visits: AtomicU64,
}

impl Pods {
    pub fn set(&mut self, key: &Key, new: Option<Arc<Pod>>) {
        let (hash, known) = (self.hasher.hash_one(key), self.id_of(key));
        let Some(mut pod) = new else {
            if let Ok(entry) = self.ids.find_entry(hash, |id| Some(*id) == known) {
                let (id, _) = entry.remove();
                self.unlist(id);
                self.slab.try_remove(id as usize);
            }
            return;
        };
        let old = known.and_then(|id| self.slab.get(id as usize));
        let is_listed = old.is_some_and(|old| (&old.labels, &old.node) == (&pod.labels, &pod.node));
        let sibling = || {
            self.at(*self
                .labelled(&key.namespace, &pod.labels)
                .flatten()
                .min_by_key(|list| list.len())?
                .iter()
                .next()?)
        };
        let like = old.or_else(sibling);
        if let Some(pod) = Arc::get_mut(&mut pod) {
            if let Some(like) = like {
                share_text(pod, like);
            }
            let neighbour = pod
                .node
                .as_deref()
                .and_then(|node| self.on_node(node).next());
            if let Some(node) = neighbour.map(|neighbour| neighbour.node.clone()) {
                pod.node = node;
            }
        }
        let lists: Vec<u64> = if is_listed {
            Vec::new()
        } else {
            self.lists_of(&pod).collect()
        };
        let id = match known {
            Some(id) => {
                if !is_listed {
                    self.unlist(id);
                }
                self.slab[id as usize] = pod;
                id
            }
            None => {
                let id = self.slab.insert(pod) as Id;
                let rehash = |id: &Id| self.hasher.hash_one(&self.slab[*id as usize].key);
                self.ids.insert_unique(
                    self.hasher.hash_one(&self.slab[id as usize].key),
                    id,
                    rehash,
                );
                id
            }
        };
        for list in lists {
            self.lists.entry(list).or_default().insert(id);
        }
    }

    fn id_of(&self, key: &Key) -> Option<Id> {
        let has_key = |id: &Id| {
            self.slab
                .get(*id as usize)
                .is_some_and(|pod| pod.key == *key)
        };
        self.ids.find(self.hasher.hash_one(key), has_key).copied()
    }

    fn unlist(&mut self, id: Id) {
        let lists: Vec<u64> = self.lists_of(&self.slab[id as usize]).collect();
        for list in lists {
            if self
                .lists
                .get_mut(&list)
                .is_some_and(|ids| ids.remove(&id) && ids.is_empty())
            {
                self.lists.remove(&list);
            }
        }
    }

    fn lists_of(&self, pod: &Pod) -> impl Iterator<Item = u64> {
        let labels = pod
            .labels
            .iter()
            .map(|label| self.label_list(&pod.key.namespace, label));
        labels.chain(pod.node.as_deref().map(|node| self.hasher.hash_one(node)))
    }

    fn label_list(&self, namespace: &str, label: (&str, &str)) -> u64 {
        self.hasher.hash_one((namespace, label))
    }

    /// The list of each label; `None` where no pod has it.
    fn labelled<'a>(
        &'a self,
        namespace: &str,
        labels: &Labels,
    ) -> impl Iterator<Item = Option<&'a HashSet<Id>>> {
        labels
            .iter()
            .map(move |label| self.lists.get(&self.label_list(namespace, label)))
    }

    fn at(&self, id: Id) -> Option<&Arc<Pod>> {
        self.visits.fetch_add(1, Ordering::Relaxed);
        self.slab.get(id as usize)
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.at(self.id_of(key)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.visits
            .fetch_add(self.slab.len() as u64, Ordering::Relaxed);
        self.slab.iter().map(|entry| entry.1)
    }

    /// The pods that have the rarest label of a selector: all that it selects, and some more.
    pub fn candidates<'a>(
        &'a self,
        namespace: &str,
        selector: &Labels,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let lists = self.labelled(namespace, selector);
        self.listed(
            lists
                .min_by_key(|list| list.map_or(0, HashSet::len))
                .flatten(),
        )
    }

    pub fn on_node<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        let pods = self.listed(self.lists.get(&self.hasher.hash_one(node)));
        pods.filter(move |pod| pod.node.as_deref() == Some(node))
    }

    fn listed<'a>(
        &'a self,
        list: Option<&'a HashSet<Id>>,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        list.into_iter()
            .flatten()
            .filter_map(|id| self.at(*id))
            .map(|pod| &**pod)
    }

    pub fn charge(&self, visits: usize) {
        self.visits.fetch_add(visits as u64, Ordering::Relaxed);
    }

    /// How many times a pod has been looked up.
    pub fn visits(&self) -> u64 {
        self.visits.load(Ordering::Relaxed)
    }
}

/// Has `pod` use the other's copy of the text that they have in common, as the pods of a workload do.
fn share_text(pod: &mut Pod, other: &Pod) {
    fn share<T: Clone + PartialEq>(own: &mut T, other: &T) {
        if own == other {
            *own = other.clone();
        }
    }
    share(&mut pod.key.namespace, &other.key.namespace);
    share(&mut pod.labels, &other.labels);
    share(&mut pod.ports, &other.ports);
    for (own, other) in pod.gates.iter_mut().zip(&other.gates) {
        share(&mut own.name, &other.name);
    }
}
