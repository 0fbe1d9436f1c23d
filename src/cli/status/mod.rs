//! `readygate status`.

pub(super) mod health;
mod report;
#[cfg(test)]
mod tests;
mod text;

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::kubeconfig::Cluster;
use super::live::{self, Scope};
use super::output::{Format, Output, remark};
use super::survey::Survey;
use crate::app::cluster::api::Api;
use crate::app::install::NAME;
use health::Installed;
use report::Report;

/// How long it goes on asking about pools. A cloud's are read slowly, and `status` is run in a hurry.
const ASK_FOR: Duration = Duration::from_secs(10);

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
        // A namespace's own users may not look at the install, and get their report without it.
        let installed = Installed::read(&api).await.ok();
        let home = installed.as_ref().map_or(NAME, |installed| &installed.home);
        let mut survey = Survey::take(&api, home, &namespace).await?;
        let now = Timestamp::now();
        survey.inquire(&api, Some(Instant::now() + ASK_FOR)).await;

        let mut report = Report::of(&survey, now);
        if let Some(installed) = &installed {
            let mut required = live::required_namespaces(&api, &namespace).await?;
            required.retain(|name| survey.index.catalog.is_enabled(name));
            report.warnings.extend(installed.warnings(&required, now));
        }
        if self.output.output == Format::Text {
            for warning in &report.warnings {
                remark(&format!("Warning: {warning}"));
            }
            if report.services.is_empty() && report.pods.is_empty() && report.unprotected.is_empty()
            {
                remark(&match &*namespace {
                    "" => "No Service or pod uses readygate.".into(),
                    name => format!("No Service or pod in namespace {name} uses readygate."),
                });
            }
        }
        let all = self.scope.all_namespaces;
        self.output
            .print(&report, |report| text::render(report, all))
    }
}
