//! Carries out the engine's commands. It lasts one term of the Lease, and its tasks end with it.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet};

use super::fleets::Fleets;
use super::requests::Requests;
use crate::app::cluster::api::Api;
use crate::app::cluster::events::{self, Recorder};
use crate::app::controller::protocol::{Command, Outcome, Reply, Request, Subject};
use crate::app::fence::Fence;
use crate::app::metrics::Metrics;
use crate::app::model::key::Name;

/// How many replies the engine is given between two turns.
const BATCH: usize = 256;

pub struct Executor {
    requests: Requests,
    fleets: Fleets,
    tasks: JoinSet<()>,
    sender: mpsc::UnboundedSender<Reply>,
    receiver: mpsc::UnboundedReceiver<Reply>,
}

impl Executor {
    /// `home` is readygate's own namespace.
    pub fn new(client: kube::Client, home: Name, fence: Fence, metrics: Arc<Metrics>) -> Self {
        let api = Api::new(client, Some(fence.clone()));
        let (events, queue) = Recorder::new();
        let mut tasks = JoinSet::new();
        tasks.spawn(events::record_all(api.clone(), queue));
        let (sender, receiver) = mpsc::unbounded_channel();
        let fleets = Fleets::new(api.clone(), home.clone(), fence, metrics.clone());
        Self {
            requests: Requests {
                api,
                home,
                events,
                metrics,
            },
            fleets,
            tasks,
            sender,
            receiver,
        }
    }

    /// The next replies, once there are any. A task that panicked is an error.
    pub async fn replies(&mut self) -> anyhow::Result<Vec<Reply>> {
        // Under a steady stream of replies, the `select!` alone would let finished tasks pile up.
        while let Some(ended) = self.tasks.try_join_next() {
            unless_panicked(ended)?;
        }
        let mut replies = Vec::new();
        while replies.is_empty() {
            tokio::select! {
                _ = self.receiver.recv_many(&mut replies, BATCH) => {}
                reports = self.fleets.reports() => replies.extend(reports.into_iter().map(Reply::Report)),
                Some(ended) = self.tasks.join_next() => unless_panicked(ended)?,
            }
        }
        Ok(replies)
    }

    pub fn execute(&mut self, command: Command) {
        match command {
            Command::Announce(event) => {
                self.requests.metrics.announced(&event);
                self.requests.events.record(event);
            }
            Command::Slept(services, took) => {
                for service in &services {
                    self.requests.metrics.drained(service, "sleep", took);
                }
            }
            Command::Call(subject, request) => self.call(subject, request),
            Command::Connect(name, balancer) => {
                self.fleets.connect(name, balancer, &mut self.tasks)
            }
            Command::Poll(id, spec) => self.fleets.poll(id, spec, &mut self.tasks),
        }
    }

    fn call(&mut self, subject: Subject, request: Request) {
        let (requests, sender) = (self.requests.clone(), self.sender.clone());
        self.tasks.spawn(async move {
            let outcome = requests.perform(request).await.unwrap_or_else(|error| {
                if error.is_stale() {
                    tracing::debug!(?subject, %error, "a write was overtaken");
                } else {
                    tracing::warn!(?subject, %error, "a write failed; trying again");
                }
                Outcome::Failed
            });
            let _ = sender.send(Reply::Done(subject, outcome));
        });
    }
}

fn unless_panicked(ended: Result<(), JoinError>) -> Result<(), JoinError> {
    match ended {
        Err(error) if error.is_panic() => Err(error),
        _ => Ok(()),
    }
}
