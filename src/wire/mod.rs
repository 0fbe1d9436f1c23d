//! Kubernetes' JSON, read straight into the slim types of [`crate::app::model`].
//!
//! Only the fields that a rule needs are parsed; the rest, most of a pod, is skipped unallocated.

mod discovery;
mod drain;
pub(crate) mod event;
pub(crate) mod findings;
pub mod json;
pub(crate) mod lifecycle;
mod own;
mod pod;
mod probe;
pub(crate) mod record;
mod service;
pub(crate) mod serving;
pub mod slice;
pub(crate) mod stateful_set;

pub(crate) use discovery::AutoModeBinding;
pub use discovery::{NetworkEndpointGroup, TargetGroupBinding};

/// Where a kind is served.
#[derive(Clone, Copy, Debug)]
pub struct Resource {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// Its CRD belongs to somebody else, and may be absent or arrive later.
    pub optional: bool,
    /// The label selector, if only some objects matter.
    pub labels: Option<&'static str>,
}

impl Resource {
    pub const fn new(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            group,
            version,
            kind,
            plural,
            optional: false,
            labels: None,
        }
    }
}

/// A kind that readygate reads.
pub trait Wire: 'static {
    /// What is kept of it.
    type Slim: std::fmt::Debug + Send + Sync + 'static;
    const RESOURCE: Resource;
    /// What its watch is called in logs and metrics. No two kinds have the same.
    const WATCH: &'static str = Self::RESOURCE.plural;

    /// Reads one object. It need not have been stored yet: any field may be absent.
    fn decode(json: &str) -> serde_json::Result<Self::Slim>;
}
