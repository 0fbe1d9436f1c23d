//! The engine, for a program that drives it with tasks of its own.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use super::calls;
use super::convert::Convert;
use super::early::Edit;
use super::events::{Event, Recorder};
use super::index::Change;
use super::pod::Pod;
use super::record::{Record, StoredRecord};
use super::service::Service;
use crate::app::api::balancer::BalancerStatus;
use crate::app::api::group::ReadinessGroup;
use crate::app::cluster::api::{Api, Error};
use crate::app::cluster::events;
use crate::app::controller::engine::{self, Census};
use crate::app::controller::protocol::{
    self as own, Command, Demand, PollId, Read, Reply, Report, Request, Subject,
};
use crate::app::controller::tasks::requests::Requests;
use crate::app::index;
use crate::app::metrics::Metrics;
use crate::app::model::gate::Decision;
use crate::app::model::group::Startup;
use crate::app::model::key::{Key, Name};
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::listing::Listing;
use crate::app::model::pool::record::PoolId;
use crate::app::model::pool::verdict::Reading;
use crate::app::model::settings::catalog::Catalog;

/// What the engine wants done.
#[derive(Clone, Debug)]
pub enum Action {
    /// Answered by [`Message::Done`].
    Write(Subject, Write),
    Announce(Event),
    /// Keep track of a Balancer's instances, in place of any earlier spec's; with `None`, stop.
    Connect(Name, Option<Arc<Balancer>>),
    /// Start a poll or change it; with `None`, stop it. Answered by [`Message::Report`]s.
    Poll(PollId, Option<Demand>),
}

/// What came of an [`Action`].
#[derive(Clone, Debug)]
pub enum Message {
    Done(Subject, Outcome),
    Report(Report),
}

/// A request to the API server.
#[derive(Clone, Debug)]
pub enum Write {
    /// Decisions by condition type.
    Gates(Arc<Pod>, Vec<(Name, Decision)>),
    LoadRecords,
    /// Reads these objects live, and fails unless they are as the index has them.
    Verify(Vec<Change>),
    Record {
        id: PoolId,
        record: Record,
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

#[derive(Clone, Debug)]
pub enum Outcome {
    /// The `resourceVersion` that the watch will bring back, or 0.
    Written(u64),
    Verified,
    RecordsLoaded(Vec<StoredRecord>),
    RecordSaved(Record, Option<u64>),
    Failed,
}

/// Performs [`Write`]s.
#[derive(Clone)]
pub struct Writer {
    pub api: Api,
    /// readygate's own namespace.
    pub home: Name,
    pub events: Recorder,
    pub metrics: Arc<Metrics>,
}

#[derive(Debug)]
pub struct Engine {
    own: engine::Engine,
    polls: HashSet<PollId>,
    /// The source that was last written on each Service's slices. A released slice cannot say it.
    sources: HashMap<Key, Option<Name>>,
}

impl Engine {
    /// `home` is readygate's own namespace.
    pub fn new(home: &str) -> Self {
        Self {
            own: engine::Engine::new(Catalog::new(home)),
            polls: HashSet::new(),
            sources: HashMap::new(),
        }
    }

    pub fn set_leading(&mut self, leading: bool) {
        self.polls.clear();
        self.own.set_leading(leading);
    }

    pub fn apply(&mut self, change: Change) {
        let mut change = change.convert();
        match &mut change {
            index::Change::Slice(key, Some(slice)) => {
                let mirror = key.sibling(slice.service.clone());
                let named = || {
                    self.own
                        .index()
                        .catalog
                        .service(&mirror)?
                        .annotations
                        .targets_of
                        .clone()
                };
                Arc::make_mut(slice).source =
                    self.sources.get(&mirror).cloned().unwrap_or_else(named);
            }
            index::Change::Service(key, None) => drop(self.sources.remove(key)),
            _ => {}
        }
        self.own.apply(change);
    }

    pub fn is_idle(&self) -> bool {
        self.own.is_idle()
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.own.next_wake()
    }

    pub fn census(&self, now: Timestamp) -> Census {
        self.own.census(now)
    }

    /// Does some of the work that is due. Call it until [`is_idle`](Self::is_idle).
    pub fn turn(&mut self, now: Timestamp) -> Vec<Action> {
        let mut actions = Vec::new();
        // Each with the StatefulSet that was taken to be ordered just before it.
        let mut commands = VecDeque::from_iter(self.own.step(now).into_iter().map(|it| (it, None)));
        while let Some((command, set)) = commands.pop_front() {
            actions.extend(match command {
                Command::Announce(event) => Some(Action::Announce(Event {
                    if_ordered: set.filter(|_| event.reason == "GroupCannotComplete"),
                    ..event.convert()
                })),
                Command::Slept(..) => None,
                Command::Connect(name, balancer) => Some(Action::Connect(name, balancer)),
                Command::Poll(id, spec) => {
                    let demand = spec.map(|spec| spec.demand);
                    self.assume_pool(&id, demand.as_ref(), now);
                    Some(Action::Poll(id, demand))
                }
                // No `Write` reads a StatefulSet, so the Events that depend on one carry that condition.
                Command::Call(group, Request::Read(Read::StatefulSet(set))) => {
                    let ordered = Startup {
                        ordered: true,
                        replicas: 2,
                    };
                    let outcome = own::Outcome::StatefulSet(Some(ordered));
                    self.own.handle(Reply::Done(group, outcome), now);
                    let next = self.own.step(now).into_iter();
                    commands.extend(next.map(|command| (command, Some(set.clone()))));
                    None
                }
                Command::Call(subject, request) => {
                    if let Request::Write(own::Write::Slices(Some(mirror), _)) = &request {
                        let source = mirror.annotations.targets_of.clone();
                        self.sources.insert(mirror.key.clone(), source);
                    }
                    Write::of(request).map(|write| Action::Write(subject, write))
                }
            });
        }
        actions
    }

    /// The released engine registered pods before any poll was answered, so its driver may answer
    /// none. This shows the pool as empty, in an answer that is too old to judge a pod by.
    fn assume_pool(&mut self, id: &PollId, demand: Option<&Demand>, now: Timestamp) {
        let Some(demand) = demand else {
            self.polls.remove(id);
            return;
        };
        let catalog = &self.own.index().catalog;
        if let PollId::Pool(pool) = id
            && (catalog.balancer(&pool.balancer)).is_some_and(|it| it.registers())
            && self.polls.insert(id.clone())
        {
            let empty = Reading::new(None, Timestamp::MIN, Ok(Listing::default()));
            let report = Report {
                id: id.clone(),
                started: demand.serial,
                carried_out: 0,
                readings: vec![(pool.balancer.clone(), Some(Arc::new(empty)))],
            };
            self.own.handle(Reply::Report(report), now);
        }
    }

    pub fn receive(&mut self, message: Message, now: Timestamp) {
        let (subject, outcome) = match message {
            Message::Report(report) => return self.own.handle(Reply::Report(report), now),
            Message::Done(subject, outcome) => (subject, outcome),
        };
        let outcome = match outcome {
            Outcome::Written(version) => own::Outcome::Written((version != 0).then_some(version)),
            Outcome::Verified => own::Outcome::Verified,
            Outcome::RecordsLoaded(all) if let Subject::Pool(id) = &subject => {
                own::Outcome::Record(all.into_iter().find(|it| it.id == *id).convert())
            }
            Outcome::RecordsLoaded(all) => own::Outcome::Records(all.convert()),
            Outcome::RecordSaved(_, version) => own::Outcome::RecordSaved(version),
            Outcome::Failed => own::Outcome::Failed,
        };
        self.own.handle(Reply::Done(subject, outcome), now);
    }
}

impl Write {
    /// A released pod has no drain, so the engine never asks for what has no released form.
    fn of(request: Request) -> Option<Self> {
        use own::Write::*;
        let write = match request {
            Request::Read(Read::Records | Read::Record(_)) => return Some(Self::LoadRecords),
            Request::Read(Read::Verify(all)) => {
                return Some(Self::Verify(
                    all.into_iter().filter_map(Change::of).collect(),
                ));
            }
            Request::Read(Read::StatefulSet(_)) => return None,
            Request::Write(write) => write,
        };
        Some(match write {
            Departure(..) | StandIn(..) => return None,
            Gates(pod, decisions) => Self::Gates(pod.convert(), decisions),
            Record {
                id,
                contents,
                version,
            } => Self::Record {
                id,
                record: super::record::Record(contents.record.to_maps()),
                version,
            },
            Slices(service, edits) => Self::Slices(service.convert(), edits.convert()),
            Group {
                key,
                stored,
                wanted,
            } => Self::Group {
                key,
                stored,
                wanted,
            },
            DeleteGroup { key, version } => Self::DeleteGroup { key, version },
            BalancerStatus(key, status) => Self::BalancerStatus(key, status),
            Nudge(key) => Self::Nudge(key),
        })
    }
}

impl Writer {
    pub async fn perform(&self, write: Write) -> Result<Outcome, Error> {
        use own::Write::*;
        let mut saved = Default::default();
        let request = match write {
            Write::Verify(beliefs) => {
                return (calls::verify(&self.api, &beliefs).await).map(|()| Outcome::Verified);
            }
            Write::LoadRecords => Request::from(Read::Records),
            Write::Gates(pod, decisions) => Gates(pod.convert(), decisions).into(),
            Write::Record {
                id,
                record,
                version,
            } => {
                saved = record.clone();
                let contents = Arc::new(record.contents());
                Record {
                    id,
                    contents,
                    version,
                }
                .into()
            }
            Write::Slices(service, edits) => Slices(service.convert(), edits.convert()).into(),
            Write::Group {
                key,
                stored,
                wanted,
            } => Group {
                key,
                stored,
                wanted,
            }
            .into(),
            Write::DeleteGroup { key, version } => DeleteGroup { key, version }.into(),
            Write::BalancerStatus(key, status) => BalancerStatus(key, status).into(),
            Write::Nudge(key) => Nudge(key).into(),
        };
        let (events, recorded) = events::Recorder::new();
        let requests = Requests {
            api: self.api.clone(),
            home: self.home.clone(),
            events,
            metrics: self.metrics.clone(),
        };
        let outcome = requests.perform(request).await;
        self.events.take_from(recorded);
        Ok(match outcome? {
            own::Outcome::Written(version) => Outcome::Written(version.unwrap_or(0)),
            own::Outcome::RecordSaved(version) => Outcome::RecordSaved(saved, version),
            own::Outcome::Records(all) => {
                Outcome::RecordsLoaded(all.iter().filter_map(StoredRecord::of).collect())
            }
            // Nothing above asks for any other.
            _ => Outcome::Failed,
        })
    }
}
