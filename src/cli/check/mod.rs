//! `readygate check`.

mod install;
mod nodes;
mod pods;
mod policy;
mod report;
mod routes;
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
        let mut of_services = services::settings(&survey, &services);
        of_services.push(routes::check(&api, &services, scope).await?);
        let mut of_pods = pods::checks(&survey, now);
        // A webhook that is required and does not answer would pass for a policy.
        if webhook.result != Grade::Failed {
            of_pods.push(policy::check(&api, &survey.index.catalog, scope).await?);
        }
        let report = Checklist::new([
            ("readygate", vec![webhook, leader]),
            (
                "namespaces",
                services::namespaces(&survey, &services, scope),
            ),
            ("services", of_services),
            ("balancers", services::balancers(&survey, &services, scope)),
            ("pods", of_pods),
            ("nodes", nodes::checks(&api, &survey, scope).await?),
        ]);
        self.output.print(&report, Checklist::text)?;
        let failed = report.count(Grade::Failed);
        ensure!(failed == 0, "{} failed", count(failed, "check"));
        Ok(())
    }
}
