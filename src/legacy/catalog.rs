//! The catalog. It hands out references, so it keeps its objects in both shapes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::convert::Convert;
use super::service::{Namespace, Service};
use crate::app::index::Change;
use crate::app::model::drain::setting::DrainSetting;
use crate::app::model::key::{Key, Name};
use crate::app::model::labels::Labels;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::discovery::{Binding, Cloud};
use crate::app::model::settings::wants::Wants;
use crate::app::model::settings::{self as own, catalog};

pub type SharedCatalog = Arc<parking_lot::RwLock<Catalog>>;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub(super) own: catalog::Catalog,
    namespaces: HashMap<Name, Arc<Namespace>>,
    services: HashMap<Key, Arc<Service>>,
}

/// Stores a value, or with `None` forgets it.
pub(super) fn set<K: Eq + std::hash::Hash, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl Catalog {
    pub fn new(home: &str) -> Self {
        Self {
            own: catalog::Catalog::new(home),
            ..Self::default()
        }
    }

    /// Takes a watch's change, which may say more than a released type can.
    pub(super) fn apply(&mut self, change: &Change) {
        change.apply_to(&mut self.own);
        match change {
            Change::Namespace(key, new) => {
                set(&mut self.namespaces, key.name.clone(), new.convert())
            }
            Change::Service(key, new) => set(&mut self.services, key.clone(), new.convert()),
            _ => {}
        }
    }

    pub fn set_namespace(&mut self, key: &Key, namespace: Option<Arc<Namespace>>) {
        self.own.set_namespace(key, namespace.convert());
        set(&mut self.namespaces, key.name.clone(), namespace);
    }

    pub fn set_service(&mut self, key: &Key, service: Option<Arc<Service>>) {
        self.own.set_service(key, service.convert());
        set(&mut self.services, key.clone(), service);
    }

    pub fn set_binding(&mut self, cloud: Cloud, key: &Key, binding: Option<Arc<Binding>>) {
        self.own.set_binding(cloud, key, binding);
    }

    pub fn set_balancer(&mut self, key: &Key, balancer: Option<Arc<Balancer>>) {
        self.own.set_balancer(key, balancer);
    }

    pub fn namespace(&self, name: &str) -> Option<&Arc<Namespace>> {
        self.namespaces.get(name)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<Namespace>> {
        self.namespaces.values()
    }

    pub fn service(&self, key: &Key) -> Option<&Arc<Service>> {
        self.services.get(key)
    }

    pub fn services(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.services.values()
    }

    pub fn services_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Service>> {
        (self.own.services_in(namespace)).filter_map(|found| self.service(&found.key))
    }

    pub fn balancer(&self, name: &str) -> Option<&Arc<Balancer>> {
        self.own.balancer(name)
    }

    pub fn balancers(&self) -> impl Iterator<Item = &Arc<Balancer>> {
        self.own.balancers()
    }

    pub fn binding(&self, cloud: Cloud, key: &Key) -> Option<&Arc<Binding>> {
        self.own.binding(cloud, key)
    }

    pub fn bindings<'a>(
        &'a self,
        cloud: Cloud,
        service: &'a Key,
    ) -> impl Iterator<Item = &'a Arc<Binding>> {
        self.own.bindings(cloud, service)
    }

    pub fn is_enabled(&self, namespace: &str) -> bool {
        self.own.is_enabled(namespace)
    }

    pub fn has_opted_out(&self, namespace: &str) -> bool {
        self.own.has_opted_out(namespace)
    }

    pub fn kueue_groups(&self, namespace: &str) -> bool {
        self.own.kueue_groups(namespace)
    }

    pub fn selecting<'a>(
        &'a self,
        namespace: &str,
        labels: &'a Labels,
    ) -> impl Iterator<Item = &'a Arc<Service>> + use<'a> {
        (self.own.selecting(namespace, labels)).filter_map(|found| self.service(&found.key))
    }

    pub fn wants(&self, namespace: &str, labels: &Labels) -> Wants {
        self.own.wants(namespace, labels)
    }

    pub fn settings(&self, service: &Service) -> Settings {
        self.own.settings(&service.convert()).convert()
    }
}

/// A Service's annotations, over its Namespace's, over the defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub balancer: Choice,
    /// The balancer is the Namespace's default, and the Service has no registration.
    pub inherited: bool,
    pub settle: Duration,
    pub timeout: Option<Duration>,
    /// Whole seconds; 0 for none.
    pub drain: u64,
    pub probe_path: Option<Result<Name, String>>,
}

impl Convert<Settings> for own::Settings {
    fn convert(&self) -> Settings {
        Settings {
            balancer: self.balancer.clone(),
            inherited: self.inherited,
            settle: self.settle,
            timeout: self.timeout,
            drain: self.drain.seconds(),
            probe_path: self.probe.clone().transpose(),
        }
    }
}

impl Convert<own::Settings> for Settings {
    fn convert(&self) -> own::Settings {
        own::Settings {
            balancer: self.balancer.clone(),
            inherited: self.inherited,
            settle: self.settle,
            timeout: self.timeout,
            drain: DrainSetting::sleep_for(Duration::from_secs(self.drain)),
            probe: self.probe_path.clone().transpose(),
        }
    }
}
