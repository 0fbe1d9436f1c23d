//! Everything that users and administrators wrote: all that an admission needs, and no pods.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::annotations::{Annotations, Choice};
use super::discovery::Binding;
pub use super::discovery::Cloud;
use super::probing;
use super::selector_index::SelectorIndex;
use crate::app::model::drain::hook::{self, Asked, Extras, Range};
use crate::app::model::key::{Key, Name};
use crate::app::model::labels::Labels;
use crate::app::model::links::Links;
use crate::app::model::names::{ARGO_HASH, OWN_SERVICE};
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::{Found, Integrity};
use crate::app::model::pool::record::PoolId;
use crate::app::model::service::{Namespace, Port, Protocol, Service};

const DEFAULT_DRAIN: Duration = Duration::from_secs(hook::USUAL_SECONDS);

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    home: Name,
    spaces: HashMap<Name, Space>,
    balancers: HashMap<Name, Arc<Balancer>>,
    /// The pool of each record, by its ConfigMap's name, and the Services that are registered in it.
    records: HashMap<Name, (PoolId, Vec<Key>)>,
    registrations: Links<Key, PoolId>,
    hook_source: hook::Source,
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
    /// The Namespace's default drain, if it is the hook.
    default_hook: Option<Asked>,
    /// Of the Services that have any.
    extras: HashMap<Name, Extras>,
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
pub(crate) struct Wanted<'a> {
    pub range: Range,
    /// The TCP ports of those that have a drain.
    pub ports: Vec<&'a Port>,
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
        self.edit(&key.name, |space| {
            (space.namespace, space.default_hook) = (namespace, None);
        });
    }

    pub fn set_service(&mut self, key: &Key, service: Option<Arc<Service>>) {
        self.edit(&key.namespace, |space| {
            space.extras.remove(&key.name);
            if let Some(old) = space.services.remove(&key.name) {
                space.selectors.remove(&old);
            }
            if let Some(service) = service {
                space.selectors.insert(&service);
                space.services.insert(key.name.clone(), service);
            }
        });
    }

    /// Completes the Service or Namespace that was just stored.
    pub(crate) fn set_extras(&mut self, key: &Key, extras: Extras) {
        if key.namespace.is_empty() {
            self.edit(&key.name, |space| space.default_hook = extras.asked);
        } else if extras != Extras::default() {
            self.edit(&key.namespace, |space| {
                space.extras.insert(key.name.clone(), extras)
            });
        }
    }

    pub(crate) fn set_hook_source(&mut self, source: hook::Source) {
        self.hook_source = source;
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

    fn candidates<'a>(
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

    /// What a new pod with these labels gets, if its namespace is enabled and it is not exempt.
    pub fn wants(&self, namespace: &str, labels: &Labels) -> Wants {
        let mut wants = Wants::default();
        for service in self.candidates(namespace, labels) {
            let selected = service.selector.selects(labels);
            if !selected && !service.selector.selects_ignoring(labels, ARGO_HASH) {
                continue;
            }
            let settings = self.settings(service);
            wants.drain = wants.drain.max(settings.drain);
            if selected && settings.balancer != Choice::None {
                wants.gates.push(service.key.name.clone());
            }
        }
        wants.gates.sort_unstable();
        wants.gates.dedup();
        wants
    }

    /// The hook that such a pod gets in place of its drain, if a Service asks for one.
    pub(crate) fn wants_hook<'a>(
        &'a self,
        namespace: &str,
        labels: &'a Labels,
    ) -> Option<Wanted<'a>> {
        let space = self.spaces.get(namespace)?;
        if space.default_hook.is_none() && space.extras.is_empty() {
            return None;
        }
        let (mut min, mut max, mut ports) = (0, None, Vec::new());
        for service in self.candidates(namespace, labels) {
            let selector = &service.selector;
            if !selector.selects(labels) && !selector.selects_ignoring(labels, ARGO_HASH) {
                continue;
            }
            let settings = self.settings(service);
            let range = self.hook_range(service, &settings);
            min = min.max(range.map_or(settings.drain, |range| range.min));
            max = max.max(range.map(|range| range.max));
            if settings.drain > 0 {
                let tcp = (service.ports.iter()).filter(|port| port.protocol == Protocol::Tcp);
                ports.extend(tcp);
            }
        }
        let max = max?.max(min);
        let range = Range { min, max };
        Some(Wanted { range, ports })
    }

    /// A Service's drain, if it is the hook.
    pub(crate) fn hook_range(&self, service: &Service, settings: &Settings) -> Option<Range> {
        let space = self.spaces.get(&service.key.namespace)?;
        let asked = match service.annotations.drain {
            Some(_) => space.extras.get(&service.key.name)?.asked,
            None if takes_defaults(service) && !service.tolerates_unready() => space.default_hook,
            None => None,
        };
        Some(asked?.range(matches!(settings.balancer, Choice::Balancer(_))))
    }

    pub(crate) fn hook_image(&self) -> Option<&str> {
        self.hook_source.image.as_deref()
    }

    /// Where hooks ask. It is an address, so that they need no DNS.
    pub(crate) fn hook_address(&self) -> Option<SocketAddr> {
        let home = self.spaces.get(&self.home);
        let own = home.and_then(|home| home.extras.get(OWN_SERVICE)?.hook_address);
        own.or(self.hook_source.address)
    }

    pub fn settings(&self, service: &Service) -> Settings {
        let defaults = self.namespace(&service.key.namespace).map(|known| &**known);
        Self::resolve(service, defaults, self.registration(&service.key)).0
    }

    /// A Service's settings, and the problem that may hide the Balancer with which it is registered.
    /// While there is such a problem, that Balancer stands.
    pub(crate) fn resolve<'a>(
        service: &'a Service,
        namespace: Option<&'a Namespace>,
        registration: Option<&Registration>,
    ) -> (Settings, Option<&'a String>) {
        let none = Annotations::default();
        let namespace = namespace.filter(|_| takes_defaults(service));
        let own = &service.annotations;
        let defaults = namespace.map_or(&none, |known| &known.annotations);

        let written = own.balancer.as_ref().or(defaults.balancer.as_ref());
        let mut registered = registration.into_iter().flatten().map(|id| &id.balancer);
        let is_unchanged = matches!(written, Some(Choice::Balancer(name)) if registered.clone().any(|own| own == name));
        let in_defaults = namespace
            .filter(|_| written.is_none())
            .and_then(|known| known.annotations.problems.first());
        let doubt = own
            .problems
            .first()
            .or(in_defaults)
            .filter(|_| own.balancer.is_none() && !is_unchanged);
        let (balancer, doubt) = match doubt.zip(registered.next()) {
            Some((doubt, name)) => (Choice::Balancer(name.clone()), Some(doubt)),
            None => (written.cloned().unwrap_or(Choice::None), None),
        };
        let usual_drain = defaults
            .drain
            .or((balancer != Choice::None).then_some(DEFAULT_DRAIN));
        let drain = own
            .drain
            .or(usual_drain.filter(|_| !service.tolerates_unready()))
            .unwrap_or_default();
        let settings = Settings {
            balancer,
            inherited: own.balancer.is_none() && registration.is_none(),
            settle: own.settle.or(defaults.settle).unwrap_or_default(),
            timeout: own.timeout.or(defaults.timeout).flatten(),
            drain: hook::whole_seconds(drain),
            probe_path: probing::path(&own.probe_path).or_else(|| defaults.probe_path.clone()),
        };
        (settings, doubt)
    }
}

fn takes_defaults(service: &Service) -> bool {
    !service.headless && !service.selector.is_empty()
}
