//! What the Services of a namespace ask for a new pod, if the namespace is enabled and the pod is not exempt.

use super::annotations::Choice;
use super::catalog::Catalog;
use crate::app::model::drain::hook::Range;
use crate::app::model::drain::setting::DrainSetting;
use crate::app::model::key::Name;
use crate::app::model::labels::Labels;
use crate::app::model::names::ARGO_HASH;
use crate::app::model::pod::Pod;
use crate::app::model::service::{Port, Service};

/// What the Services of a namespace ask for a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wants {
    /// The Services that gate it, by name.
    pub gates: Vec<Name>,
    /// The longest drain, in seconds.
    pub drain: u64,
}

/// The hook that a new pod's Services ask for.
#[derive(Debug, PartialEq)]
pub struct Wanted<'a> {
    pub range: Range,
    /// The TCP ports of those that have a drain.
    pub ports: Vec<&'a Port>,
}

impl Catalog {
    /// The Services whose drain a pod gets. Argo Rollouts adds its hash to a selector only once the
    /// pods run, so that label does not count.
    pub fn draining<'a>(
        &'a self,
        namespace: &str,
        labels: &'a Labels,
    ) -> impl Iterator<Item = &'a Service> + use<'a> {
        let candidates = self.candidates(namespace, labels).map(|it| &**it);
        candidates.filter(|Service { selector, .. }| {
            selector.selects(labels) || selector.selects_ignoring(labels, ARGO_HASH)
        })
    }

    /// A Service of the pod whose balancer sends only to the Nodes that have one.
    pub fn local_service_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a Service> {
        (self.draining(&pod.key.namespace, &pod.labels)).find(|service| service.local)
    }

    pub fn wants(&self, namespace: &str, labels: &Labels) -> Wants {
        let mut wants = Wants::default();
        for service in self.draining(namespace, labels) {
            let settings = self.settings(service);
            wants.drain = wants.drain.max(settings.drain.seconds());
            if settings.balancer != Choice::None && service.selector.selects(labels) {
                wants.gates.push(service.key.name.clone());
            }
        }
        wants.gates.sort_unstable();
        wants.gates.dedup();
        wants
    }

    /// The hook that the pod gets in place of its sleep, if a Service asks for one.
    pub fn wants_hook<'a>(&'a self, namespace: &str, labels: &'a Labels) -> Option<Wanted<'a>> {
        let (mut min, mut max, mut ports) = (0, None, Vec::new());
        for service in self.draining(namespace, labels) {
            let settings = self.settings(service);
            let range = settings.hook_range();
            min = min.max(range.map_or(settings.drain.seconds(), |range| range.min));
            max = max.max(range.map(|range| range.max));
            if settings.drain != DrainSetting::Off {
                ports.extend(service.tcp_ports());
            }
        }
        let max = max?.max(min);
        let range = Range { min, max };
        Some(Wanted { range, ports })
    }
}
