//! Which cluster a command talks to, chosen as kubectl chooses it.

use std::path::PathBuf;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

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
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        // A KUBECONFIG that is wrong must not fall through to whatever cluster this pod is in.
        let chosen = self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let config = match &self.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(flat)?;
                Config::from_custom_kubeconfig(file, &options)
                    .await
                    .map_err(flat)?
            }
            None if chosen => Config::from_kubeconfig(&options).await.map_err(flat)?,
            None => Config::infer()
                .await
                .map_err(flat)
                .context("found no cluster; set KUBECONFIG or pass --kubeconfig")?,
        };
        crate::cluster::client::build(config)
            .map_err(flat)
            .context("cannot use the cluster's credentials")
    }
}

/// kube's errors print their causes, which a chain would print again.
fn flat(error: impl std::error::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}
