//! A pool's pods and their health, as the index and the pool's poll have them now.

use std::net::SocketAddr;

use jiff::Timestamp;

use crate::app::controller::engine::pool::polls::Polls;
use crate::app::controller::protocol::PollId;
use crate::app::index::Index;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::listing::{Failure, Listing};
use crate::app::model::pool::record::{PoolId, Present};
use crate::app::model::pool::verdict::{Finding, Question, Verdict};

pub(super) struct View<'a> {
    pub index: &'a Index,
    polls: &'a Polls,
    poll: PollId,
    min_instances: Option<u32>,
}

impl<'a> View<'a> {
    pub fn new(id: &PoolId, index: &'a Index, polls: &'a Polls) -> Self {
        let balancer = index.catalog.balancer(&id.balancer);
        Self {
            index,
            polls,
            poll: PollId::Pool(id.clone()),
            min_instances: balancer.and_then(|balancer| balancer.spec.min_instances),
        }
    }

    fn verdict(
        &self,
        address: SocketAddr,
        since: Timestamp,
        min_instances: Option<u32>,
    ) -> Verdict {
        let question = Question {
            pool: "",
            address,
            since,
            min_instances,
        };
        Verdict::of(self.polls.readings(&self.poll), question)
    }

    pub fn is_healthy_since(&self, address: SocketAddr, since: Timestamp) -> bool {
        self.verdict(address, since, self.min_instances).is_good()
    }

    /// What the instances that answer say of an address; `None` if none does.
    pub fn finding(&self, address: SocketAddr) -> Option<Finding> {
        let finding = self.verdict(address, Timestamp::MIN, Some(1)).finding;
        (!matches!(finding, Finding::Pending | Finding::Unreachable)).then_some(finding)
    }

    fn answers(&self) -> impl Iterator<Item = &Result<Listing, Failure>> {
        let readings = self.polls.readings(&self.poll).iter();
        readings.filter_map(|(_, reading)| Some(&reading.as_ref()?.result))
    }

    /// Whether any instance has the pool.
    pub fn exists(&self) -> bool {
        self.answers().any(Result::is_ok)
    }

    /// The words of an instance that lacks the pool.
    pub fn unknown(&self) -> Option<&str> {
        self.answers().find_map(|answer| match answer {
            Err(Failure::UnknownPool(words)) => Some(words.as_str()),
            _ => None,
        })
    }
}

impl Present for View<'_> {
    fn pod(&self, key: &Key) -> Option<&Pod> {
        self.index.pod(key).map(|pod| &**pod)
    }

    fn is_stranded(&self, pod: &Pod) -> bool {
        self.index.is_stranded(pod)
    }

    fn is_healthy(&self, address: SocketAddr) -> bool {
        self.is_healthy_since(address, Timestamp::MIN)
    }

    fn is_removed(&self, address: SocketAddr) -> bool {
        self.polls.has_removed(&self.poll, address)
    }
}
