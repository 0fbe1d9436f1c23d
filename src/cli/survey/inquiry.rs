//! Asks a replica about a Service, by a dry run that its webhook answers.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::app::cli::live;
use crate::app::cluster::api::Api;
use crate::app::model::key::Key;
use crate::app::model::service::Service;
use crate::app::wire::Wire;
use crate::app::wire::findings::{ANNOTATION, Findings, Reply};

const RETRY_FOR: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(300);

/// Why there are no findings.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unanswered {
    #[error("you may not patch Services, and a dry run of that is how readygate is asked")]
    Forbidden,
    #[error("the dry run that asks readygate failed: {0}")]
    Refused(String),
    #[error("readygate did not answer: it is down, cut off, or of an older release")]
    Silent,
    #[error("readygate was too busy to answer")]
    Busy,
    #[error("readygate is not asked about a namespace that is not enabled")]
    NotEnabled,
    #[error("there was no time to ask about every Service; readygate check takes the time")]
    OutOfTime,
}

pub async fn ask(api: &Api, service: &Key) -> Result<Findings, Unanswered> {
    let question = json!({"metadata": {"annotations": {ANNOTATION: ""}}});
    let give_up = Instant::now() + RETRY_FOR;
    while Instant::now() < give_up {
        let trial = api.try_patch(Service::RESOURCE, service, &question).await;
        let trial = trial.map_err(|error| Unanswered::Refused(live::cause(error).to_string()))?;
        let object = trial.result.map_err(|message| match trial.code {
            403 if message.contains("cannot patch") => Unanswered::Forbidden,
            _ => Unanswered::Refused(message),
        })?;
        let reply = object["metadata"]["annotations"][ANNOTATION].as_str();
        match serde_json::from_str(reply.unwrap_or_default()) {
            Ok(Reply::Findings(findings)) => return Ok(findings),
            Ok(Reply::Busy) => sleep(RETRY_AFTER).await,
            Err(_) => return Err(Unanswered::Silent),
        }
    }
    Err(Unanswered::Busy)
}
