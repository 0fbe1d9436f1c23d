//! Pools that another controller made for a Service.

use std::collections::BTreeSet;

use crate::app::model::key::{Key, Name};

/// Whose controller made a [`Binding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cloud {
    Aws,
    Gcp,
}

/// The zones come from a Service's annotation, and each one costs a call at every poll.
pub(crate) const MAX_ZONES: usize = 64;

/// A pool that serves one port of a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discovered {
    /// The Service port's name or number.
    pub port: String,
    pub pool: Name,
    pub zones: BTreeSet<String>,
}

/// The AWS Load Balancer Controller's `TargetGroupBinding`, or GKE's `ServiceNetworkEndpointGroup`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub key: Key,
    pub service: Name,
    /// `None` while it is being deleted, or does not name its pool yet.
    pub pool: Option<Discovered>,
    /// Its targets are nodes, so its health says nothing of a pod.
    pub instance_targets: bool,
}
