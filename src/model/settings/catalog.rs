//! Everything that users and administrators wrote: all that an admission needs, and no pods.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use super::Settings;
use super::discovery::Binding;
pub use super::discovery::Cloud;
use super::selector_index::SelectorIndex;
use crate::app::model::drain::hook;
use crate::app::model::drain::setting::DrainSetting;
use crate::app::model::key::{Key, Name};
use crate::app::model::labels::Labels;
use crate::app::model::links::Links;
use crate::app::model::names::OWN_SERVICE;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::{Found, Integrity};
use crate::app::model::pool::record::PoolId;
use crate::app::model::service::{Namespace, Service};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    home: Name,
    spaces: HashMap<Name, Space>,
    balancers: HashMap<Name, Arc<Balancer>>,
    /// The pool of each record, by its ConfigMap's name, and the Services that are registered in it.
    records: HashMap<Name, (PoolId, Vec<Key>)>,
    registrations: Links<Key, PoolId>,
    hook_source: hook::Source,
    default_drain: Option<DrainSetting>,
}

/// The pools in which a Service is registered. It is never empty.
pub(crate) type Registration = [PoolId];

/// The contents of one namespace.
#[derive(Clone, Debug, Default)]
struct Space {
    namespace: Option<Arc<Namespace>>,
    services: HashMap<Name, Arc<Service>>,
    selectors: SelectorIndex,
    bindings: BTreeMap<(Cloud, Name), Arc<Binding>>,
}

impl Catalog {
    /// `home` is readygate's own namespace, which can never opt in.
    pub fn new(home: &str) -> Self {
        Self {
            home: home.into(),
            ..Self::default()
        }
    }

    /// Stores a Namespace, or with `None` forgets it.
    pub fn set_namespace(&mut self, key: &Key, namespace: Option<Arc<Namespace>>) {
        self.edit(&key.name, |space| space.namespace = namespace);
    }

    pub fn set_service(&mut self, key: &Key, service: Option<Arc<Service>>) {
        self.edit(&key.namespace, |space| {
            if let Some(old) = space.services.remove(&key.name) {
                space.selectors.remove(&old);
            }
            if let Some(service) = service {
                space.selectors.insert(&service);
                space.services.insert(key.name.clone(), service);
            }
        });
    }

    pub(crate) fn set_hook_source(&mut self, source: hook::Source) {
        self.hook_source = source;
    }

    /// `--default-drain`.
    pub(crate) fn set_default_drain(&mut self, drain: Option<DrainSetting>) {
        self.default_drain = drain;
    }

    pub fn set_binding(&mut self, cloud: Cloud, key: &Key, binding: Option<Arc<Binding>>) {
        let slot = (cloud, key.name.clone());
        self.edit(&key.namespace, |space| match binding {
            Some(binding) => space.bindings.insert(slot, binding),
            None => space.bindings.remove(&slot),
        });
    }

    pub fn set_balancer(&mut self, key: &Key, balancer: Option<Arc<Balancer>>) {
        match balancer {
            Some(balancer) => self.balancers.insert(key.name.clone(), balancer),
            None => self.balancers.remove(&key.name),
        };
    }

    /// Takes the registrations from a record, or with `None` forgets them. A record that is not whole
    /// ends none: the leader is about to write it again.
    pub(crate) fn set_record(&mut self, name: &Name, found: Option<&Found>) {
        let is_whole = found.is_none_or(|found| found.integrity == Integrity::Whole);
        if is_whole && let Some((id, services)) = self.records.remove(name) {
            for service in services {
                self.registrations.remove(&service, &id);
            }
        }
        let Some((found, id)) = found.and_then(|found| Some((found, found.id.as_ref()?))) else {
            return;
        };
        let (_, services) = self
            .records
            .entry(name.clone())
            .or_insert_with(|| (id.clone(), Vec::new()));
        for service in found.contents.registrations.services() {
            self.registrations.add(service.clone(), id.clone());
            services.push(service.clone());
        }
        services.sort_unstable();
        services.dedup();
    }

    pub(crate) fn registration(&self, service: &Key) -> Option<&Registration> {
        self.registrations.set(service)
    }

    fn edit<T>(&mut self, namespace: &Name, change: impl FnOnce(&mut Space) -> T) -> T {
        let space = self.spaces.entry(namespace.clone()).or_default();
        let result = change(space);
        if space.namespace.is_none() && space.services.is_empty() && space.bindings.is_empty() {
            self.spaces.remove(namespace);
        }
        result
    }

    pub fn namespace(&self, name: &str) -> Option<&Arc<Namespace>> {
        self.spaces.get(name)?.namespace.as_ref()
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<Namespace>> {
        self.spaces
            .values()
            .filter_map(|space| space.namespace.as_ref())
    }

    pub fn service(&self, key: &Key) -> Option<&Arc<Service>> {
        self.spaces.get(&key.namespace)?.services.get(&key.name)
    }

    pub fn services(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.spaces
            .values()
            .flat_map(|space| space.services.values())
    }

    pub fn services_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Service>> {
        self.spaces
            .get(namespace)
            .into_iter()
            .flat_map(|space| space.services.values())
    }

    pub fn balancer(&self, name: &str) -> Option<&Arc<Balancer>> {
        self.balancers.get(name)
    }

    pub fn balancers(&self) -> impl Iterator<Item = &Arc<Balancer>> {
        self.balancers.values()
    }

    pub fn binding(&self, cloud: Cloud, key: &Key) -> Option<&Arc<Binding>> {
        self.spaces
            .get(&key.namespace)?
            .bindings
            .get(&(cloud, key.name.clone()))
    }

    /// The bindings that refer to a Service, in name order.
    pub fn bindings<'a>(
        &'a self,
        cloud: Cloud,
        service: &'a Key,
    ) -> impl Iterator<Item = &'a Arc<Binding>> {
        let all = self
            .spaces
            .get(&service.namespace)
            .into_iter()
            .flat_map(|space| &space.bindings);
        all.filter(move |((of, _), binding)| *of == cloud && binding.service == service.name)
            .map(|entry| entry.1)
    }

    /// Whether injection and gates are on in a namespace.
    pub fn is_enabled(&self, namespace: &str) -> bool {
        !self.is_off_limits(namespace)
            && self.namespace(namespace).is_some_and(|known| known.enabled)
    }

    /// The namespaces that the webhook never matches.
    fn is_off_limits(&self, namespace: &str) -> bool {
        namespace == "kube-system" || namespace == &*self.home
    }

    /// Whether the webhook must leave a namespace's objects alone. One too new to be known here has
    /// passed the webhook's own selector, so it has opted in.
    pub fn has_opted_out(&self, namespace: &str) -> bool {
        self.is_off_limits(namespace)
            || self
                .namespace(namespace)
                .is_some_and(|known| !known.enabled)
    }

    pub fn kueue_groups(&self, namespace: &str) -> bool {
        self.namespace(namespace)
            .is_some_and(|known| known.annotations.kueue_groups)
    }

    /// Every Service that selects a pod with these labels, and some that do not.
    pub(super) fn candidates<'a>(
        &'a self,
        namespace: &str,
        labels: &'a Labels,
    ) -> impl Iterator<Item = &'a Arc<Service>> + use<'a> {
        self.spaces
            .get(namespace)
            .into_iter()
            .flat_map(|space| space.selectors.candidates(labels))
    }

    /// The Services that select a pod with these labels.
    pub fn selecting<'a>(
        &'a self,
        namespace: &str,
        labels: &'a Labels,
    ) -> impl Iterator<Item = &'a Arc<Service>> + use<'a> {
        self.candidates(namespace, labels)
            .filter(|service| service.selector.selects(labels))
    }

    pub(crate) fn hook_image(&self) -> Option<&str> {
        self.hook_source.image.as_deref()
    }

    pub(crate) fn hook_volume(&self) -> hook::Volume {
        self.hook_source.volume
    }

    /// `--default-drain`.
    pub(crate) fn default_drain(&self) -> Option<DrainSetting> {
        self.default_drain
    }

    /// Where hooks ask. It is an address, so that they need no DNS.
    pub(crate) fn hook_address(&self) -> Option<SocketAddr> {
        let home = self.spaces.get(&self.home);
        let own = home.and_then(|home| home.services.get(OWN_SERVICE)?.hook_address);
        own.or(self.hook_source.address)
    }

    pub fn settings(&self, service: &Service) -> Settings {
        self.resolve(service, self.registration(&service.key)).0
    }

    /// [`Settings::resolve`], with the Namespace's defaults and the cluster's.
    pub(crate) fn resolve<'a>(
        &'a self,
        service: &'a Service,
        registration: Option<&Registration>,
    ) -> (Settings, Option<&'a String>) {
        let namespace = &service.key.namespace;
        let defaults = self.namespace(namespace).map(|known| &**known);
        let drain = (self.default_drain()).filter(|_| !self.has_opted_out(namespace));
        Settings::resolve(service, defaults, drain, registration)
    }
}
