//! StatefulSets, of which only the way that they start their pods matters.

use serde::Deserialize;

use super::json::Object;
use super::{Resource, Wire};
use crate::app::model::group::Startup;

pub(crate) struct StatefulSet;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    pod_management_policy: String,
    replicas: i32,
}

impl Wire for StatefulSet {
    type Slim = Startup;
    const RESOURCE: Resource = Resource::new("apps", "v1", "StatefulSet", "statefulsets");

    fn decode(json: &str) -> serde_json::Result<Startup> {
        let spec = serde_json::from_str::<Object<Spec>>(json)?.spec;
        Ok(Startup {
            ordered: spec.pod_management_policy == "OrderedReady",
            replicas: spec.replicas,
        })
    }
}
