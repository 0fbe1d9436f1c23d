//! The entry points: a review, the watches, the controller and the server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::catalog::{Catalog, SharedCatalog};
use super::index::Change;
use crate::app::admission::{self, Answer, BadReview, Route};
use crate::app::cluster::api::Api;
use crate::app::cluster::watch::{self, Listener, Staleness, Watches};
use crate::app::controller::{self, lookups::Lookups};
use crate::app::fence::Fence;
use crate::app::metrics::Metrics;
use crate::app::server::{self, Address};

pub fn review(route: Route, body: &[u8], catalog: &Catalog) -> Result<Answer, BadReview> {
    admission::review(route, body, &catalog.own)
}

#[derive(Debug)]
pub enum News {
    Changed(Change),
    /// One more watch has listed in full. Each says so once.
    Listed,
}

fn writes_to(catalog: SharedCatalog) -> Listener {
    Arc::new(move |change| {
        if change.is_for_catalog() {
            catalog.write().apply(change);
        }
    })
}

/// The tasks run until the set is dropped. Each of them says `Listed` once.
pub fn start(
    client: &kube::Client,
    catalog: &SharedCatalog,
    news: &mpsc::Sender<News>,
) -> JoinSet<()> {
    let ((sender, mut items), news) = (mpsc::channel(1), news.clone());
    let mut watches = Watches {
        api: Api::new(client.clone(), None),
        listener: writes_to(catalog.clone()),
        news: sender,
        staleness: Staleness::default(),
        tasks: JoinSet::new(),
    };
    watches.of_objects(|_, _| {});
    watches.tasks.spawn(async move {
        let _ = news.send(News::Listed).await;
        while let Some(item) = items.recv().await {
            let _ = match item {
                watch::News::Listed => news.send(News::Listed).await,
                watch::News::Changed(change) => match Change::of(change) {
                    Some(change) => news.send(News::Changed(change)).await,
                    None => continue,
                },
            };
        }
    });
    watches.tasks
}

pub struct Setup {
    pub client: kube::Client,
    /// readygate's own namespace.
    pub namespace: String,
    pub catalog: SharedCatalog,
    pub fence: Fence,
    pub metrics: Arc<Metrics>,
    /// Turns true once every watch has listed in full.
    pub synced: tokio::sync::watch::Sender<bool>,
    /// Called at least once a second for as long as the loop turns.
    pub heartbeat: Box<dyn Fn() + Send + Sync>,
}

pub async fn control(setup: Setup) -> anyhow::Result<()> {
    let catalog = setup.catalog.read().own.clone();
    controller::run(controller::Setup {
        client: setup.client,
        namespace: setup.namespace,
        catalog: Arc::new(RwLock::new(catalog)),
        listener: writes_to(setup.catalog),
        staleness: Staleness::default(),
        lookups: Lookups::new().1,
        fence: setup.fence,
        metrics: setup.metrics,
        synced: setup.synced,
        heartbeat: setup.heartbeat,
    })
    .await
}

/// What `readygate serve` was told.
pub struct Options {
    /// The cluster.
    pub client: kube::Client,
    /// The install's namespace.
    pub namespace: String,
    /// The HTTPS listener.
    pub webhook_addr: Address,
    /// The HTTP listener.
    pub admin_addr: Address,
    /// Where somebody else keeps the certificate.
    pub tls_dir: Option<PathBuf>,
    /// How long reviews are still answered after SIGTERM.
    pub shutdown_delay: Duration,
}

pub async fn serve(options: Options) -> anyhow::Result<()> {
    server::run(server::Options {
        client: options.client,
        namespace: options.namespace,
        webhook_addr: options.webhook_addr,
        admin_addr: options.admin_addr,
        tls_dir: options.tls_dir,
        shutdown_delay: options.shutdown_delay,
        hook: None,
        default_drain: None,
    })
    .await
}
