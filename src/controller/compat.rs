//! The engine's public interface, for a program that drives it with tasks of its own.
//!
//! Its enums can gain no variant, so the controller speaks [`protocol`] and this file translates.

use std::sync::Arc;

use jiff::Timestamp;

use super::engine::{Engine, Existence};
use super::protocol::{self, Command, Demand, PollId, Read, Reply, Report, Request, Subject};
use super::tasks::requests::Requests;
use crate::app::api::balancer::BalancerStatus;
use crate::app::api::group::ReadinessGroup;
use crate::app::cluster::api::{Api, Error};
use crate::app::cluster::events::{Event, Recorder};
use crate::app::index::Change;
use crate::app::metrics::Metrics;
use crate::app::model::early::Edit;
use crate::app::model::gate::Decision;
use crate::app::model::group::Startup;
use crate::app::model::key::{Key, Name};
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::{Found, Integrity};
use crate::app::model::pool::record::{PoolId, Record, StoredRecord};
use crate::app::model::service::Service;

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

impl Engine {
    /// `home` is readygate's own namespace.
    pub fn new(home: &str) -> Self {
        Self::with(home, Existence::Assumed)
    }

    /// Does some of the work that is due. Call it until [`is_idle`](Self::is_idle).
    pub fn turn(&mut self, now: Timestamp) -> Vec<Action> {
        let mut actions = Vec::new();
        for command in self.step(now) {
            actions.push(match command {
                Command::Announce(event) => Action::Announce(event),
                Command::Connect(name, balancer) => Action::Connect(name, balancer),
                Command::Poll(id, spec) => Action::Poll(id, spec.map(|spec| spec.demand)),
                Command::Call(subject, Request::Write(write)) => {
                    let Some(write) = public(write) else { continue };
                    Action::Write(subject, write)
                }
                Command::Call(subject, Request::Read(read)) => match read {
                    Read::Records | Read::Record(_) => Action::Write(subject, Write::LoadRecords),
                    Read::Verify(beliefs) => Action::Write(subject, Write::Verify(beliefs)),
                    Read::StatefulSet(set) => {
                        actions.extend(self.warnings_if_ordered(subject, &set, now));
                        continue;
                    }
                },
            });
        }
        actions
    }

    /// No [`Write`] reads a StatefulSet, so the Events that depend on one carry that condition.
    fn warnings_if_ordered(&mut self, group: Subject, set: &Key, now: Timestamp) -> Vec<Action> {
        let ordered = Startup {
            ordered: true,
            replicas: 2,
        };
        self.handle(
            Reply::Done(group, protocol::Outcome::StatefulSet(Some(ordered))),
            now,
        );
        let warnings = self
            .take_commands()
            .into_iter()
            .filter_map(|command| match command {
                Command::Announce(event) => Some(Event {
                    if_ordered: Some(set.clone()),
                    ..event
                }),
                _ => None,
            });
        warnings.map(Action::Announce).collect()
    }

    pub fn receive(&mut self, message: Message, now: Timestamp) {
        let reply = match message {
            Message::Report(report) => Reply::Report(report),
            Message::Done(subject, outcome) => Reply::Done(subject, outcome.into()),
        };
        self.handle(reply, now);
    }
}

impl Writer {
    pub async fn perform(&self, write: Write) -> Result<Outcome, Error> {
        let Self {
            api,
            home,
            events,
            metrics,
        } = self.clone();
        let saved = match &write {
            Write::Record { record, .. } => record.clone(),
            _ => Record::default(),
        };
        let requests = Requests {
            api,
            home,
            events,
            metrics,
        };
        Ok(match requests.perform(write.into()).await? {
            protocol::Outcome::Written(version) => Outcome::Written(version.unwrap_or(0)),
            protocol::Outcome::RecordSaved(version) => Outcome::RecordSaved(saved, version),
            protocol::Outcome::Records(all) => {
                Outcome::RecordsLoaded(all.into_iter().filter_map(readable).collect())
            }
            protocol::Outcome::Verified => Outcome::Verified,
            // No `Write` asks for the first two.
            protocol::Outcome::Record(_)
            | protocol::Outcome::StatefulSet(_)
            | protocol::Outcome::Failed => Outcome::Failed,
        })
    }
}

/// A [`Change`] tells the engine of no pod's hooks, so it never asks for the one write that has no public form.
fn public(write: protocol::Write) -> Option<Write> {
    use protocol::Write::*;
    Some(match write {
        Departure(..) => return None,
        Gates(pod, decisions) => Write::Gates(pod, decisions),
        Record {
            id,
            contents,
            version,
        } => Write::Record {
            id,
            record: contents.record.clone(),
            version,
        },
        Slices(service, edits) => Write::Slices(service, edits),
        Group {
            key,
            stored,
            wanted,
        } => Write::Group {
            key,
            stored,
            wanted,
        },
        DeleteGroup { key, version } => Write::DeleteGroup { key, version },
        BalancerStatus(key, status) => Write::BalancerStatus(key, status),
        Nudge(key) => Write::Nudge(key),
    })
}

impl From<Write> for Request {
    fn from(write: Write) -> Self {
        use protocol::Write::*;
        Self::Write(match write {
            Write::LoadRecords => return Read::Records.into(),
            Write::Verify(beliefs) => return Read::Verify(beliefs).into(),
            Write::Gates(pod, decisions) => Gates(pod, decisions),
            Write::Record {
                id,
                record,
                version,
            } => Record {
                id,
                contents: Arc::new(record.into()),
                version,
            },
            Write::Slices(service, edits) => Slices(service, edits),
            Write::Group {
                key,
                stored,
                wanted,
            } => Group {
                key,
                stored,
                wanted,
            },
            Write::DeleteGroup { key, version } => DeleteGroup { key, version },
            Write::BalancerStatus(key, status) => BalancerStatus(key, status),
            Write::Nudge(key) => Nudge(key),
        })
    }
}

impl From<Outcome> for protocol::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Written(version) => Self::Written((version != 0).then_some(version)),
            Outcome::Verified => Self::Verified,
            Outcome::RecordsLoaded(records) => {
                Self::Records(records.into_iter().map(found).collect())
            }
            Outcome::RecordSaved(_, version) => Self::RecordSaved(version),
            Outcome::Failed => Self::Failed,
        }
    }
}

fn found(stored: StoredRecord) -> Found {
    Found {
        id: Some(stored.id),
        version: stored.version,
        contents: stored.record.into(),
        integrity: Integrity::Whole,
    }
}

fn readable(found: Found) -> Option<StoredRecord> {
    let id = found
        .id
        .filter(|_| found.integrity != Integrity::LaterFormat)?;
    Some(StoredRecord {
        id,
        record: found.contents.record,
        version: found.version,
    })
}
