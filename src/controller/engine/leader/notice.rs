//! From a change in the cluster to the subjects that it touches.

use std::sync::Arc;

use super::Leader;
use crate::app::controller::protocol::{Command, Subject};
use crate::app::index::{Change, Index};
use crate::app::model::early::Slice;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::settings::annotations::Choice;

/// Whether a pod has a gate that may yet be written, or a group's keys that may be wrong.
fn needs_reconcile(pod: &Pod) -> bool {
    pod.group.is_some()
        || pod
            .gates
            .iter()
            .any(|gate| !gate.is_open() || gate.service().is_none())
}

impl Leader {
    /// At the start of a term.
    pub(super) fn notice_everything(&mut self, index: &Index) {
        let catalog = &index.catalog;
        let namespaces = catalog
            .namespaces()
            .map(|namespace| Subject::Namespace(namespace.key.name.clone()));
        let services = catalog
            .services()
            .map(|service| Subject::Service(service.key.clone()));
        let slices = index.sliced_services().cloned().map(Subject::Slices);
        let groups = index.group_keys().cloned().map(Subject::Group);
        let pods = index
            .pods()
            .filter(|pod| needs_reconcile(pod) || pod.terminating)
            .map(|pod| &pod.key)
            .chain(index.pods_with_stand_ins())
            .map(|pod| Subject::Pod(pod.clone()));
        for subject in namespaces
            .chain(services)
            .chain(slices)
            .chain(groups)
            .chain(pods)
        {
            self.queue.add(subject);
        }
        self.queue.add(Subject::Records);
        for balancer in catalog.balancers() {
            self.connect(&balancer.key.name, Some(balancer));
        }
    }

    /// Queues all that `change` touches. The index still holds the old object.
    pub fn notice(&mut self, change: &Change, index: &Index) {
        let catalog = &index.catalog;
        match change {
            Change::Namespace(key, new) if catalog.namespace(&key.name) != new.as_ref() => {
                self.enqueue_namespace(&key.name, index)
            }
            Change::Service(key, new) if catalog.service(key) != new.as_ref() => {
                for service in self.slices.mirrors_of(key).chain([key.clone()]) {
                    self.queue.add(Subject::Service(service));
                }
            }
            Change::Balancer(key, new) => {
                self.queue.add(Subject::Balancer(key.name.clone()));
                if catalog.balancer(&key.name).map(|old| &old.spec)
                    != new.as_ref().map(|new| &new.spec)
                {
                    self.connect(&key.name, new.as_ref());
                    self.enqueue_users_of(&key.name, index);
                }
            }
            Change::Binding(cloud, key, new) if catalog.binding(*cloud, key) != new.as_ref() => {
                for binding in catalog.binding(*cloud, key).into_iter().chain(new) {
                    self.queue
                        .add(Subject::Service(key.sibling(binding.service.clone())));
                }
            }
            Change::Node(key, new) if index.node(&key.name) != new.as_deref() => {
                self.changed_nodes.insert(key.name.clone());
                self.queue.add(Subject::Nodes);
            }
            Change::Pod(key, new) => self.notice_pod(key, new.as_ref(), index),
            Change::Slice(key, new) => self.notice_slice(key, new.as_ref(), index),
            Change::Group(key, _) => self.queue.add(Subject::Group(key.clone())),
            Change::Record(name, new) => self.register.notice(name, new.as_ref(), &mut self.queue),
            Change::Namespace(..)
            | Change::Service(..)
            | Change::Binding(..)
            | Change::Node(..) => {}
        }
    }

    fn notice_pod(&mut self, key: &Key, new: Option<&Arc<Pod>>, index: &Index) {
        let old = index.pod(key);
        let has_work = |pod: &Arc<Pod>| needs_reconcile(pod) || pod.drain.is_some();
        if self.gates.follows(key) || old.into_iter().chain(new).any(has_work) {
            self.queue.add(Subject::Pod(key.clone()));
        }
        let timing = |pod: &Pod| {
            let drain = pod.drain.as_ref()?;
            Some([false, true].map(|is_coming| drain.serves_until(0, is_coming)))
        };
        if old.zip(new).is_some_and(|(old, new)| {
            old.looks_like(new) && old.exempt == new.exempt && timing(old) == timing(new)
        }) {
            return;
        }
        for (pod, step) in [(old, -1), (new, 1)] {
            let Some(pod) = pod else { continue };
            self.enqueue_places_of(pod, index);
            for service in index.catalog.selecting(&key.namespace, &pod.labels) {
                self.services.count(&service.key, pod, step);
                let new = new.map(|new| &**new).filter(|new| service.selects(new));
                (self.departures).notice(service, &key.name, new, index, &mut self.queue);
            }
        }
        if let Some(pod) = new {
            self.groups.notice(pod);
        }
    }

    fn notice_slice(&mut self, key: &Key, new: Option<&Arc<Slice>>, index: &Index) {
        for slice in index.slice(key).into_iter().chain(new) {
            self.queue.add(match &slice.stands_in_for {
                Some(pod) => Subject::Pod(key.sibling(pod.clone())),
                None => Subject::Slices(key.sibling(slice.service.clone())),
            });
        }
    }

    /// One Node at a time, so that a zone's outage does not hold up a step.
    pub(super) fn notice_next_node(&mut self, index: &Index) {
        let Some(node) = self.changed_nodes.pop_first() else {
            return;
        };
        for pod in index.pods_on(&node) {
            self.enqueue_places_of(pod, index);
            for service in index.catalog.selecting(&pod.key.namespace, &pod.labels) {
                (self.departures).notice(service, &pod.key.name, Some(pod), index, &mut self.queue);
            }
            if needs_reconcile(pod) || pod.drain.is_some() {
                self.queue.add(Subject::Pod(pod.key.clone()));
            }
        }
        if !self.changed_nodes.is_empty() {
            self.queue.add(Subject::Nodes);
        }
    }

    fn connect(&mut self, name: &Name, balancer: Option<&Arc<Balancer>>) {
        self.polls
            .restart(name, &mut self.queue, &mut self.commands);
        self.commands
            .push(Command::Connect(name.clone(), balancer.cloned()));
    }

    fn enqueue_users_of(&mut self, balancer: &Name, index: &Index) {
        let (catalog, choice) = (&index.catalog, Choice::Balancer(balancer.clone()));
        for service in catalog
            .services()
            .filter(|service| catalog.settings(service).balancer == choice)
        {
            self.queue.add(Subject::Service(service.key.clone()));
        }
        for namespace in catalog.namespaces() {
            if namespace.annotations.balancer.as_ref() == Some(&choice) {
                self.queue
                    .add(Subject::Namespace(namespace.key.name.clone()));
            }
        }
        self.register.enqueue_users_of(balancer, &mut self.queue);
    }

    fn enqueue_namespace(&mut self, name: &Name, index: &Index) {
        self.queue.add(Subject::Namespace(name.clone()));
        for service in index.catalog.services_in(name) {
            self.queue.add(Subject::Service(service.key.clone()));
        }
        for group in index.group_keys_in(name) {
            self.queue.add(Subject::Group(group.clone()));
            for pod in index.members(group) {
                self.queue.add(Subject::Pod(pod.key.clone()));
            }
        }
    }

    /// The pools, slices and group that a pod is in, and the pods whose fate depends on it.
    fn enqueue_places_of(&mut self, pod: &Pod, index: &Index) {
        for service in index.catalog.selecting(&pod.key.namespace, &pod.labels) {
            self.register
                .enqueue_pools_of(&service.key, &mut self.queue);
            for mirror in self.slices.mirrors_of(&service.key) {
                self.queue.add(Subject::Slices(mirror));
            }
            if self.stranded.notice(service, pod, index) {
                self.gates.enqueue_waiting(&service.key, &mut self.queue);
            }
        }
        self.register.enqueue_keepers_of(&pod.key, &mut self.queue);
        if let Some(group) = pod.group_key() {
            self.queue.add(Subject::Group(group));
        }
    }
}
