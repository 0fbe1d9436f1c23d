//! What passes between the engine, which decides, and the tasks, which wait.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::app::api::balancer::BalancerStatus;
use crate::app::api::group::ReadinessGroup;
use crate::app::index::Change;
use crate::app::model::drain::departure;
use crate::app::model::drain::stand_in::StandIn;
use crate::app::model::early::Edit;
use crate::app::model::gate::Decision;
use crate::app::model::group::Startup;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::{Contents, Found};
use crate::app::model::pool::order::Order;
use crate::app::model::pool::record::PoolId;
use crate::app::model::pool::verdict::Readings;
use crate::app::model::service::Service;
use crate::app::wire::event::Event;

/// The unit of work. Subjects are reconciled in this order, each before those that depend on it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Namespace(Name),
    Service(Key),
    Nodes,
    Records,
    Pool(PoolId),
    /// The early endpoints of a Service.
    Slices(Key),
    Group(Key),
    Pod(Key),
    Poll(PollId),
    /// A TargetGroupBinding.
    Nudge(Key),
    Balancer(Name),
}

/// What the engine wants done.
#[derive(Clone, Debug)]
pub(crate) enum Command {
    /// Call the API server. Answered by [`Reply::Done`].
    Call(Subject, Request),
    Announce(Event),
    /// A pod of these Services has had a fixed drain of this length.
    Slept(Vec<Key>, Duration),
    /// Keep track of a Balancer's instances, in place of any earlier spec's; with `None`, stop.
    Connect(Name, Option<Arc<Balancer>>),
    /// Start a poll or change it; with `None`, stop it. Answered by [`Reply::Report`]s.
    Poll(PollId, Option<PollSpec>),
}

/// What came of a [`Command`].
#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Done(Subject, Outcome),
    Report(Report),
}

#[derive(Clone, Debug)]
pub(crate) enum Request {
    Read(Read),
    Write(Write),
}

#[derive(Clone, Debug)]
pub(crate) enum Read {
    Records,
    Record(PoolId),
    /// Reads these objects live, and fails unless they are as the index has them.
    Verify(Vec<Change>),
    StatefulSet(Key),
}

#[derive(Clone, Debug)]
pub(crate) enum Write {
    /// Decisions by condition type.
    Gates(Arc<Pod>, Vec<(Name, Decision)>),
    /// A terminating pod's `readygate.io/deregistered`.
    Departure(Arc<Pod>, departure::Status),
    StandIn(Arc<Pod>, StandIn),
    Record {
        id: PoolId,
        contents: Arc<Contents>,
        version: Option<u64>,
    },
    /// The Service is `None` when it is gone, and there are only deletions.
    Slices(Option<Arc<Service>>, Vec<Edit>),
    Group {
        key: Key,
        stored: Option<Arc<ReadinessGroup>>,
        wanted: Box<ReadinessGroup>,
    },
    DeleteGroup {
        key: Key,
        version: u64,
    },
    BalancerStatus(Key, BalancerStatus),
    /// Wakes the AWS controller for a TargetGroupBinding.
    Nudge(Key),
}

/// How a [`Request`] ended.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    /// The `resourceVersion` that the watch will bring back. A deletion has none.
    Written(Option<u64>),
    /// The record's new version; `None` if it was empty, and so deleted.
    RecordSaved(Option<u64>),
    Records(Vec<Found>),
    Record(Option<Found>),
    Verified,
    StatefulSet(Option<Startup>),
    Failed,
}

impl From<Read> for Request {
    fn from(read: Read) -> Self {
        Self::Read(read)
    }
}

impl From<Write> for Request {
    fn from(write: Write) -> Self {
        Self::Write(write)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PollId {
    Pool(PoolId),
    /// Whether a Balancer's instances answer at all.
    Ping(Name),
    /// One port of one pod.
    Probe {
        pod: Name,
        address: SocketAddr,
        path: Option<Name>,
    },
}

/// What a poll is to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    /// Grows with every new order, and across polls.
    pub serial: u64,
    pub order: Option<Arc<Order>>,
    pub zones: BTreeSet<String>,
    pub interval: Duration,
    /// Somebody waits for the answers.
    pub eager: bool,
}

/// What the instances last answered.
#[derive(Clone, Debug)]
pub struct Report {
    pub id: PollId,
    /// The serial of the demand that started the poll.
    pub started: u64,
    /// The oldest serial that the instances' latest answers were given under.
    pub carried_out: u64,
    pub readings: Readings,
}

/// A poll's demand, and what the tasks need to know beside it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PollSpec {
    pub demand: Demand,
    /// The namespace whose share of calls and sockets it uses. Empty for a ping.
    pub namespace: Name,
    /// Even an answer that says nothing new is worth a report.
    pub every_answer: bool,
}

impl PollId {
    pub fn balancer(&self) -> Option<&Name> {
        match self {
            Self::Pool(PoolId { balancer, .. }) | Self::Ping(balancer) => Some(balancer),
            Self::Probe { .. } => None,
        }
    }
}
