//! The Balancers' instances, and the polls that run on them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::instance_poll::PollContext;
use super::poller::Poller;
use crate::app::api::balancer::Kind;
use crate::app::balancer::fleet::{Fleet, Member};
use crate::app::balancer::probe::Probe;
use crate::app::balancer::roster::Roster;
use crate::app::cluster::api::Api;
use crate::app::controller::protocol::{PollId, PollSpec, Report};
use crate::app::fence::Fence;
use crate::app::metrics::Metrics;
use crate::app::model::key::{Key, Name};
use crate::app::model::pool::balancer::Balancer;
use crate::app::wire::{Resource, Wire};

/// How often names are resolved and the Secret is read again.
const REFRESH: Duration = Duration::from_secs(2);
/// While so many reports wait for the engine, each poll keeps only its latest.
const QUEUED_REPORTS: usize = 256;

pub(super) struct Fleets {
    api: Api,
    /// readygate's own namespace, where the Secrets are.
    home: Name,
    fence: Fence,
    metrics: Arc<Metrics>,
    reports: (mpsc::Sender<Report>, mpsc::Receiver<Report>),
    connections: HashMap<Name, Connection>,
    polls: HashMap<PollId, (watch::Sender<PollSpec>, AbortHandle)>,
}

struct Connection {
    balancer: Arc<Balancer>,
    roster: watch::Receiver<Roster>,
    task: AbortHandle,
}

impl Fleets {
    pub fn new(api: Api, home: Name, fence: Fence, metrics: Arc<Metrics>) -> Self {
        Self {
            api,
            home,
            fence,
            metrics,
            reports: mpsc::channel(QUEUED_REPORTS),
            connections: HashMap::new(),
            polls: HashMap::new(),
        }
    }

    /// The reports that are ready, once there are any.
    pub async fn reports(&mut self) -> Vec<Report> {
        let mut reports = Vec::new();
        self.reports.1.recv_many(&mut reports, QUEUED_REPORTS).await;
        reports
    }

    /// Follows a Balancer's instances, in place of those of its earlier spec; with `None`, stops.
    pub fn connect(
        &mut self,
        name: Name,
        balancer: Option<Arc<Balancer>>,
        tasks: &mut JoinSet<()>,
    ) {
        let mut roster = Roster::default();
        if let Some(old) = self.connections.remove(&name) {
            old.task.abort();
            roster = old.roster.borrow().without_members();
        }
        let Some(balancer) = balancer else { return };
        let (sender, roster) = watch::channel(roster);
        let fleet = Fleet::new(balancer.spec.clone());
        let task = tasks.spawn(follow_fleet(
            fleet,
            self.api.clone(),
            self.home.clone(),
            sender,
        ));
        self.connections.insert(
            name,
            Connection {
                balancer,
                roster,
                task,
            },
        );
    }

    /// Starts a poll or changes it; with `None`, stops it.
    pub fn poll(&mut self, id: PollId, spec: Option<PollSpec>, tasks: &mut JoinSet<()>) {
        match (self.polls.get(&id), spec) {
            (None, Some(spec)) => self.start_poll(id, spec, tasks),
            (Some((running, _)), Some(spec)) => drop(running.send_replace(spec)),
            (Some((_, task)), None) => {
                task.abort();
                self.polls.remove(&id);
            }
            (None, None) => {}
        }
    }

    fn start_poll(&mut self, id: PollId, spec: PollSpec, tasks: &mut JoinSet<()>) {
        let connection = id.balancer().and_then(|name| self.connections.get(name));
        let (kind, rosters) = match (&id, connection) {
            (PollId::Probe { address, path, .. }, _) => {
                let instance = Arc::new(Probe::new(*address, path.as_deref().map(Into::into)));
                let member = Member {
                    label: "probe".into(),
                    instance,
                };
                ("probe", stream::iter([Roster::of(vec![member])]).boxed())
            }
            (_, Some(connection)) => (
                connection.balancer.spec.kind().map_or("none", Kind::name),
                versions(connection.roster.clone()).boxed(),
            ),
            (_, None) => return,
        };
        let balancer = connection.map(|connection| &*connection.balancer);
        let is_cloud = balancer.is_some_and(Balancer::is_cloud);
        let started = spec.demand.serial;
        let (sender, spec) = watch::channel(spec);
        let poller = Poller {
            context: Arc::new(PollContext {
                id: id.clone(),
                kind,
                longest_retry: Duration::from_secs(if is_cloud { 4 } else { 1 }),
                spec,
                fence: self.fence.clone(),
                metrics: self.metrics.clone(),
            }),
            started,
            registers: matches!(id, PollId::Pool(_)) && balancer.is_some_and(Balancer::registers),
            reports: self.reports.0.clone(),
        };
        self.polls
            .insert(id, (sender, tasks.spawn(poller.run(rosters))));
    }
}

/// The present roster, and each later one.
fn versions(mut roster: watch::Receiver<Roster>) -> impl Stream<Item = Roster> {
    roster.mark_changed();
    stream::unfold(roster, |mut roster| async {
        roster.changed().await.ok()?;
        let version = roster.borrow_and_update().clone();
        Some((version, roster))
    })
    .fuse()
}

async fn follow_fleet(mut fleet: Fleet, api: Api, home: Name, roster: watch::Sender<Roster>) {
    let mut secret = None;
    loop {
        let data = match fleet.secret_name().map(|name| Key::new(home.clone(), name)) {
            None => Ok(BTreeMap::new()),
            Some(key) => match api.get::<Secret>(&key).await {
                Ok(data) => secret
                    .insert(data.ok_or_else(|| format!("Secret {key} does not exist")))
                    .clone(),
                // A fault of the API server's is no reason to drop credentials that work.
                Err(error) => secret
                    .clone()
                    .unwrap_or_else(|| Err(format!("cannot read Secret {key}: {error}"))),
            },
        };
        let members = fleet.refresh(data).await;
        roster.send_if_modified(|roster| roster.update(&fleet, members, Instant::now()));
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
