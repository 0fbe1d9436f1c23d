//! Whether all of a Service's fit pods are on NotReady Nodes, without a scan for each pod that asks.

use std::collections::HashMap;

use crate::app::index::Index;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::pool::target;
use crate::app::model::service::Service;

/// For each Service that was asked about, a fit pod on a Ready Node, or `None` if it has none.
#[derive(Debug, Default)]
pub(crate) struct Stranded(HashMap<Key, Option<Name>>);

impl Stranded {
    pub fn is_target(&mut self, service: &Service, pod: &Pod, index: &Index) -> bool {
        let all_stranded = || {
            let find = || {
                index
                    .selected(service)
                    .find(|pod| is_reachable(service, pod, index))
            };
            let known = self.0.entry(service.key.clone());
            known
                .or_insert_with(|| find().map(|pod| pod.key.name.clone()))
                .is_none()
        };
        target::is_fit(service, pod)
            && target::survives_its_node(index.is_stranded(pod), all_stranded)
    }

    /// Forgets the answer if a change to `pod` or its Node may alter it, and returns whether it did.
    pub fn notice(&mut self, service: &Service, pod: &Pod, index: &Index) -> bool {
        let is_stale = self.0.get(&service.key).is_some_and(|known| match known {
            Some(name) => *name == pod.key.name,
            None => is_reachable(service, pod, index),
        });
        is_stale && self.forget(&service.key)
    }

    pub fn forget(&mut self, service: &Key) -> bool {
        self.0.remove(service).is_some()
    }
}

fn is_reachable(service: &Service, pod: &Pod, index: &Index) -> bool {
    target::is_fit(service, pod) && !index.is_stranded(pod)
}
