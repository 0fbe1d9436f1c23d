//! What the watches report.

use std::sync::Arc;

use crate::app::api::group::ReadinessGroup;
use crate::app::model::drain::Drain;
use crate::app::model::early::Slice;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::Found;
use crate::app::model::service::{Namespace, Node, Service};
use crate::app::model::settings::catalog::{Catalog, Cloud};
use crate::app::model::settings::discovery::Binding;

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

/// A [`Change`], or one that says more than a `Change` can.
#[derive(Clone, Debug)]
pub(crate) enum Update {
    Object(Change),
    /// A terminating pod that has a `preStop` hook.
    DrainingPod(Arc<Pod>, Drain),
    /// With the Service whose targets it holds, if it says.
    Slice(Arc<Slice>, Option<Name>),
    /// A record, by its ConfigMap's name; `None` if it is gone.
    Record(Name, Option<Arc<Found>>),
}

impl Update {
    pub fn pod(key: Key, new: Option<(Pod, Option<Drain>)>) -> Self {
        match new {
            Some((pod, Some(drain))) => Self::DrainingPod(Arc::new(pod), drain),
            _ => Self::Object(Change::Pod(key, new.map(|new| Arc::new(new.0)))),
        }
    }

    pub fn slice(key: Key, new: Option<(Slice, Option<Name>)>) -> Self {
        match new {
            Some((slice, source)) => Self::Slice(Arc::new(slice), source),
            None => Self::Object(Change::Slice(key, None)),
        }
    }

    pub fn into_change(self) -> Option<Change> {
        match self {
            Self::Object(change) => Some(change),
            Self::DrainingPod(pod, _) => Some(Change::Pod(pod.key.clone(), Some(pod))),
            Self::Slice(slice, _) => Some(Change::Slice(slice.key.clone(), Some(slice))),
            Self::Record(..) => None,
        }
    }

    /// For the webhook's catalog. The leader keeps the registrations itself, so the index's has none.
    pub fn apply_to(&self, catalog: &mut Catalog) {
        match self {
            Self::Object(change) => change.apply_to(catalog),
            Self::Record(name, found) => catalog.set_record(name, found.as_deref()),
            Self::DrainingPod(..) | Self::Slice(..) => {}
        }
    }
}
