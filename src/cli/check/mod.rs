//! `readygate check`.

mod install;
mod pods;
mod report;
mod services;

use anyhow::ensure;

use self::report::{Outcome, Report};
use super::kubeconfig::Cluster;
use super::live::{self, Scope};
use super::output::{Output, count};
use super::status::health::Installed;
use super::survey::Survey;
use crate::app::cluster::api::Api;
use crate::app::install::NAME;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let client = cluster.client().await?;
        let namespace = self.scope.namespace(&client);
        let api = Api::new(client, None);
        let installed = Installed::read(&api).await.ok();
        let home = installed.as_ref().map(|installed| &*installed.home);
        let mut survey = Survey::take(&api, home.unwrap_or(NAME), &namespace).await?;
        let required = live::required_namespaces(&api, &namespace).await?;
        let now = jiff::Timestamp::now();

        let probed = install::namespaces_to_probe(&survey, &required);
        let (webhook, ()) = tokio::join!(
            install::webhook(&api, &probed, installed.as_ref()),
            survey.inquire(&api, None)
        );
        let leader = install::leader(&api, home, &survey).await;
        let all = self.scope.all_namespaces;
        let report = Report::new([
            ("readygate", vec![webhook, leader]),
            (
                "namespaces",
                services::namespaces(&survey, &namespace, &required),
            ),
            ("services", services::settings(&survey)),
            ("balancers", services::balancers(&survey, all)),
            ("pods", pods::checks(&survey, now)),
        ]);
        self.output.print(&report, Report::text)?;
        let failed = report.count(Outcome::Failed);
        ensure!(failed == 0, "{} failed", count(failed, "check"));
        Ok(())
    }
}
