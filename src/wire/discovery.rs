//! What the AWS and GKE controllers write about a Service's pools.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{NumberOrName, Object, or_default};
use super::{Resource, Wire};
use crate::app::model::key::{Key, Name};
use crate::app::model::names::one_line;
use crate::app::model::settings::annotations::MAX_ROUTES;
use crate::app::model::settings::discovery::{Binding, Discovered, MAX_ZONES};

/// The AWS Load Balancer Controller's link from a Service port to a target group.
#[derive(Debug)]
pub struct TargetGroupBinding;

/// EKS Auto Mode's `TargetGroupBinding`: the same fields, in another API group.
#[derive(Debug)]
pub(crate) struct AutoModeBinding;

/// GKE's `ServiceNetworkEndpointGroup`, which has its group's name.
#[derive(Debug)]
pub struct NetworkEndpointGroup;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BindingSpec {
    service_ref: ServiceRef,
    target_type: Option<String>,
    #[serde(rename = "targetGroupARN")]
    target_group_arn: Option<Name>,
    target_group_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceRef {
    name: Name,
    port: Option<NumberOrName>,
}

impl Wire for TargetGroupBinding {
    type Slim = Binding;
    const RESOURCE: Resource = Resource {
        optional: true,
        ..Resource::new(
            "elbv2.k8s.aws",
            "v1beta1",
            "TargetGroupBinding",
            "targetgroupbindings",
        )
    };

    fn decode(json: &str) -> serde_json::Result<Binding> {
        let Object { metadata, spec, .. } = serde_json::from_str::<Object<BindingSpec>>(json)?;
        let group = [spec.target_group_arn, spec.target_group_name]
            .into_iter()
            .flatten()
            .find(|name| !name.is_empty());
        let port = spec.service_ref.port.map(|port| match port {
            NumberOrName::Number(number) => number.to_string(),
            NumberOrName::Name(name) => name,
        });
        let pool = group.zip(port).map(|(pool, port)| Discovered {
            port,
            pool,
            zones: BTreeSet::new(),
        });
        Ok(Binding {
            key: metadata.key(),
            service: spec.service_ref.name,
            pool: pool.filter(|_| metadata.deletion_timestamp.is_none()),
            instance_targets: spec.target_type.as_deref() == Some("instance"),
        })
    }
}

impl Wire for AutoModeBinding {
    type Slim = Binding;
    const RESOURCE: Resource = Resource {
        group: "eks.amazonaws.com",
        version: "v1",
        ..TargetGroupBinding::RESOURCE
    };
    const WATCH: &'static str = "targetgroupbindings.eks.amazonaws.com";

    fn decode(json: &str) -> serde_json::Result<Binding> {
        let binding = TargetGroupBinding::decode(json)?;
        let key = Self::qualify(&binding.key);
        Ok(Binding { key, ..binding })
    }
}

impl AutoModeBinding {
    const PREFIX: &str = "eks.amazonaws.com/";

    /// The key under which the object at `key` is kept. A binding of each group may have the same name.
    pub fn qualify(key: &Key) -> Key {
        key.sibling(format!("{}{}", Self::PREFIX, key.name))
    }
}

impl TargetGroupBinding {
    /// Where the API server has the binding, of either group, that is kept under `key`.
    pub(crate) fn locate(key: &Key) -> (Resource, Key) {
        match key.name.strip_prefix(AutoModeBinding::PREFIX) {
            Some(name) => (AutoModeBinding::RESOURCE, key.sibling(name)),
            None => (Self::RESOURCE, key.clone()),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupStatus {
    #[serde(deserialize_with = "or_default")]
    network_endpoint_groups: Vec<ZonalGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ZonalGroup {
    self_link: String,
    network_endpoint_type: String,
}

impl Wire for NetworkEndpointGroup {
    type Slim = Binding;
    const RESOURCE: Resource = Resource {
        optional: true,
        ..Resource::new(
            "networking.gke.io",
            "v1beta1",
            "ServiceNetworkEndpointGroup",
            "servicenetworkendpointgroups",
        )
    };

    fn decode(json: &str) -> serde_json::Result<Binding> {
        let Object {
            metadata, status, ..
        } = serde_json::from_str::<Object<IgnoredAny, GroupStatus>>(json)?;
        // GCE_VM_IP groups, of layer 4 balancers, hold nodes.
        let groups = status
            .network_endpoint_groups
            .iter()
            .filter(|group| group.network_endpoint_type != "GCE_VM_IP");
        let links: Vec<(&str, &str)> = groups
            .filter_map(|group| {
                group
                    .self_link
                    .split_once("/zones/")?
                    .1
                    .split_once("/networkEndpointGroups/")
            })
            .collect();
        let pool = links
            .first()
            .zip(metadata.label("networking.gke.io/service-port"))
            .map(|((_, name), port)| Discovered {
                port: port.into(),
                pool: (*name).into(),
                zones: links
                    .iter()
                    .map(|(zone, group)| match group == name {
                        true => (*zone).into(),
                        false => format!("{zone}/{group}"),
                    })
                    .collect(),
            });
        Ok(Binding {
            key: metadata.key(),
            service: metadata
                .label("networking.gke.io/service-name")
                .unwrap_or_default()
                .into(),
            pool: pool.filter(|_| metadata.deletion_timestamp.is_none()),
            instance_targets: false,
        })
    }
}

/// How many pairs of a group and a zone are kept of a Service.
const MAX_ZONAL_GROUPS: usize = 512;

/// The groups in a Service's `cloud.google.com/neg-status`; none if it cannot be read.
pub(super) fn neg_status(annotation: &str) -> Vec<Discovered> {
    #[derive(Default, Deserialize)]
    struct NegStatus {
        network_endpoint_groups: BTreeMap<String, Name>,
        #[serde(default, deserialize_with = "or_default")]
        zones: BTreeSet<String>,
    }
    let NegStatus {
        network_endpoint_groups,
        zones,
    } = serde_json::from_str(annotation).unwrap_or_default();
    // Each group gets a copy of the zones. Past either limit the Service is refused in any case.
    let zones = zones.iter().take(MAX_ZONES + 1);
    let mut zones: BTreeSet<_> = zones.map(|zone| one_line(zone, 130)).collect();
    if zones.len() * network_endpoint_groups.len() > MAX_ZONAL_GROUPS {
        // No zone has this name, so the pool is refused.
        zones = [format!("{} zones for each group", zones.len())].into();
    }
    network_endpoint_groups
        .into_iter()
        .take(MAX_ROUTES + 1)
        .map(|(port, pool)| Discovered {
            port,
            pool,
            zones: zones.clone(),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn what_is_kept_of_a_neg_status_is_not_its_groups_times_its_zones() {
        let kept = |groups: usize, zones: usize| {
            let groups = Value::from_iter((0..groups).map(|port| (port.to_string(), "group")));
            let zones = Value::from_iter((0..zones).map(|zone| format!("zone-{zone}")));
            let status = json!({"network_endpoint_groups": groups, "zones": zones});
            let groups = neg_status(&status.to_string());
            groups.iter().map(|group| group.zones.len()).sum::<usize>()
        };
        assert_eq!((kept(100, 4), kept(250, 60)), (400, 250));
    }
}
