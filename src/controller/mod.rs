//! The loop that joins cluster, model and balancers.
//!
//! The [`Engine`](engine::Engine) is synchronous: it takes changes and [`Message`]s, and returns
//! [`Action`](desk::Action)s. Everything that waits, for the API server or a balancer, is a task of
//! the [`Crew`]. Every replica keeps the index warm; only the Lease holder has a crew.

mod agenda;
mod claims;
mod crew;
pub mod desk;
pub mod engine;
mod gates;
mod groups;
mod ledger;
mod outbox;
mod poller;
pub mod polls;
mod reachable;
mod registrations;
mod services;
mod slices;
mod wait;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use tokio::sync::{mpsc, watch};

pub use self::agenda::Subject;
use self::crew::Crew;
use self::desk::Message;
use self::engine::Engine;
use crate::clock;
use crate::cluster::SharedCatalog;
use crate::cluster::watch::News;
use crate::fence::Fence;
use crate::metrics::Metrics;

const BEAT: Duration = Duration::from_millis(500);
/// How many changes are taken in at once. Those that touch the same pool are then decided once.
const BATCH: usize = 256;

pub struct Setup {
    pub client: kube::Client,
    /// readygate's own namespace.
    pub namespace: String,
    pub catalog: SharedCatalog,
    pub fence: Fence,
    pub metrics: Arc<Metrics>,
    /// Turns true once every watch has listed in full.
    pub synced: watch::Sender<bool>,
    /// Called at least once a second for as long as the loop turns.
    pub heartbeat: Box<dyn Fn() + Send + Sync>,
}

/// Runs until it is dropped, or until one of its tasks dies.
pub async fn run(setup: Setup) -> anyhow::Result<()> {
    let (news_sender, mut news) = mpsc::channel(BATCH);
    let mut watches = crate::cluster::watch::start(&setup.client, &setup.catalog, &news_sender);
    let mut unlisted = watches.len();
    let mut engine = Engine::new(&setup.namespace);
    let mut office: Option<(Instant, Crew)> = None;
    let mut next_census = Instant::now();
    let mut batch = Vec::with_capacity(BATCH);
    loop {
        (setup.heartbeat)();
        let term = setup.fence.term();
        let entitled = term.filter(|_| unlisted == 0);
        if entitled != office.as_ref().map(|office| office.0) {
            tracing::info!(
                leading = entitled.is_some(),
                "the controller's role changed"
            );
            office = entitled.map(|term| (term, Crew::new(&setup)));
            engine.set_leading(office.is_some());
        }
        if let Some((_, crew)) = &mut office {
            loop {
                engine
                    .turn(clock::now())
                    .into_iter()
                    .for_each(|action| crew.perform(action));
                if engine.is_idle() {
                    break;
                }
                (setup.heartbeat)();
                tokio::task::yield_now().await;
            }
        }
        if Instant::now() >= next_census {
            let began = Instant::now();
            let census = engine.census(clock::now());
            setup
                .metrics
                .census(&census.waiting, census.oldest_wait, &census.missed);
            // It looks at every gated pod, so in a large cluster it runs less often.
            next_census = Instant::now() + (began.elapsed() * 200).max(Duration::from_secs(1));
        }

        let nap = engine
            .next_wake()
            .map_or(BEAT, |wake| clock::between(clock::now(), wake).min(BEAT));
        tokio::select! {
            _ = news.recv_many(&mut batch, BATCH) => {}
            messages = messages(&mut office) => messages?.into_iter().for_each(|message| engine.receive(message, clock::now())),
            () = setup.fence.term_differs_from(term) => {}
            () = tokio::time::sleep(nap) => {}
            ended = watches.join_next() => bail!("a watch ended: {ended:?}"),
        }
        for item in batch.drain(..) {
            match item {
                News::Changed(change) => engine.apply(change),
                News::Listed => {
                    unlisted -= 1;
                    setup.synced.send_replace(unlisted == 0);
                }
            }
        }
    }
}

async fn messages(office: &mut Option<(Instant, Crew)>) -> anyhow::Result<Vec<Message>> {
    match office {
        Some((_, crew)) => crew.messages().await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests;
