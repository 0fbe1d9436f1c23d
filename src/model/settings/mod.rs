//! What users and administrators wrote, and what a Service asks for as a result.

pub mod annotations;
pub mod catalog;
pub mod discovery;
pub mod plan;
mod selector_index;
#[cfg(test)]
mod tests;
pub mod wants;

use std::time::Duration;

use self::annotations::{Annotations, Choice};
use super::drain::hook::Range;
use super::drain::setting::DrainSetting;
use super::key::Name;
use super::pool::record::PoolId;
use super::service::{Namespace, Service};

/// A Service's annotations, over its Namespace's, over the cluster's drain, over the defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub balancer: Choice,
    /// The balancer is the Namespace's default, and the Service has no registration.
    pub inherited: bool,
    pub settle: Duration,
    pub timeout: Option<Duration>,
    pub drain: DrainSetting,
    /// The path that `probe` asks for, or the problem with that or with its ports.
    pub probe: Result<Option<Name>, String>,
}

impl Settings {
    /// Also returns the problem that may hide the Balancer with which the Service is registered.
    /// While there is such a problem, that Balancer stands.
    pub fn resolve<'a>(
        service: &'a Service,
        namespace: Option<&'a Namespace>,
        cluster_drain: Option<DrainSetting>,
        registration: Option<&[PoolId]>,
    ) -> (Self, Option<&'a String>) {
        let none = Annotations::default();
        let takes_defaults = !service.headless && !service.selector.is_empty();
        let namespace = namespace.filter(|_| takes_defaults);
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
        let default_drain = (defaults.drain)
            .or(cluster_drain.filter(|_| takes_defaults))
            .or((balancer != Choice::None).then_some(DrainSetting::USUAL))
            .filter(|_| !service.tolerates_unready());
        let path = own.probe_path.as_ref().or(defaults.probe_path.as_ref());
        let settings = Self {
            balancer,
            inherited: own.balancer.is_none() && registration.is_none(),
            settle: own.settle.or(defaults.settle).unwrap_or_default(),
            timeout: own.timeout.or(defaults.timeout).flatten(),
            drain: own.drain.or(default_drain).unwrap_or_default(),
            probe: match &own.probe_ports {
                Some(Err(problem)) => Err(problem.clone()),
                _ => path.cloned().transpose(),
            },
        };
        (settings, doubt)
    }

    /// `None` unless the drain is the hook.
    pub fn hook_range(&self) -> Option<Range> {
        let has_balancer = matches!(self.balancer, Choice::Balancer(_));
        self.drain.range(has_balancer)
    }
}
