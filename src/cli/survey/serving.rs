//! Asks a replica how it was started, by a dry run of a pod.

use serde_json::{Value, json};

use crate::app::cluster::api::Api;
use crate::app::model::key::Name;
use crate::app::model::pod::Pod;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::Wire;
use crate::app::wire::findings::ANNOTATION;
use crate::app::wire::serving::Serving;

/// What a command cannot know if no replica says.
pub const UNTOLD: &str = "readygate did not say which default drain and hook it gives: it is down or of an older release, or you may not create pods, which is how it is asked, in a dry run";

/// It has no image. So the API server refuses it right after the mutating webhooks, and no quota or
/// policy has a say.
pub fn probe() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "readygate-check", "annotations": {ANNOTATION: ""}},
        "spec": {"containers": [{"name": "check"}]},
    })
}

/// `enabled` and `required` have a webhook each, so this is one namespace with each label.
pub fn namespaces_to_probe(catalog: &Catalog, required: &[Name]) -> Vec<Name> {
    let names = catalog.namespaces().map(|namespace| &namespace.key.name);
    let (strict, lenient): (Vec<_>, Vec<_>) = names
        .filter(|name| catalog.is_enabled(name))
        .partition(|name| required.contains(name));
    // One that is being deleted takes no pod, and soon has no Service either.
    let first = |names: Vec<&Name>| {
        let rank = |name: &&Name| (catalog.services_in(name).next().is_none(), (*name).clone());
        names.into_iter().min_by_key(rank).cloned()
    };
    [lenient, strict].into_iter().filter_map(first).collect()
}

/// Tells the catalog what a replica says. Returns `false` if that matters and none did.
pub async fn learn(api: &Api, catalog: &mut Catalog) -> bool {
    let Some(namespace) = namespaces_to_probe(catalog, &[]).pop() else {
        return true;
    };
    let trial = api.try_create(Pod::RESOURCE, &namespace, &probe()).await;
    let mut warnings = trial.iter().flat_map(|trial| &trial.warnings);
    let serving = warnings.find_map(|warning| Serving::from_warning(warning));
    serving.inspect(|serving| serving.teach(catalog)).is_some()
}
