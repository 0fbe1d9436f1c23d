//! Finds the Services that may select a pod, in a time that does not depend on how many there are.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::app::model::labels::Labels;
use crate::app::model::names::ARGO_HASH;
use crate::app::model::service::Service;

/// Files each Service under one pair of its selector: the rarest when it arrived.
#[derive(Clone, Debug, Default)]
pub struct SelectorIndex {
    hasher: RandomState,
    filed: HashMap<u64, Vec<Arc<Service>>>,
}

impl SelectorIndex {
    pub fn insert(&mut self, service: &Arc<Service>) {
        // The drain ignores Argo's key, so a pod must be able to find the Service without it.
        let slots = service
            .selector
            .iter()
            .map(|pair| (pair.0 == ARGO_HASH, self.hasher.hash_one(pair)));
        let rarest =
            slots.min_by_key(|(argo, slot)| (*argo, self.filed.get(slot).map_or(0, Vec::len)));
        if let Some((_, slot)) = rarest {
            self.filed.entry(slot).or_default().push(service.clone());
        }
    }

    pub fn remove(&mut self, service: &Service) {
        for pair in service.selector.iter() {
            let slot = self.hasher.hash_one(pair);
            if let Some(services) = self.filed.get_mut(&slot) {
                services.retain(|filed| filed.key != service.key);
                if services.is_empty() {
                    self.filed.remove(&slot);
                }
            }
        }
    }

    /// Every Service that selects `labels`, and some that do not.
    pub fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a Arc<Service>> {
        labels
            .iter()
            .filter_map(|pair| self.filed.get(&self.hasher.hash_one(pair)))
            .flatten()
    }
}
