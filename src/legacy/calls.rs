//! Calls to the API server.

use jiff::Timestamp;
use serde_json::Value;

use super::convert::Convert;
use super::events::Recorder;
use super::index::Change;
use super::pod::Pod;
use super::service::{Namespace, Node, Service};
use crate::app::api::group::ReadinessGroup;
use crate::app::cluster::api::{Api, Error, Stored};
use crate::app::cluster::{conditions, events, freshness, groups};
use crate::app::model::gate::Decision;
use crate::app::model::group::{Tally, object};
use crate::app::model::key::{Key, Name};

pub fn patch(pod: &Pod, decisions: &[(Name, Decision)], now: Timestamp) -> Value {
    conditions::patch(&pod.convert(), decisions, now)
}

pub async fn write_gates(
    api: &Api,
    pod: &Pod,
    decisions: &[(Name, Decision)],
) -> Result<Stored, Error> {
    conditions::write(api, &pod.convert(), decisions).await
}

pub async fn confirm_release(
    api: &Api,
    home: &str,
    pod: &Pod,
    gate: &str,
    release: &Decision,
) -> Result<bool, Error> {
    let pod = pod.convert();
    (conditions::Live::new(api, home, &pod).confirms(gate, release)).await
}

/// A released type says less than the program's own, so the live object is compared in the released shape.
pub async fn verify(api: &Api, beliefs: &[Change]) -> Result<(), Error> {
    let mut pods = Vec::new();
    for belief in beliefs {
        let holds = match belief {
            Change::Namespace(key, it) => {
                api.get::<Namespace>(key).await?.as_ref() == it.as_deref()
            }
            Change::Service(key, it) => api.get::<Service>(key).await?.as_ref() == it.as_deref(),
            Change::Node(key, it) => api.get::<Node>(key).await?.as_ref() == it.as_deref(),
            other => {
                pods.push(other.convert());
                true
            }
        };
        holds.then_some(()).ok_or(Error::Unconfirmed)?;
    }
    freshness::verify(api, &pods).await
}

pub fn wanted_group<'a>(
    key: &Key,
    stored: Option<&ReadinessGroup>,
    tally: &Tally,
    members: impl Iterator<Item = &'a Pod>,
) -> ReadinessGroup {
    let members = Vec::from_iter(members.map(Pod::convert));
    object::wanted(key, stored, tally, members.iter())
}

pub async fn write_group(
    api: &Api,
    events: &Recorder,
    key: &Key,
    stored: Option<&ReadinessGroup>,
    wanted: ReadinessGroup,
) -> Result<u64, Error> {
    let (recorder, recorded) = events::Recorder::new();
    let result = groups::write(api, &recorder, key, stored, wanted).await;
    events.take_from(recorded);
    result
}
