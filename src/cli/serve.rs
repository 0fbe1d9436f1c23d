//! `readygate serve`.

use std::path::PathBuf;
use std::time::Duration;

use tracing_subscriber::EnvFilter;

use super::kubeconfig::Cluster;
use super::policy::Policy;
use crate::app::install;
use crate::app::server::{self, Address};

/// kube logs each failed request, which its caller logs again with what it was for.
const DEFAULT_LOG: &str = "warn,readygate=info,kube_client::client::builder=off";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The namespace that readygate is installed in
    #[arg(short, long, default_value = install::NAME, value_parser = super::namespace_name)]
    namespace: String,
    /// Where to serve the webhook, over HTTPS; a port alone means all addresses
    #[arg(long, value_name = "[IP]:PORT", default_value = ":8443")]
    webhook_addr: Address,
    /// Where to serve /healthz, /readyz and /metrics, over HTTP
    #[arg(long, value_name = "[IP]:PORT", default_value = ":8080")]
    admin_addr: Address,
    /// Where to answer the hooks of `drain: auto`, over HTTP [default: nowhere]
    #[arg(long, value_name = "[IP]:PORT")]
    hook_addr: Option<Address>,
    /// The image from which such a pod gets readygate-hook; without it, it gets the fixed sleep
    #[arg(long, value_name = "IMAGE", requires = "hook_addr", value_parser = image)]
    hook_image: Option<String>,
    #[command(flatten)]
    policy: Policy,
    /// Take tls.crt and tls.key from this folder, instead of making a certificate
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// How long to keep answering reviews after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    shutdown_delay: u16,
}

impl Args {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let filter = std::env::var("RUST_LOG")
            .ok()
            .filter(|filter| !filter.is_empty());
        tracing_subscriber::fmt()
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .with_env_filter(EnvFilter::new(filter.as_deref().unwrap_or(DEFAULT_LOG)))
            .with_writer(std::io::stderr)
            .init();
        let (image, volume) = (self.hook_image, self.policy.hook_volume());
        let options = server::Options {
            client: cluster.client().await?,
            namespace: self.namespace,
            webhook_addr: self.webhook_addr,
            admin_addr: self.admin_addr,
            tls_dir: self.tls_dir,
            shutdown_delay: Duration::from_secs(self.shutdown_delay.into()),
            hook: (self.hook_addr).map(|addr| server::HookOptions {
                addr,
                image,
                volume,
            }),
            default_drain: self.policy.default_drain(),
        };
        server::run(options).await
    }
}

/// A bad one would keep every pod that gets the hook from starting.
fn image(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@+[]".contains(c);
    if text.is_empty() || !text.chars().all(is_allowed) {
        return Err("expected an image, such as registry.example.com/readygate:0.1.0");
    }
    Ok(text.into())
}
