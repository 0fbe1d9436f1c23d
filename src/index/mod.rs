//! The slim index: the cluster as the controller knows it, with the look-ups that its rules need.
//!
//! Applying a change, and finding what it touches, cost the same whatever the cluster's size.

mod change;
mod pods;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use self::change::Change;
use self::pods::Pods;
use crate::app::api::group::ReadinessGroup;
use crate::app::model::drain::successor::Successor;
use crate::app::model::early::Slice;
use crate::app::model::key::{Key, Name};
pub use crate::app::model::links::Links;
use crate::app::model::pod::Pod;
use crate::app::model::pool::target;
use crate::app::model::service::{Node, Service};
use crate::app::model::settings::catalog::Catalog;

/// The latest `resourceVersion` applied, for each kind that readygate writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    pub pods: u64,
    pub slices: u64,
    pub groups: u64,
    pub balancers: u64,
}

#[derive(Debug, Default)]
pub struct Index {
    pub catalog: Catalog,
    pub seen: Seen,
    nodes: HashMap<Name, Arc<Node>>,
    pods: Pods,
    /// Pods' names by their ReadinessGroup.
    members: BTreeMap<Key, BTreeSet<Name>>,
    groups: BTreeMap<Key, Arc<ReadinessGroup>>,
    slices: HashMap<Key, Arc<Slice>>,
    /// The names of early endpoints' slices, by their Service.
    sliced: Links<Key, Name>,
    /// The names of stand-ins, by their pod.
    stand_ins: Links<Key, Name>,
}

impl Index {
    pub fn new(catalog: Catalog) -> Self {
        Self {
            catalog,
            ..Self::default()
        }
    }

    pub fn apply(&mut self, change: Change) {
        change.apply_to(&mut self.catalog);
        match change {
            Change::Balancer(_, Some(balancer)) => {
                self.seen.balancers = self.seen.balancers.max(balancer.version)
            }
            Change::Node(key, Some(node)) => drop(self.nodes.insert(key.name, node)),
            Change::Node(key, None) => drop(self.nodes.remove(&key.name)),
            Change::Pod(key, new) => self.set_pod(&key, new),
            Change::Slice(key, new) => self.set_slice(key, new),
            Change::Group(key, Some(group)) => {
                self.seen.groups = self.seen.groups.max(group.version());
                self.groups.insert(key, group);
            }
            Change::Group(key, None) => drop(self.groups.remove(&key)),
            Change::Namespace(..)
            | Change::Service(..)
            | Change::Balancer(..)
            | Change::Binding(..)
            | Change::Record(..) => {}
        }
    }

    fn set_pod(&mut self, key: &Key, new: Option<Arc<Pod>>) {
        if let Some(group) = self.pods.get(key).and_then(|old| old.group_key())
            && self
                .members
                .get_mut(&group)
                .is_some_and(|names| names.remove(&key.name) && names.is_empty())
        {
            self.members.remove(&group);
        }
        if let Some(pod) = &new {
            self.seen.pods = self.seen.pods.max(pod.version);
            if let Some(group) = pod.group_key() {
                self.members
                    .entry(group)
                    .or_default()
                    .insert(pod.key.name.clone());
            }
        }
        self.pods.set(key, new);
    }

    fn set_slice(&mut self, key: Key, new: Option<Arc<Slice>>) {
        if let Some(old) = self.slices.remove(&key) {
            let (links, owner) = self.links_of(&key, &old);
            links.remove(&owner, &key.name);
        }
        if let Some(slice) = new {
            self.seen.slices = self.seen.slices.max(slice.version);
            let (links, owner) = self.links_of(&key, &slice);
            links.add(owner, key.name.clone());
            self.slices.insert(key, slice);
        }
    }

    fn links_of(&mut self, key: &Key, slice: &Slice) -> (&mut Links<Key, Name>, Key) {
        match &slice.stands_in_for {
            Some(pod) => (&mut self.stand_ins, key.sibling(pod.clone())),
            None => (&mut self.sliced, key.sibling(slice.service.clone())),
        }
    }

    pub fn pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.pods.get(key)
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.iter()
    }

    /// The pods that a Service selects, in no order.
    pub fn selected<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a Pod> {
        let pods = self
            .pods
            .candidates(&service.key.namespace, &service.selector);
        pods.filter(|pod| service.selects(pod))
    }

    pub(crate) fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.on_node(node)
    }

    /// How many times a pod has been looked up, which is the measure of the controller's work.
    pub(crate) fn visits(&self) -> u64 {
        self.pods.visits()
    }

    /// Counts other work as so many look-ups.
    pub(crate) fn charge(&self, visits: usize) {
        self.pods.charge(visits);
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(|node| &**node)
    }

    /// Whether the pod's Node is NotReady, or was deleted from under it.
    pub fn is_stranded(&self, pod: &Pod) -> bool {
        pod.node
            .as_deref()
            .is_some_and(|name| self.node(name).is_none_or(|node| node.not_ready))
    }

    /// Whether `successor` can arrive while the terminating `pod` still runs.
    pub(crate) fn is_coming(&self, successor: Successor, pod: &Pod) -> bool {
        successor.is_coming(pod.node.as_deref().and_then(|name| self.node(name)))
    }

    pub(crate) fn serves(&self, service: &Service, pod: &Pod) -> bool {
        target::serves(service, pod, self.is_stranded(pod))
    }

    /// The pods that name a group, in name order.
    pub fn members<'a>(&'a self, group: &'a Key) -> impl Iterator<Item = &'a Pod> {
        self.members
            .get(group)
            .into_iter()
            .flatten()
            .filter_map(|name| self.pods.get(&group.sibling(name.clone())))
            .map(|pod| &**pod)
    }

    pub fn group(&self, key: &Key) -> Option<&Arc<ReadinessGroup>> {
        self.groups.get(key)
    }

    /// Every group that has a member or a ReadinessGroup, some twice.
    pub fn group_keys(&self) -> impl Iterator<Item = &Key> {
        self.members.keys().chain(self.groups.keys())
    }

    /// As [`group_keys`](Self::group_keys), in one namespace.
    pub(crate) fn group_keys_in<'a>(
        &'a self,
        namespace: &'a Name,
    ) -> impl Iterator<Item = &'a Key> {
        let first = Key::new(namespace.clone(), "");
        let is_inside = move |key: &&Key| key.namespace == *namespace;
        let named = self.members.range(first.clone()..).map(|entry| entry.0);
        let stored = self.groups.range(first..).map(|entry| entry.0);
        named
            .take_while(is_inside)
            .chain(stored.take_while(is_inside))
    }

    pub fn slice(&self, key: &Key) -> Option<&Arc<Slice>> {
        self.slices.get(key)
    }

    /// The slices that readygate manages for a Service, in name order.
    pub fn slices_of<'a>(&'a self, service: &'a Key) -> impl Iterator<Item = &'a Arc<Slice>> {
        self.sliced
            .get(service)
            .filter_map(|name| self.slices.get(&service.sibling(name.clone())))
    }

    pub fn sliced_services(&self) -> impl Iterator<Item = &Key> {
        self.sliced.keys()
    }

    pub fn stand_ins_of<'a>(&'a self, pod: &'a Key) -> impl Iterator<Item = &'a Arc<Slice>> {
        let names = self.stand_ins.get(pod);
        names.filter_map(|name| self.slices.get(&pod.sibling(name.clone())))
    }

    /// Some of them may be gone.
    pub fn pods_with_stand_ins(&self) -> impl Iterator<Item = &Key> {
        self.stand_ins.keys()
    }
}

/// What the index holds of these pods and Services, of their Namespaces, and of the Nodes that strand them.
pub fn beliefs(
    index: &Index,
    pods: impl IntoIterator<Item = Key>,
    services: impl IntoIterator<Item = Key>,
) -> Vec<Change> {
    let catalog = &index.catalog;
    let mut beliefs = Vec::new();
    for key in services {
        let namespace = catalog.namespace(&key.namespace).cloned();
        beliefs.push(Change::Namespace(
            Key::new("", key.namespace.clone()),
            namespace,
        ));
        beliefs.push(Change::Service(key.clone(), catalog.service(&key).cloned()));
    }
    let mut nodes = BTreeSet::new();
    for key in pods {
        let pod = index.pod(&key).cloned();
        let stranded = pod.iter().filter(|pod| index.is_stranded(pod));
        nodes.extend(stranded.filter_map(|pod| pod.node.clone()));
        beliefs.push(Change::Pod(key, pod));
    }
    for name in nodes {
        let node = index.node(&name).cloned().map(Arc::new);
        beliefs.push(Change::Node(Key::new("", name), node));
    }
    beliefs
}
