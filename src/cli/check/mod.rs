//! `readygate check`.

mod install;
mod pods;
mod report;
mod services;

use anyhow::ensure;

use self::report::{Checklist, Grade};
use super::kubeconfig::Cluster;
use super::live::Scope;
use super::output::{Output, count};
use super::survey::Survey;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let (api, namespace) = self.scope.open(cluster).await?;
        let mut survey = Survey::take(&api, namespace.as_deref()).await?;
        let now = jiff::Timestamp::now();

        let webhook = install::webhook(&api, &survey).await;
        survey.inquire(&api, None).await;
        let leader = install::leader(&api, &survey).await;
        let (scope, services) = (namespace.as_deref(), survey.services());
        let report = Checklist::new([
            ("readygate", vec![webhook, leader]),
            (
                "namespaces",
                services::namespaces(&survey, &services, scope),
            ),
            ("services", services::settings(&survey, &services)),
            ("balancers", services::balancers(&survey, &services, scope)),
            ("pods", pods::checks(&survey, now)),
        ]);
        self.output.print(&report, Checklist::text)?;
        let failed = report.count(Grade::Failed);
        ensure!(failed == 0, "{} failed", count(failed, "check"));
        Ok(())
    }
}
