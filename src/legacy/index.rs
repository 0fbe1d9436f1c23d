//! The index. It hands out references, so it keeps its objects in both shapes.

use std::collections::HashMap;
use std::sync::Arc;

use super::catalog::{Catalog, set};
use super::convert::Convert;
use super::early::Slice;
use super::pod::Pod;
use super::service::{Namespace, Node, Service};
use crate::app::api::group::ReadinessGroup;
use crate::app::index::{self as own, Seen};
use crate::app::model::key::{Key, Name};
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::settings::discovery::{Binding, Cloud};

/// An object as it is now; `None` if it is gone.
#[derive(Clone, Debug)]
pub enum Change {
    Namespace(Key, Option<Arc<Namespace>>),
    Service(Key, Option<Arc<Service>>),
    Balancer(Key, Option<Arc<Balancer>>),
    Binding(Cloud, Key, Option<Arc<Binding>>),
    Node(Key, Option<Arc<Node>>),
    Pod(Key, Option<Arc<Pod>>),
    Slice(Key, Option<Arc<Slice>>),
    Group(Key, Option<Arc<ReadinessGroup>>),
}

impl Change {
    pub fn is_for_catalog(&self) -> bool {
        matches!(
            self,
            Self::Namespace(..) | Self::Service(..) | Self::Balancer(..) | Self::Binding(..)
        )
    }

    pub fn apply_to(&self, catalog: &mut Catalog) {
        match self {
            Self::Namespace(key, new) => catalog.set_namespace(key, new.clone()),
            Self::Service(key, new) => catalog.set_service(key, new.clone()),
            Self::Balancer(key, new) => catalog.set_balancer(key, new.clone()),
            Self::Binding(cloud, key, new) => catalog.set_binding(*cloud, key, new.clone()),
            Self::Node(..) | Self::Pod(..) | Self::Slice(..) | Self::Group(..) => {}
        }
    }
}

impl Convert<own::Change> for Change {
    fn convert(&self) -> own::Change {
        match self.clone() {
            Self::Namespace(key, new) => own::Change::Namespace(key, new.convert()),
            Self::Service(key, new) => own::Change::Service(key, new.convert()),
            Self::Balancer(key, new) => own::Change::Balancer(key, new),
            Self::Binding(cloud, key, new) => own::Change::Binding(cloud, key, new),
            Self::Node(key, new) => own::Change::Node(key, new.convert()),
            Self::Pod(key, new) => own::Change::Pod(key, new.convert()),
            Self::Slice(key, new) => own::Change::Slice(key, new.convert()),
            Self::Group(key, new) => own::Change::Group(key, new),
        }
    }
}

impl Change {
    /// `None` for a kind that has no released form.
    pub(super) fn of(change: own::Change) -> Option<Self> {
        Some(match change {
            own::Change::Namespace(key, new) => Self::Namespace(key, new.convert()),
            own::Change::Service(key, new) => Self::Service(key, new.convert()),
            own::Change::Balancer(key, new) => Self::Balancer(key, new),
            own::Change::Binding(cloud, key, new) => Self::Binding(cloud, key, new),
            own::Change::Node(key, new) => Self::Node(key, new.convert()),
            own::Change::Pod(key, new) => Self::Pod(key, new.convert()),
            own::Change::Slice(key, new) => Self::Slice(key, new.convert()),
            own::Change::Group(key, new) => Self::Group(key, new),
            own::Change::Record(..) => return None,
        })
    }
}

#[derive(Debug, Default)]
pub struct Index {
    pub catalog: Catalog,
    pub seen: Seen,
    own: own::Index,
    nodes: HashMap<Name, Arc<Node>>,
    pods: HashMap<Key, Arc<Pod>>,
    slices: HashMap<Key, Arc<Slice>>,
}

impl Index {
    pub fn new(home: &str) -> Self {
        Self {
            catalog: Catalog::new(home),
            ..Self::default()
        }
    }

    pub fn apply(&mut self, change: Change) {
        change.apply_to(&mut self.catalog);
        self.own.seen = self.seen;
        self.own.apply(change.convert());
        self.seen = self.own.seen;
        match change {
            Change::Node(key, new) => set(&mut self.nodes, key.name, new),
            Change::Pod(key, new) => set(&mut self.pods, key, new),
            Change::Slice(key, new) => set(&mut self.slices, key, new),
            _ => {}
        }
    }

    pub fn pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.pods.get(key)
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.values()
    }

    pub fn selected<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a Pod> {
        let service = service.convert();
        let found = (self.own.selected(&service)).filter_map(|pod| self.pod(&pod.key));
        Vec::from_iter(found.map(|pod| &**pod)).into_iter()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(|node| &**node)
    }

    pub fn is_stranded(&self, pod: &Pod) -> bool {
        self.own.is_stranded(&pod.convert())
    }

    pub fn members<'a>(&'a self, group: &'a Key) -> impl Iterator<Item = &'a Pod> {
        (self.own.members(group)).filter_map(|pod| Some(&**self.pod(&pod.key)?))
    }

    pub fn group(&self, key: &Key) -> Option<&Arc<ReadinessGroup>> {
        self.own.group(key)
    }

    pub fn group_keys(&self) -> impl Iterator<Item = &Key> {
        self.own.group_keys()
    }

    pub fn slice(&self, key: &Key) -> Option<&Arc<Slice>> {
        self.slices.get(key)
    }

    pub fn slices_of<'a>(&'a self, service: &'a Key) -> impl Iterator<Item = &'a Arc<Slice>> {
        (self.own.slices_of(service)).filter_map(|slice| self.slice(&slice.key))
    }

    pub fn sliced_services(&self) -> impl Iterator<Item = &Key> {
        self.own.sliced_services()
    }
}

pub fn beliefs(
    index: &Index,
    pods: impl IntoIterator<Item = Key>,
    services: impl IntoIterator<Item = Key>,
) -> Vec<Change> {
    // The catalog is a public field, and may have been written directly.
    let current = |belief| match belief {
        Change::Namespace(key, _) => {
            Change::Namespace(key.clone(), index.catalog.namespace(&key.name).cloned())
        }
        Change::Service(key, _) => {
            Change::Service(key.clone(), index.catalog.service(&key).cloned())
        }
        other => other,
    };
    let beliefs = own::beliefs(&index.own, pods, services).into_iter();
    beliefs.filter_map(Change::of).map(current).collect()
}
