//! The running process: its listeners and loops, and the order in which they stop.

mod admin;
mod body;
mod certificate;
mod connection;
mod health;
mod hook;
mod inquiry;
mod listen;
mod predecessor;
mod webhook;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::FutureExt;
use parking_lot::RwLock;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use self::certificate::{Keeper, Serving};
use self::connection::Server;
use self::health::{Health, Pulse};
use self::inquiry::Inquiries;
pub use self::listen::Address;
use crate::app::cluster::api::Api;
use crate::app::cluster::events::{self, Recorder};
use crate::app::cluster::hooked::HookedPods;
use crate::app::cluster::lease::Candidate;
use crate::app::cluster::watch::Staleness;
use crate::app::controller;
use crate::app::controller::lookups::Lookups;
use crate::app::fence::Fence;
use crate::app::metrics::Metrics;
use crate::app::model::drain::hook::{Source, Volume};
use crate::app::model::drain::setting::DrainSetting;
use crate::app::model::settings::catalog::Catalog;

/// How long requests in progress may take once the listener is closed.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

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
    /// `None` opens no port for hooks.
    pub hook: Option<HookOptions>,
    /// The drain of a Service for which nobody names one.
    pub default_drain: Option<DrainSetting>,
}

/// What `serve` was told about the hook of `drain: auto`.
pub struct HookOptions {
    pub addr: Address,
    pub image: Option<String>,
    pub volume: Volume,
}

/// Serves until a signal comes or a loop ends. Then fails `/readyz`, hands the Lease over, keeps
/// answering while the API server learns of it, and finishes the requests in progress.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let Options {
        client, namespace, ..
    } = &options;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let webhook_listener = options.webhook_addr.bind().context("--webhook-addr")?;
    let admin_listener = options.admin_addr.bind().context("--admin-addr")?;

    let metrics = Arc::new(Metrics::default());
    let catalog = Arc::new(RwLock::new(Catalog::new(namespace)));
    catalog.write().set_default_drain(options.default_drain);
    let hook_listener = (options.hook.as_ref()).map(|hook| hook.bind(&mut catalog.write()));
    let hook_listener = hook_listener.transpose().context("--hook-addr")?;
    let hooked = HookedPods::default();
    let fence = Fence::default();
    let staleness = Staleness::default();
    let (synced_sender, synced) = watch::channel(false);
    let health = Arc::new(Health::new(synced.clone()));
    let serving = Arc::new(Serving::default());
    let (leave, close) = (CancellationToken::new(), CancellationToken::new());
    let keeper = Keeper::new(&options, serving.clone(), health.clone(), metrics.clone()).await?;
    info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace,
        webhook = %webhook_listener.local_addr()?,
        admin = %admin_listener.local_addr()?,
        "starting"
    );

    let (lookups, asked) = Lookups::new();
    let inquiries = Inquiries::new(client.clone(), namespace, catalog.clone(), lookups);
    let mut loops = JoinSet::new();
    let pulse = health.pulse("controller");
    let listening = hooked.clone();
    let controller = controller::run(controller::Setup {
        client: client.clone(),
        namespace: namespace.clone(),
        catalog: catalog.clone(),
        listener: Arc::new(move |change| listening.notice(change)),
        staleness: staleness.clone(),
        lookups: asked,
        fence: fence.clone(),
        metrics: metrics.clone(),
        synced: synced_sender,
        heartbeat: Box::new(move || pulse.beat()),
    });
    loops.spawn(async { controller.await.context("the controller failed") });
    loops.spawn(keeper.run(health.pulse("certificate")));
    let admin = Server::new(
        admin::routes(
            health.clone(),
            metrics.clone(),
            fence.clone(),
            staleness.clone(),
        ),
        None,
    );
    loops.spawn(admin.run(admin_listener, CancellationToken::new()));

    let candidate = Candidate::new(client.clone(), namespace, fence.clone());
    let (fenced, silent) = (
        Api::new(client.clone(), Some(fence)),
        candidate.silent_holders(),
    );
    loops.spawn(predecessor::mark_all(fenced, namespace.clone(), silent).map(Ok));
    if let Some(listener) = hook_listener {
        // No fence: whichever replica gets a hook's report writes its Event.
        let (api, (recorder, reports)) = (Api::new(client.clone(), None), Recorder::new());
        loops.spawn(events::record_all(api.clone(), reports).map(Ok));
        let leadership = candidate.leadership();
        let port = hook::Port::new(
            api,
            hooked,
            leadership,
            catalog.clone(),
            metrics.clone(),
            recorder,
        );
        let server = Server::for_pods(port.routes(), hook::CONNECTIONS_FOR_EACH_PEER);
        loops.spawn(server.run(listener, CancellationToken::new()));
    }

    // These two end by themselves, when they are told to.
    let mut election = tokio::spawn(elect(
        candidate,
        synced.clone(),
        staleness,
        health.pulse("lease"),
        leave.clone(),
    ));
    let routes = webhook::routes(catalog, synced, health.clone(), metrics, inquiries);
    let webhook =
        Server::new(routes, Some(serving.acceptor()?)).run(webhook_listener, close.clone());
    let mut webhook = on_own_thread(webhook, health.pulse("webhook"))?;

    let (delay, result) = tokio::select! {
        _ = terminate.recv() => (options.shutdown_delay, Ok(())),
        _ = interrupt.recv() => (Duration::ZERO, Ok(())),
        Some(ended) = loops.join_next() => {
            let error = ended.unwrap_or_else(|panic| Err(panic.into())).err();
            (options.shutdown_delay, Err(error.unwrap_or_else(|| anyhow!("a loop ended"))))
        }
        _ = &mut election => return Err(anyhow!("the election ended")),
        ended = &mut webhook => {
            leave.cancel();
            election.await?;
            return ended?.and(Err(anyhow!("the webhook ended")));
        }
    };
    match &result {
        Ok(()) => info!(delay_seconds = delay.as_secs(), "shutting down"),
        Err(error) => error!(error = format!("{error:#}"), "shutting down"),
    }

    health.begin_shutdown();
    leave.cancel();
    let keep_serving = async {
        tokio::select! {
            () = sleep(delay) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let _ = tokio::join!(election, keep_serving);
    close.cancel();
    let _ = timeout(FINISH_TIMEOUT, webhook).await;
    info!("stopped");
    result
}

impl HookOptions {
    /// Opens the port, and tells the webhook what to give to pods.
    fn bind(&self, catalog: &mut Catalog) -> anyhow::Result<TcpListener> {
        let listener = self.addr.bind()?;
        let address = listener.local_addr()?;
        catalog.set_hook_source(Source {
            image: self.image.as_deref().map(Into::into),
            address: Some(address).filter(|address| !address.ip().is_unspecified()),
            volume: self.volume,
        });
        Ok(listener)
    }
}

/// Campaigns whenever this replica's view of the cluster is whole and current. One that cannot list
/// or watch must not keep the Lease from one that can.
async fn elect(
    mut candidate: Candidate,
    mut synced: watch::Receiver<bool>,
    staleness: Staleness,
    pulse: Pulse,
    leave: CancellationToken,
) {
    let campaign = async {
        while pulse
            .during(synced.wait_for(|synced| *synced))
            .await
            .is_ok()
        {
            pulse.during(staleness.until_fresh()).await;
            tokio::select! {
                () = candidate.campaign(|| pulse.beat()) => {}
                () = staleness.until_stale() => {}
            }
            warn!(watches = ?staleness.stale(), "watches keep failing; this replica will not lead until they work");
            pulse.during(candidate.step_down()).await;
        }
        std::future::pending::<()>().await;
    };
    leave.run_until_cancelled(campaign).await;
    candidate.resign().await;
    pulse.retire();
}

/// Reviews get a thread and a runtime to themselves: no relist delays one, and none pays for
/// waking another worker.
fn on_own_thread(
    server: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    pulse: Pulse,
) -> anyhow::Result<oneshot::Receiver<anyhow::Result<()>>> {
    let (done, result) = oneshot::channel();
    std::thread::Builder::new()
        .name("webhook".into())
        .spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let ended = runtime.map(|runtime| runtime.block_on(pulse.during(server)));
            let _ = done.send(ended.unwrap_or_else(|error| Err(error.into())));
        })?;
    Ok(result)
}
