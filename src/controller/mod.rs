//! The loop that joins cluster, model and balancers.
//!
//! The [`Engine`] is synchronous: it takes changes and replies, and returns commands. Everything that
//! waits, for the API server or a balancer, is a task of the executor. Every replica keeps the index
//! warm; only the Lease holder has an executor.

pub mod engine;
pub(crate) mod lookups;
mod pod_warnings;
pub mod protocol;
pub mod tasks;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::engine::Engine;
use self::lookups::Lookup;
use self::pod_warnings::PodWarnings;
use self::protocol::Reply;
use self::tasks::executor::Executor;
use crate::app::clock;
use crate::app::cluster::SharedCatalog;
use crate::app::cluster::api::Api;
use crate::app::cluster::events::{self, Recorder};
use crate::app::cluster::watch::{Listener, News, Staleness, Watches};
use crate::app::fence::Fence;
use crate::app::metrics::Metrics;
use crate::app::model::pod::Pod;

const BEAT: Duration = Duration::from_millis(500);
/// The least time between two counts of each Service's pods and targets.
const SERVICE_CENSUS: Duration = Duration::from_secs(10);
/// How many changes are taken in at once. Those that touch the same pool are then decided once.
const BATCH: usize = 256;

pub struct Setup {
    pub client: kube::Client,
    /// readygate's own namespace.
    pub namespace: String,
    /// The webhook's. The engine's own begins as a copy, and gets the same changes a little later.
    pub catalog: SharedCatalog,
    pub listener: Listener,
    pub staleness: Staleness,
    pub lookups: mpsc::Receiver<Lookup>,
    pub fence: Fence,
    pub metrics: Arc<Metrics>,
    /// Turns true once every watch has listed in full.
    pub synced: tokio::sync::watch::Sender<bool>,
    /// Called at least once a second for as long as the loop turns.
    pub heartbeat: Box<dyn Fn() + Send + Sync>,
}

/// Runs until it is dropped, or until one of its tasks dies.
pub async fn run(setup: Setup) -> anyhow::Result<()> {
    let (recorder, warnings) = Recorder::new();
    let api = Api::new(setup.client.clone(), Some(setup.fence.clone()));
    let (news, items) = mpsc::channel(BATCH);
    let mut controller = Controller::new(setup, items);
    let mut watches = start_watches(&controller.setup, news, recorder);
    controller.unlisted = watches.len();
    tokio::select! {
        result = controller.run() => result,
        ended = watches.join_next() => bail!("a watch ended: {ended:?}"),
        () = events::record_all(api, warnings) => bail!("the watch of pods ended"),
    }
}

fn start_watches(setup: &Setup, news: mpsc::Sender<News>, recorder: Recorder) -> JoinSet<()> {
    let (catalog, listener) = (setup.catalog.clone(), setup.listener.clone());
    let mut watches = Watches {
        api: Api::new(setup.client.clone(), None),
        listener: Arc::new(move |change| {
            if change.is_for_catalog() {
                change.apply_to(&mut catalog.write());
            }
            listener(change);
        }),
        news,
        staleness: setup.staleness.clone(),
        tasks: JoinSet::new(),
    };
    watches.of_records(&setup.namespace);
    watches.of_objects(repeat_warnings(setup, recorder));
    watches.tasks
}

/// While this replica leads, turns the warnings about each new pod into Events.
fn repeat_warnings(setup: &Setup, recorder: Recorder) -> impl FnMut(&Pod, &str) + Send + use<> {
    let (catalog, fence) = (setup.catalog.clone(), setup.fence.clone());
    let mut warnings = PodWarnings::default();
    move |pod, json| {
        if fence.check().is_ok() {
            let events = warnings.notice(pod, json, &catalog.read(), clock::now());
            for event in events {
                recorder.record(event);
            }
        }
    }
}

struct Controller {
    setup: Setup,
    engine: Engine,
    items: mpsc::Receiver<News>,
    /// How many watches have yet to list in full.
    unlisted: usize,
    /// While it leads: when the term began, and its executor.
    term: Option<(Instant, Executor)>,
    next_census: Instant,
    next_service_census: Instant,
}

impl Controller {
    fn new(setup: Setup, items: mpsc::Receiver<News>) -> Self {
        let catalog = setup.catalog.read().clone();
        Self {
            engine: Engine::new(catalog),
            setup,
            items,
            unlisted: 0,
            term: None,
            next_census: Instant::now(),
            next_service_census: Instant::now(),
        }
    }

    /// Each round decides a little, starts the requests that follow, and reads what has come in. Only
    /// a whole round is a heartbeat, so a loop that stops reading or writing fails `/healthz`.
    async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let term = self.setup.fence.term();
            self.take_role(term.filter(|_| self.unlisted == 0));
            if let Some((_, executor)) = &mut self.term {
                for command in self.engine.step(clock::now()) {
                    executor.execute(command);
                }
            }
            self.take_census();
            self.read(term).await?;
            (self.setup.heartbeat)();
        }
    }

    fn take_role(&mut self, term: Option<Instant>) {
        if term == self.term.as_ref().map(|current| current.0) {
            return;
        }
        tracing::info!(leading = term.is_some(), "the controller's role changed");
        let Setup {
            client,
            namespace,
            fence,
            metrics,
            ..
        } = &self.setup;
        self.term = term.map(|term| {
            (
                term,
                Executor::new(
                    client.clone(),
                    namespace.as_str().into(),
                    fence.clone(),
                    metrics.clone(),
                ),
            )
        });
        self.engine.set_leading(term.is_some());
    }

    fn take_census(&mut self) {
        let began = Instant::now();
        if began < self.next_census {
            return;
        }
        let (census, metrics) = (self.engine.census(clock::now()), &self.setup.metrics);
        metrics.census(&census.waiting, census.oldest_wait, &census.missed);
        metrics.pool_census(&self.engine.pools_in_trouble());
        if began >= self.next_service_census {
            let waiting = self.engine.waiting_by_service(clock::now());
            metrics.service_census(waiting, self.engine.targets_by_service());
            self.next_service_census = began + SERVICE_CENSUS;
        }
        // It looks at every pod and every pool, so with very many it runs less often.
        self.next_census = Instant::now() + (began.elapsed() * 200).max(Duration::from_secs(1));
    }

    /// Gives the engine a batch of changes and one of replies. It waits for them only if it is idle.
    async fn read(&mut self, term: Option<Instant>) -> anyhow::Result<()> {
        let Self {
            engine,
            items,
            setup,
            ..
        } = self;
        let (mut changes, mut replies) = (Vec::new(), Vec::new());
        if engine.is_idle() {
            let nap = engine
                .next_wake()
                .map_or(BEAT, |wake| clock::between(clock::now(), wake).min(BEAT));
            tokio::select! {
                _ = items.recv_many(&mut changes, BATCH) => {}
                first = next_replies(&mut self.term) => replies = first?,
                Some(lookup) = setup.lookups.recv() => lookup(engine.index()),
                () = setup.fence.term_differs_from(term) => {}
                () = tokio::time::sleep(nap) => {}
            }
        } else {
            if let Ok(lookup) = setup.lookups.try_recv() {
                lookup(engine.index());
            }
            tokio::task::yield_now().await;
        }
        if changes.is_empty() {
            changes.extend(std::iter::from_fn(|| items.try_recv().ok()).take(BATCH));
        }
        if replies.is_empty() {
            replies = next_replies(&mut self.term)
                .now_or_never()
                .transpose()?
                .unwrap_or_default();
        }
        for item in changes {
            match item {
                News::Changed(change) => engine.apply(change),
                News::Listed => {
                    self.unlisted -= 1;
                    setup.synced.send_replace(self.unlisted == 0);
                }
            }
        }
        for reply in replies {
            engine.handle(reply, clock::now());
        }
        Ok(())
    }
}

async fn next_replies(term: &mut Option<(Instant, Executor)>) -> anyhow::Result<Vec<Reply>> {
    match term {
        Some((_, executor)) => executor.replies().await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests;
