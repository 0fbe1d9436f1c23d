//! From an AdmissionReview to its answer: pure functions of the [`Catalog`], with no API call.
//!
//! Every review that can be read is allowed. readygate adds and warns; it never refuses.

pub(crate) mod audit;
mod changes;
mod drain;
mod followup;
mod pod;
mod service;
mod skim;
mod unread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use self::changes::Changes;
pub(crate) use self::changes::as_warning;
pub(crate) use self::drain::grace::DEFAULT_GRACE;
pub(crate) use self::followup::Followup;
pub(crate) use self::service::unprotected_pods;
pub(crate) use self::unread::admit_unread;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::json::{Text, or_default};
use crate::app::wire::serving::Serving;

/// More than most take, so that the buffer need not grow.
const PATCH_BYTES_PER_OPERATION: usize = 128;

/// Which webhook was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Pods,
    /// Services, and Namespaces, whose annotations are their defaults.
    Services,
}

#[derive(Debug)]
pub struct Answer {
    /// An AdmissionReview, as JSON.
    pub body: Vec<u8>,
    pub patched: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BadReview {
    #[error("the body is not UTF-8: {0}")]
    Encoding(#[from] std::str::Utf8Error),
    #[error("the body is nested more than {} levels deep", skim::DEPTH_LIMIT)]
    TooDeep,
    #[error("the body is not an AdmissionReview: {0}")]
    Malformed(#[from] serde_json::Error),
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a, T: Deserialize<'de>"))]
struct Review<'a, T> {
    request: Request<'a, T>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    bound(deserialize = "'de: 'a, T: Deserialize<'de>")
)]
struct Request<'a, T> {
    uid: Text<'a>,
    #[serde(default, deserialize_with = "or_default")]
    kind: Kind<'a>,
    #[serde(default, deserialize_with = "or_default")]
    sub_resource: Text<'a>,
    #[serde(default, deserialize_with = "or_default")]
    namespace: Text<'a>,
    operation: Text<'a>,
    object: Option<T>,
    old_object: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Kind<'a> {
    kind: Text<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

/// Answers one review.
pub fn review(route: Route, body: &[u8], catalog: &Catalog) -> Result<Answer, BadReview> {
    let whole = std::str::from_utf8(body)?;
    let skimmed = skim::skim(whole).ok_or(BadReview::TooDeep)?;
    decide(route, &skimmed, whole, catalog)
}

/// `body` is the `whole` review after skimming.
fn decide(route: Route, body: &str, whole: &str, catalog: &Catalog) -> Result<Answer, BadReview> {
    match route {
        Route::Pods => {
            let Review { request } = serde_json::from_str::<Review<pod::NewPod>>(body)?;
            let is_creation = (
                &*request.kind.kind,
                &*request.sub_resource,
                &*request.operation,
            ) == ("Pod", "", "CREATE");
            let pod = request.object.as_ref().filter(|_| is_creation);
            let changes = pod.map(|pod| pod::admit(pod, whole, &request.namespace, catalog));
            let mut changes = changes.unwrap_or_default();
            if pod.is_some_and(pod::NewPod::is_inquiry) {
                changes.warn(&Serving::of(catalog).as_warning());
            }
            answer(&request.uid, changes)
        }
        Route::Services => {
            let Review { request } = serde_json::from_str::<Review<&RawValue>>(body)?;
            let object = request
                .object
                .filter(|_| request.sub_resource.is_empty())
                .map(RawValue::get);
            let old = request.old_object.map(RawValue::get);
            let changes = match (&*request.kind.kind, object) {
                ("Service", Some(object)) => {
                    service::admit(object, old, &request.namespace, catalog)
                }
                ("Namespace", Some(object)) => service::admit_namespace(object, catalog),
                _ => Changes::default(),
            };
            answer(&request.uid, changes)
        }
    }
}

fn answer(uid: &str, changes: Changes) -> Result<Answer, BadReview> {
    let Changes { patch, warnings } = changes;
    let patched = !patch.is_empty();
    let mut json = Vec::with_capacity(PATCH_BYTES_PER_OPERATION * patch.len());
    if patched {
        serde_json::to_writer(&mut json, &patch)?;
    }
    let patch = patched.then(|| BASE64_STANDARD.encode(json));
    let mut body = Vec::with_capacity(256 + patch.as_ref().map_or(0, String::len));
    let response = Response {
        uid,
        allowed: true,
        patch_type: patched.then_some("JSONPatch"),
        patch,
        warnings: warnings.into_iter().map(|it| it.text).collect(),
    };
    serde_json::to_writer(
        &mut body,
        &Reply {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response,
        },
    )?;
    Ok(Answer { body, patched })
}

#[cfg(test)]
mod tests;
