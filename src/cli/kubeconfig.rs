//! Which cluster a command talks to, chosen as kubectl chooses it.

use std::path::PathBuf;

use anyhow::{Context, bail};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::proxy;

#[derive(Debug, clap::Args)]
pub struct Cluster {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Cluster")]
    context: Option<String>,
}

impl Cluster {
    /// A client whose default namespace is the context's. Nothing is sent yet.
    pub async fn client(&self) -> anyhow::Result<Client> {
        // A KUBECONFIG that is wrong must not fall through to whatever cluster this pod is in.
        let chosen = self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let config = match &self.kubeconfig {
            Some(path) => self.load(Kubeconfig::read_from(path)).await?,
            None if chosen => self.load(Kubeconfig::read()).await?,
            None => match self.load(Kubeconfig::read()).await {
                Ok(config) => config,
                Err(error) => Config::incluster()
                    .map_err(|_| error)
                    .context("found no cluster; set KUBECONFIG or pass --kubeconfig")?,
            },
        };
        crate::app::cluster::client::build(config)
            .map_err(flat)
            .context("cannot use the cluster's credentials")
    }

    async fn load(&self, file: Result<Kubeconfig, KubeconfigError>) -> anyhow::Result<Config> {
        let file = file.map_err(flat)?;
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let written = self.proxy_url(&file).cloned();
        let mut config = match Config::from_custom_kubeconfig(file, &options).await {
            Err(KubeconfigError::ParseNoProxy(error)) => bail!("cannot read NO_PROXY: {error}"),
            config => config.map_err(flat)?,
        };
        let variable = |name: &str| std::env::var(name).ok();
        config.proxy_url = proxy::choose(&config.cluster_url, written.as_deref(), variable)?;
        Ok(config)
    }

    fn proxy_url<'a>(&self, file: &'a Kubeconfig) -> Option<&'a String> {
        let name = self.context.as_ref().or(file.current_context.as_ref())?;
        let context = file.contexts.iter().find(|known| known.name == *name)?;
        let name = &context.context.as_ref()?.cluster;
        let cluster = file.clusters.iter().find(|known| known.name == *name)?;
        cluster.cluster.as_ref()?.proxy_url.as_ref()
    }
}

/// kube's errors print their causes, which a chain would print again.
fn flat(error: impl std::error::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}
