//! The serving certificate: where it comes from, and whether the API server trusts it.
//!
//! Every replica runs this loop, without the Lease: a replica must be able to become ready while
//! another leads. Each write carries the resourceVersion that was read, so racing is safe.

mod authority;
mod files;
mod leaf;
mod own;
mod plan;
mod trust;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use self::files::Files;
pub use self::leaf::Serving;
use self::own::Own;
use self::trust::Callers;
use super::Options;
use super::health::{Health, Pulse};
use crate::app::cluster::api::{Api, resource_of};
use crate::app::install::{CA_SECRET, NAME};
use crate::app::metrics::Metrics;
use crate::app::model::key::Key;
use crate::app::wire::Resource;

const CONFIGURATIONS: Resource = resource_of::<MutatingWebhookConfiguration>();
const SECRETS: Resource = resource_of::<Secret>();
const TICK: Duration = Duration::from_secs(1);
/// Renewal is due by the clock, which no watch reports.
const REREAD_EVERY: Duration = Duration::from_secs(60);
const READ_TIMEOUT: Duration = Duration::from_secs(8);
/// After reading the cluster. The API server hears of a new `caBundle` when we do, and needs a
/// moment too; and should something else keep rewriting it, this is the pace of the quarrel.
const PAUSE: Duration = Duration::from_millis(100);

enum Source {
    Own(Box<Own>),
    Files(Files),
}

/// Keeps [`Serving`] filled, and tells `/readyz` whether it is trusted.
pub struct Keeper {
    source: Source,
    api: Api,
    changes: BoxStream<'static, Option<String>>,
    /// As last read, so that an API server that is down makes no replica unready.
    callers: Result<Callers, String>,
    serving: Arc<Serving>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
}

impl Keeper {
    /// Fails if `--tls-dir` holds no usable pair. Calls nobody.
    pub async fn new(
        options: &Options,
        serving: Arc<Serving>,
        health: Arc<Health>,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        let api = Api::new(options.client.clone(), None);
        let mut changes = api.changes(CONFIGURATIONS, &Key::new("", NAME));
        let source = if let Some(dir) = &options.tls_dir {
            let mut files = Files::new(dir);
            files.reload(&serving).await?;
            Source::Files(files)
        } else {
            let secret = Key::new(&*options.namespace, CA_SECRET);
            changes = stream::select(changes, api.changes(SECRETS, &secret)).boxed();
            Source::Own(Box::new(Own::new(api.clone(), secret)))
        };
        let callers = Err("the webhook configuration has not been read yet".into());
        Ok(Self {
            source,
            api,
            changes,
            callers,
            serving,
            health,
            metrics,
        })
    }

    /// Runs until dropped.
    pub async fn run(mut self, pulse: Pulse) -> anyhow::Result<()> {
        let mut due = Instant::now();
        let mut trouble = None;
        loop {
            pulse.beat();
            let read = Instant::now() >= due;
            if read {
                let before = trouble.take();
                trouble = match timeout(READ_TIMEOUT, self.read_cluster()).await {
                    Ok(result) => result.err().map(|error| error.to_string()),
                    Err(_) => Some("the API server did not answer".into()),
                };
                due = Instant::now()
                    + if trouble.is_some() {
                        TICK
                    } else {
                        REREAD_EVERY
                    };
                if let Some(error) = &trouble
                    && trouble != before
                {
                    warn!(error, "cannot check the certificate against the cluster");
                }
            }
            if let Err(error) = self.refresh().await {
                warn!(
                    error = format!("{error:#}"),
                    "cannot replace the certificate"
                );
            }
            if read {
                sleep(PAUSE).await;
            }
            self.report(trouble.as_deref());
            if timeout(TICK, self.changes.next()).await.is_ok() {
                while let Some(Some(_)) = self.changes.next().now_or_never() {}
                due = Instant::now();
            }
        }
    }

    async fn read_cluster(&mut self) -> anyhow::Result<()> {
        loop {
            let Some(configuration) = self.api.get_whole(&Key::new("", NAME)).await? else {
                self.callers = Err(format!(
                    "the MutatingWebhookConfiguration {NAME} does not exist"
                ));
                return Ok(());
            };
            let settled = match &mut self.source {
                Source::Own(own) => own.step(&configuration).await,
                Source::Files(_) => Ok(true),
            };
            // A bundle that is being repaired is not worth failing a probe for.
            if !matches!(settled, Ok(false)) {
                self.callers = Callers::of(&configuration);
                return settled.map(drop);
            }
        }
    }

    async fn refresh(&mut self) -> anyhow::Result<()> {
        match (&mut self.source, &self.callers) {
            (Source::Files(files), _) => files.reload(&self.serving).await,
            (Source::Own(own), Ok(callers)) => {
                own.refresh(&self.serving, callers, Timestamp::now())
            }
            (Source::Own(_), Err(_)) => Ok(()),
        }
    }

    fn report(&self, trouble: Option<&str>) {
        let leaf = self.serving.current();
        if let Some(leaf) = &leaf {
            self.metrics.certificate_expiry("serving", leaf.expires);
        }
        let trust = match (&self.callers, &leaf) {
            (Err(why), _) => Err(why.clone()),
            (Ok(_), None) => Err("there is no certificate yet".into()),
            (Ok(callers), Some(leaf)) => callers.trust(leaf, Timestamp::now()),
        };
        let trust = trust.map_err(|why| match trouble {
            Some(trouble) => format!("{why}: {trouble}"),
            None => why,
        });
        if self.health.set_certificate(&trust) {
            match trust {
                Ok(()) => info!("the API server trusts the certificate"),
                Err(why) => warn!(why, "the API server cannot call this replica"),
            }
        }
    }
}
