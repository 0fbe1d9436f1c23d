//! Carries out the engine's actions. It lasts one term of the Lease, and its tasks end with it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};

use super::Setup;
use super::desk::{Action, Message};
use super::poller::Poller;
use super::polls::{Demand, PollId};
use crate::api::balancer::Kind;
use crate::balancer::fleet::{Fleet, Member};
use crate::balancer::probe::Probe;
use crate::cluster::api::Api;
use crate::cluster::events::{self, Recorder};
use crate::cluster::write::{Outcome, Writer};
use crate::fence::Fence;
use crate::model::balancer::Balancer;
use crate::model::key::{Key, Name};
use crate::wire::{Resource, Wire};

/// How often names are resolved and the Secret is read again.
const REFRESH: Duration = Duration::from_secs(2);

pub(super) struct Crew {
    writer: Writer,
    fence: Fence,
    tasks: JoinSet<()>,
    fleets: HashMap<Name, Connection>,
    polls: HashMap<PollId, (watch::Sender<Demand>, AbortHandle)>,
    sender: mpsc::UnboundedSender<Message>,
    receiver: mpsc::UnboundedReceiver<Message>,
}

struct Connection {
    balancer: Arc<Balancer>,
    members: watch::Receiver<Vec<Member>>,
    task: AbortHandle,
}

impl Crew {
    pub fn new(setup: &Setup) -> Self {
        let api = Api::new(setup.client.clone(), Some(setup.fence.clone()));
        let (events, queue) = Recorder::new();
        let mut tasks = JoinSet::new();
        tasks.spawn(events::record_all(api.clone(), queue));
        let writer = Writer {
            api,
            home: setup.namespace.as_str().into(),
            events,
            metrics: setup.metrics.clone(),
        };
        let (sender, receiver) = mpsc::unbounded_channel();
        Self {
            writer,
            fence: setup.fence.clone(),
            tasks,
            fleets: HashMap::new(),
            polls: HashMap::new(),
            sender,
            receiver,
        }
    }

    /// All that the tasks have to say, once there is something. A task that died is an error.
    pub async fn messages(&mut self) -> anyhow::Result<Vec<Message>> {
        let mut messages = Vec::new();
        while messages.is_empty() {
            tokio::select! {
                _ = self.receiver.recv_many(&mut messages, usize::MAX) => {}
                Some(ended) = self.tasks.join_next() => match ended {
                    Err(error) if error.is_panic() => return Err(error.into()),
                    _ => {}
                },
            }
        }
        Ok(messages)
    }

    pub fn perform(&mut self, action: Action) {
        match action {
            Action::Announce(event) => self.writer.events.record(event),
            Action::Write(subject, write) => {
                let (writer, sender) = (self.writer.clone(), self.sender.clone());
                self.tasks.spawn(async move {
                    let outcome = writer.perform(write).await.unwrap_or_else(|error| {
                        if error.is_stale() {
                            tracing::debug!(?subject, %error, "a write was overtaken");
                        } else {
                            tracing::warn!(?subject, %error, "a write failed; trying again");
                        }
                        Outcome::Failed
                    });
                    let _ = sender.send(Message::Done(subject, outcome));
                });
            }
            Action::Connect(name, balancer) => {
                self.fleets.remove(&name).inspect(|old| old.task.abort());
                if let Some(balancer) = balancer {
                    let (sender, members) = watch::channel(Vec::new());
                    let task = self.tasks.spawn(follow_fleet(
                        Fleet::new(balancer.spec.clone()),
                        self.writer.clone(),
                        sender,
                    ));
                    self.fleets.insert(
                        name,
                        Connection {
                            balancer,
                            members,
                            task,
                        },
                    );
                }
            }
            Action::Poll(id, None) => {
                drop(self.polls.remove(&id).inspect(|(_, task)| task.abort()))
            }
            Action::Poll(id, Some(demand)) => match self.polls.get(&id) {
                Some((running, _)) => drop(running.send_replace(demand)),
                None => self.start_poll(id, demand),
            },
        }
    }

    fn start_poll(&mut self, id: PollId, demand: Demand) {
        let connection = id.balancer().and_then(|name| self.fleets.get(name));
        let (kind, members) = match (&id, connection) {
            (PollId::Probe { address, path, .. }, _) => {
                let instance = Arc::new(Probe::new(*address, path.as_deref().map(Into::into)));
                (
                    "probe",
                    watch::channel(vec![Member {
                        label: "probe".into(),
                        instance,
                    }])
                    .1,
                )
            }
            (_, Some(connection)) => (
                connection.balancer.spec.kind().map_or("none", Kind::name),
                connection.members.clone(),
            ),
            (_, None) => return,
        };
        let is_cloud = connection.is_some_and(|connection| connection.balancer.is_cloud());
        let started = demand.serial;
        let (sender, demand) = watch::channel(demand);
        let poller = Poller {
            id: id.clone(),
            started,
            kind,
            longest_retry: Duration::from_secs(if is_cloud { 4 } else { 1 }),
            demand,
            fence: self.fence.clone(),
            metrics: self.writer.metrics.clone(),
            messages: self.sender.clone(),
        };
        self.polls
            .insert(id, (sender, self.tasks.spawn(poller.run(members))));
    }
}

async fn follow_fleet(mut fleet: Fleet, writer: Writer, members: watch::Sender<Vec<Member>>) {
    let mut secret = None;
    loop {
        let data = match fleet
            .secret_name()
            .map(|name| Key::new(writer.home.clone(), name))
        {
            None => Ok(BTreeMap::new()),
            Some(key) => match writer.api.get::<Secret>(&key).await {
                Ok(data) => secret
                    .insert(data.ok_or_else(|| format!("Secret {key} does not exist")))
                    .clone(),
                // A fault of the API server's is no reason to drop credentials that work.
                Err(error) => secret
                    .clone()
                    .unwrap_or_else(|| Err(format!("cannot read Secret {key}: {error}"))),
            },
        };
        if let Some(changed) = fleet.refresh(data).await {
            members.send_replace(changed);
        }
        tokio::time::sleep(REFRESH).await;
    }
}

impl Wire for Secret {
    type Slim = BTreeMap<String, Vec<u8>>;
    const RESOURCE: Resource = Resource::new("", "v1", "Secret", "secrets");

    fn decode(json: &str) -> serde_json::Result<Self::Slim> {
        let data = serde_json::from_str::<Self>(json)?.data.unwrap_or_default();
        Ok(data
            .into_iter()
            .map(|(key, value)| (key, value.0))
            .collect())
    }
}
