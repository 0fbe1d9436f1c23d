//! What a Service or Namespace gets: warnings about its annotations, and the old tolerance carried over.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Changes;
use crate::app::index::Index;
use crate::app::model::key::Key;
use crate::app::model::names::TOLERATE_UNREADY;
use crate::app::model::pool::registration::opt_out_warning;
use crate::app::model::service::{Namespace, Service};
use crate::app::model::settings::annotations::{Choice, MAX_PROBLEMS};
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::{Missing, Plan, namespace_problems};
use crate::app::wire::Wire;

const FIELD: [&str; 2] = ["spec", "publishNotReadyAddresses"];

/// An object that cannot be read is invalid, and is left for the API server to refuse in its own words.
pub(super) fn admit(
    object: &str,
    old: Option<&str>,
    namespace: &str,
    catalog: &Catalog,
) -> Changes {
    let mut changes = Changes::default();
    let Ok(mut service) = Service::decode(object) else {
        return changes;
    };
    service.key.namespace = namespace.into();

    let was_tolerant = || {
        old.and_then(|old| Service::decode(old).ok())
            .is_some_and(|old| old.old_tolerance == Some(true))
    };
    match (service.old_tolerance, service.publishes_unready) {
        _ if catalog.has_opted_out(namespace) || !has_spec(object) => {}
        (Some(true), false) => {
            changes.add(FIELD, true);
            changes.warn(&format!("Kubernetes ignores {TOLERATE_UNREADY}; readygate set spec.publishNotReadyAddresses for it. Use that field instead"));
        }
        (Some(false), true) if was_tolerant() => {
            changes.add(FIELD, false);
            changes.warn(&format!("{TOLERATE_UNREADY} turned false, so readygate cleared spec.publishNotReadyAddresses"));
        }
        _ => {}
    }

    let defaults = catalog.namespace(namespace).map(|known| &**known);
    if let Some(warning) = opt_out_warning(catalog, &service, defaults) {
        changes.warn(&warning);
    }
    let plan = Plan::new(catalog, &Arc::new(service));
    // The pools of a new Service cannot have been made yet.
    let premature = plan
        .fault()
        .filter(|fault| old.is_none() && fault.missing == Some(Missing::DiscoveredPool));
    for problem in plan.problems(catalog) {
        if premature.is_none_or(|fault| fault.message != problem) {
            changes.warn(&problem);
        }
    }
    changes
}

/// The warning for a Service that is being applied, if running pods lack what it asks for.
pub(crate) fn unprotected_pods(service: &Service, index: &Index) -> Option<String> {
    let Key { namespace, name } = &service.key;
    let settings = index.catalog.settings(service);
    let drain = settings.drain.seconds();
    let (mut pods, mut no_gate, mut no_drain) = (0, false, false);
    for pod in index.selected(service) {
        if pod.exempt || pod.is_leaving() {
            continue;
        }
        // The index does not know a hook's length, but no pod got more than was asked for until now.
        let is_raised = || (1..drain).contains(&index.catalog.wants(namespace, &pod.labels).drain);
        let lacks_gate = settings.balancer != Choice::None && service.gate_was_missed_by(pod);
        let lacks_the_hook = || {
            let is_asked_anew = index.catalog.wants_hook(namespace, &pod.labels).is_none();
            settings.hook_range().is_some() && pod.hook_range.is_none() && is_asked_anew
        };
        let lacks_drain = drain > 0 && (!pod.hooked || is_raised() || lacks_the_hook());
        pods += usize::from(lacks_gate || lacks_drain);
        no_gate |= lacks_gate;
        no_drain |= lacks_drain;
    }
    let what = match (no_gate, no_drain) {
        (true, true) => "gate and drain",
        (true, false) => "gate",
        (false, true) => "drain",
        (false, false) => return None,
    };
    let (noun, them) = if pods == 1 {
        ("pod was", "it")
    } else {
        ("pods were", "them")
    };
    let advice = match service.local {
        true => format!("restart {them}"),
        false => format!(
            "to replace {them} without losing a request, run: readygate protect -n {namespace} {name}"
        ),
    };
    Some(format!(
        "{pods} running {noun} created without the {what} that Service {name} asks for; {advice}"
    ))
}

pub(super) fn admit_namespace(object: &str, catalog: &Catalog) -> Changes {
    let mut changes = Changes::default();
    if let Ok(namespace) = Namespace::decode(object) {
        let services = catalog.services_in(&namespace.key.name);
        let emptied =
            services.filter_map(|service| opt_out_warning(catalog, service, Some(&namespace)));
        for warning in emptied
            .take(MAX_PROBLEMS)
            .chain(namespace_problems(catalog, &namespace))
        {
            changes.warn(&warning);
        }
    }
    changes
}

fn has_spec(object: &str) -> bool {
    #[derive(Deserialize)]
    struct Object {
        spec: Option<IgnoredAny>,
    }
    serde_json::from_str::<Object>(object).is_ok_and(|object| object.spec.is_some())
}
