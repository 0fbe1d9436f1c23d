//! What the watches report.

use std::sync::Arc;

use crate::app::api::group::ReadinessGroup;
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
    /// A pool's record, by its ConfigMap's name.
    Record(Name, Option<Arc<Found>>),
}

impl Change {
    pub fn is_for_catalog(&self) -> bool {
        !matches!(
            self,
            Self::Node(..) | Self::Pod(..) | Self::Slice(..) | Self::Group(..)
        )
    }

    pub fn apply_to(&self, catalog: &mut Catalog) {
        match self {
            Self::Namespace(key, new) => catalog.set_namespace(key, new.clone()),
            Self::Service(key, new) => catalog.set_service(key, new.clone()),
            Self::Balancer(key, new) => catalog.set_balancer(key, new.clone()),
            Self::Binding(cloud, key, new) => catalog.set_binding(*cloud, key, new.clone()),
            Self::Record(name, new) => catalog.set_record(name, new.as_deref()),
            Self::Node(..) | Self::Pod(..) | Self::Slice(..) | Self::Group(..) => {}
        }
    }
}
