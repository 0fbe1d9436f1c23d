//! A pool that the leader follows: its record, its Services, and what is wrong with it.

use std::collections::BTreeSet;

use super::claims::Parts;
use super::inherited::Verification;
use super::pool::Pool;
use super::present::View;
use crate::app::controller::engine::context::Context;
use crate::app::controller::engine::queue::{Queue, Work};
use crate::app::controller::protocol::Subject;
use crate::app::model::key::Key;
use crate::app::model::names::one_line;
use crate::app::model::pool::record::PoolId;
use crate::app::model::pool::verdict::Finding;
use crate::app::model::service::Service;
use crate::app::wire::event::Event;

#[derive(Debug, Default)]
pub(super) struct Tracked {
    pub pool: Pool,
    pub verification: Verification,
    /// The Services that name the pool, are registered in it, or still have addresses in it, in order.
    pub services: Vec<Key>,
    /// The pools that were handed addresses of this one, until they have stored them.
    pub successors: BTreeSet<PoolId>,
    /// The pods that stay although no Service may select them any more.
    pub kept: Vec<Key>,
    /// The words of an instance that lacks the pool.
    pub unknown: Option<String>,
    pub trouble: Option<Trouble>,
    announced_unwritable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    NoHealthyTarget,
    Unknown,
}

impl Trouble {
    /// As the metric has it.
    pub fn label(self) -> &'static str {
        match self {
            Self::NoHealthyTarget => "no_healthy_target",
            Self::Unknown => "unknown",
        }
    }
}

impl Tracked {
    /// A pool that namespaces share is the work of the first.
    pub fn enqueue(&self, id: &PoolId, queue: &mut Queue) {
        let namespace = self.services.first().map(|key| key.namespace.clone());
        queue.add(Work {
            namespace: namespace.unwrap_or_default(),
            subject: Subject::Pool(id.clone()),
        });
    }

    /// Tells the Services when the balancer lacks the pool, or has it again. Silence changes nothing.
    pub fn note_existence(&mut self, view: &View<'_>, queue: &mut Queue) {
        let unknown = view.unknown().map(|words| one_line(words, 300));
        if unknown != self.unknown && (unknown.is_some() || view.exists()) {
            self.unknown = unknown;
            for service in &self.services {
                queue.add(Subject::Service(service.clone()));
            }
        }
    }

    pub fn note_trouble(
        &mut self,
        id: &PoolId,
        parts: &Parts<'_>,
        has_pods: bool,
        view: &View<'_>,
    ) {
        // A Namespace's default gives every Service a pool's name, and many of them have no use for one.
        let is_asked_for = parts
            .values()
            .any(|(plan, _)| plan.names(id) && !plan.pool_is_a_default());
        let may_be_healthy = |address| {
            view.finding(address)
                .is_none_or(|finding| finding <= Finding::Unchecked)
        };
        self.trouble = if self.unknown.is_some() && is_asked_for {
            Some(Trouble::Unknown)
        } else {
            let is_dark = has_pods && !self.pool.record().staying().into_iter().any(may_be_healthy);
            is_dark.then_some(Trouble::NoHealthyTarget)
        };
    }

    /// The gates say only that the pool does not list their pods, which points at the balancer.
    pub fn announce_unwritable(&mut self, id: &PoolId, cx: &mut Context<'_>) {
        let was_announced =
            std::mem::replace(&mut self.announced_unwritable, self.pool.is_unwritable());
        if was_announced || !self.announced_unwritable {
            return;
        }
        let cause = match self.pool.is_foreign() {
            true => "its record is in the format of a later release",
            false => "readygate cannot store the pool's record; its log has the cause",
        };
        let catalog = &cx.index.catalog;
        for service in self.services.iter().filter_map(|key| catalog.service(key)) {
            let note = format!("no new pod is registered in {id}, because {cause}");
            cx.announce(Event::warning::<Service>(
                &service.key,
                service.uid.clone(),
                "RecordNotSaved",
                note,
            ));
        }
    }
}
