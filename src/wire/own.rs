//! readygate's own custom resources.

use super::json::Object;
use super::{Resource, Wire};
use crate::app::api::balancer::{BalancerSpec, BalancerStatus};
use crate::app::api::group::ReadinessGroup;
use crate::app::model::pool::balancer::Balancer;

impl Wire for Balancer {
    type Slim = Self;
    const RESOURCE: Resource = Resource::new("readygate.io", "v1alpha1", "Balancer", "balancers");

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Object {
            metadata,
            spec,
            status,
        } = serde_json::from_str::<Object<BalancerSpec, BalancerStatus>>(json)?;
        Ok(Self {
            key: metadata.key(),
            version: metadata.version(),
            generation: metadata.generation,
            spec,
            status,
        })
    }
}

impl Wire for ReadinessGroup {
    type Slim = Self;
    const RESOURCE: Resource = Resource::new(
        "readygate.io",
        "v1alpha1",
        "ReadinessGroup",
        "readinessgroups",
    );

    fn decode(json: &str) -> serde_json::Result<Self> {
        let mut group: Self = serde_json::from_str(json)?;
        group.metadata.managed_fields = None;
        Ok(group)
    }
}
