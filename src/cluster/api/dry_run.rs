//! Writes that pass through admission and are not stored.

use std::time::Duration;

use kube::api::{Patch, PatchParams, PostParams};
use serde_json::Value;

use super::{Api, Error, api_resource, at};
use crate::app::model::key::Key;
use crate::app::wire::Resource;

/// Each webhook that does not answer takes its own timeout. The API server gives up after 34 s.
const DEADLINE: Duration = Duration::from_secs(40);

/// What came of a dry run.
pub(crate) struct Trial {
    pub code: u16,
    /// The object as it would be stored, or the API server's message.
    pub result: Result<Value, String>,
    /// The `Warning` headers. They come with a refusal too.
    pub warnings: Vec<String>,
}

impl Api {
    pub(crate) async fn try_create(
        &self,
        resource: Resource,
        namespace: &str,
        object: &Value,
    ) -> Result<Trial, Error> {
        let params = PostParams {
            dry_run: true,
            ..super::post()
        };
        let request = at(&api_resource(resource), namespace);
        self.trial(request.create(&params, serde_json::to_vec(object)?)?)
            .await
    }

    pub(crate) async fn try_patch(
        &self,
        resource: Resource,
        key: &Key,
        patch: &Value,
    ) -> Result<Trial, Error> {
        let params = PatchParams::dry_run(super::patching());
        let request = at(&api_resource(resource), &key.namespace);
        self.trial(request.patch(&key.name, &params, &Patch::Merge(patch))?)
            .await
    }

    async fn trial(&self, request: http::Request<Vec<u8>>) -> Result<Trial, Error> {
        let call = async {
            let (head, body) = self
                .client
                .send(request.map(Into::into))
                .await?
                .into_parts();
            Ok::<_, Error>((head, body.collect_bytes().await?))
        };
        let reply = tokio::time::timeout(DEADLINE, call).await;
        let (head, body) = reply.map_err(|_| Error::Timeout)??;
        let result = match serde_json::from_slice::<Value>(&body) {
            object if head.status.is_success() => Ok(object?),
            status => {
                let status = status.unwrap_or_default();
                let message = status["message"].as_str();
                Err(message.map_or_else(|| head.status.to_string(), Into::into))
            }
        };
        let warnings = head.headers.get_all(http::header::WARNING).iter();
        Ok(Trial {
            code: head.status.as_u16(),
            result,
            warnings: warnings
                .map(|header| warning_text(&String::from_utf8_lossy(header.as_bytes())))
                .collect(),
        })
    }
}

/// The header is `299 - "TEXT"`, in which the text is quoted as in JSON.
fn warning_text(header: &str) -> String {
    let quoted = header.strip_prefix("299 - ").unwrap_or(header);
    serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into())
}
