//! kubectl applies objects in the order given, and a pod that is older than its Service gets nothing from it.

use super::manifest::{Manifest, Manifests};
use crate::app::model::pod::Pod;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::catalog::Catalog;

/// One for each Service that asks for something for `pod`, and comes after its `workload`.
pub fn warnings(workload: &Manifest, pod: &Pod, all: &Manifests, catalog: &Catalog) -> Vec<String> {
    let namespace = &workload.key.namespace;
    // A CronJob makes its pods later.
    if pod.exempt || !catalog.is_enabled(namespace) || workload.kind == "CronJob" {
        return Vec::new();
    }
    let position = all
        .objects
        .iter()
        .position(|one| std::ptr::eq(one, workload));
    let mut warnings = Vec::new();
    for service in catalog.selecting(namespace, &pod.labels) {
        let settings = catalog.settings(service);
        let first = all.objects.iter().enumerate().find(|(_, one)| {
            (&*one.group, &*one.kind) == ("", "Service") && one.key == service.key
        });
        if let Some((place, manifest)) = first
            && Some(place) > position
            && (settings.balancer != Choice::None || settings.drain.seconds() > 0)
        {
            warnings.push(format!(
                "it comes before Service {} ({}), so when both are new its first pods get nothing from that Service; put the Service first, or run readygate protect afterwards",
                service.key.name,
                manifest.place()
            ));
        }
    }
    warnings.sort_unstable();
    warnings
}
