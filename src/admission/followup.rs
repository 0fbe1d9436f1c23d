//! A review of a Service whose answer needs more than the catalog, and so has to wait a moment.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Answer, BadReview, Changes, Review, answer, service, skim};
use crate::app::model::service::Service;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::Wire;
use crate::app::wire::findings;
use crate::app::wire::json::Object;

pub(crate) struct Followup {
    uid: String,
    changes: Changes,
    pub service: Arc<Service>,
    /// It is no real change, but `readygate check` asking about the Service.
    pub is_inquiry: bool,
}

#[derive(Deserialize)]
struct DryRun {
    request: Flag,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flag {
    dry_run: Option<bool>,
}

impl Followup {
    /// `None` unless the body is a review of a Service. [`review`](super::review) answers any other.
    pub fn read(body: &[u8], catalog: &Catalog) -> Option<Self> {
        let body = skim::skim(std::str::from_utf8(body).ok()?)?;
        let Review { request } = serde_json::from_str::<Review<&RawValue>>(&body).ok()?;
        if &*request.kind.kind != "Service" || !request.sub_resource.is_empty() {
            return None;
        }
        let object = request.object?.get();
        let mut service = Service::decode(object).ok()?;
        service.key.namespace = (*request.namespace).into();
        let metadata = serde_json::from_str::<Object>(object).ok()?.metadata;
        let is_inquiry = metadata.annotation(findings::ANNOTATION).is_some()
            && serde_json::from_str::<DryRun>(&body).ok()?.request.dry_run == Some(true);
        let old = request.old_object.map(RawValue::get);
        Some(Self {
            uid: request.uid.to_string(),
            changes: match is_inquiry {
                true => Changes::default(),
                false => service::admit(object, old, &request.namespace, catalog),
            },
            service: Arc::new(service),
            is_inquiry,
        })
    }

    pub fn answer_with_warning(mut self, warning: Option<String>) -> Result<Answer, BadReview> {
        if let Some(warning) = warning {
            self.changes.warn(&warning);
        }
        answer(&self.uid, self.changes)
    }

    /// Puts the reply where the question was.
    pub fn answer_inquiry(mut self, reply: &findings::Reply) -> Result<Answer, BadReview> {
        let place = ["metadata", "annotations", findings::ANNOTATION];
        self.changes.add(place, serde_json::to_string(reply)?);
        answer(&self.uid, self.changes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::app::fixtures::{catalog, namespace, service};

    #[test]
    fn only_a_dry_run_is_an_inquiry_and_a_stored_question_is_warned_of() {
        let catalog = catalog(&namespace(&[]), None, &[]);
        let read = |dry_run: bool| {
            let body = json!({"request": {
                "uid": "1", "operation": "UPDATE", "kind": {"kind": "Service"}, "namespace": "shop",
                "dryRun": dry_run, "object": service("web", &[("check", "")]),
            }});
            Followup::read(body.to_string().as_bytes(), &catalog).unwrap()
        };
        assert!(read(true).is_inquiry && read(true).changes.warnings.is_empty());
        assert!(
            !read(false).is_inquiry && read(false).changes.warnings[0].text.contains("unknown key")
        );
    }
}
