//! `readygate status`.

mod report;
#[cfg(test)]
mod tests;
mod text;

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::kubeconfig::Cluster;
use super::live::Scope;
use super::output::{Format, Output, remark};
use super::survey::Survey;
use report::Overview;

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
        let (api, namespace) = self.scope.open(cluster).await?;
        let mut survey = Survey::take(&api, namespace.as_deref()).await?;
        let now = Timestamp::now();
        survey.inquire(&api, Some(Instant::now() + ASK_FOR)).await;

        let report = Overview::of(&survey, now);
        if self.output.output == Format::Text {
            for warning in &report.warnings {
                remark(&format!("Warning: {warning}"));
            }
            if report.services.is_empty() && report.pods.is_empty() && report.unprotected.is_empty()
            {
                remark(&match &namespace {
                    None => "No Service or pod uses readygate.".into(),
                    Some(name) => format!("No Service or pod in namespace {name} uses readygate."),
                });
            }
        }
        self.output
            .print(&report, |report| text::render(report, namespace.is_none()))
    }
}
