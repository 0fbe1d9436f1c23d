//! The one writer: everything that the controller changes in the cluster goes through here.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::Patch;
use serde_json::json;

use super::api::{Api, Error};
use super::events::{Event, Recorder};
use super::index::Change;
use super::records::{self, StoredRecord};
use super::{conditions, freshness, groups};
use crate::api::balancer::BalancerStatus;
use crate::api::group::ReadinessGroup;
use crate::clock;
use crate::metrics::Metrics;
use crate::model::balancer::Balancer;
use crate::model::early::{Edit, Slice};
use crate::model::gate::{self, Decision, Reason};
use crate::model::key::{Key, Name};
use crate::model::names;
use crate::model::pod::{Gate, Pod};
use crate::model::record::{PoolId, Record};
use crate::model::service::Service;
use crate::wire::{self, TargetGroupBinding, Wire};

#[derive(Clone, Debug)]
pub enum Write {
    /// Decisions by condition type.
    Gates(Arc<Pod>, Vec<(Name, Decision)>),
    LoadRecords,
    /// Reads these objects live, and fails unless they are as the index has them.
    Verify(Vec<Change>),
    Record {
        id: PoolId,
        record: Record,
        version: Option<u64>,
    },
    /// The Service is `None` when it is gone, and there are only deletions.
    Slices(Option<Arc<Service>>, Vec<Edit>),
    Group {
        key: Key,
        stored: Option<Arc<ReadinessGroup>>,
        wanted: Box<ReadinessGroup>,
    },
    DeleteGroup {
        key: Key,
        version: u64,
    },
    BalancerStatus(Key, BalancerStatus),
    /// Wakes the AWS controller for a TargetGroupBinding.
    Nudge(Key),
}

#[derive(Clone, Debug)]
pub enum Outcome {
    /// The `resourceVersion` that the watch will bring back, or 0.
    Written(u64),
    Verified,
    RecordsLoaded(Vec<StoredRecord>),
    RecordSaved(Record, Option<u64>),
    Failed,
}

#[derive(Clone)]
pub struct Writer {
    pub api: Api,
    /// readygate's own namespace.
    pub home: Name,
    pub events: Recorder,
    pub metrics: Arc<Metrics>,
}

impl Writer {
    pub async fn perform(&self, write: Write) -> Result<Outcome, Error> {
        let api = &self.api;
        let version = match write {
            Write::Verify(beliefs) => {
                return freshness::verify(api, &beliefs)
                    .await
                    .map(|()| Outcome::Verified);
            }
            Write::LoadRecords => {
                return records::load(api, &self.home)
                    .await
                    .map(Outcome::RecordsLoaded);
            }
            Write::Record {
                id,
                record,
                version,
            } => {
                let version = records::save(api, &self.home, &id, &record, version).await?;
                return Ok(Outcome::RecordSaved(record, version));
            }
            Write::Gates(pod, decisions) => self.gates(&pod, decisions).await?,
            Write::Slices(service, edits) => self.slices(service.as_deref(), &edits).await?,
            Write::Group {
                key,
                stored,
                wanted,
            } => groups::write(api, &self.events, &key, stored.as_deref(), *wanted).await?,
            Write::DeleteGroup { key, version } => api
                .delete(ReadinessGroup::RESOURCE, &key, version)
                .await
                .map(|()| 0)?,
            Write::BalancerStatus(key, status) => {
                api.patch_status(
                    Balancer::RESOURCE,
                    &key,
                    &Patch::Merge(json!({"status": status})),
                )
                .await?
                .version
            }
            Write::Nudge(key) => {
                let patch = json!({"metadata": {"annotations": {names::NUDGE: Timestamp::now()}}});
                api.patch(TargetGroupBinding::RESOURCE, &key, &Patch::Merge(patch))
                    .await
                    .map(|_| 0)?
            }
        };
        Ok(Outcome::Written(version))
    }

    async fn gates(&self, pod: &Pod, decisions: Vec<(Name, Decision)>) -> Result<u64, Error> {
        let (mut confirmed, mut doubt) = (Vec::new(), Error::Unconfirmed);
        for (gate, decision) in decisions {
            let stands = match decision.reason {
                Reason::Released => {
                    conditions::confirm_release(&self.api, &self.home, pod, &gate, &decision).await
                }
                _ => Ok(true),
            };
            match stands {
                Ok(true) => confirmed.push((gate, decision)),
                Ok(false) => {}
                Err(error) => doubt = error,
            }
        }
        if confirmed.is_empty() {
            return Err(doubt);
        }
        let result = conditions::write(&self.api, pod, &confirmed).await;
        self.metrics.status_write(match &result {
            Ok(_) => "ok",
            Err(error) if error.is_stale() => "conflict",
            Err(_) => "error",
        });
        let version = result?.version;
        confirmed
            .iter()
            .for_each(|(gate, decision)| self.report(pod, gate, decision));
        Ok(version)
    }

    fn report(&self, pod: &Pod, gate: &str, decision: &Decision) {
        let (reason, detail) = (decision.reason.as_str(), &decision.message);
        if !decision.reason.opens() {
            tracing::debug!(pod = %pod.key, gate, reason, detail, "a gate is closed");
        } else if !pod
            .gates
            .iter()
            .any(|known| *known.name == *gate && Gate::is_open(known))
        {
            tracing::info!(pod = %pod.key, gate, reason, detail, "a gate opened");
            self.metrics.gate_opened(
                reason,
                clock::between(gate::waiting_since(pod), clock::now()),
            );
        }
        if decision.gives_up() {
            self.events.record(Event::warning::<Pod>(
                &pod.key,
                pod.uid.clone(),
                reason,
                format!("{gate}: {detail}"),
            ));
        }
    }

    async fn slices(&self, service: Option<&Service>, edits: &[Edit]) -> Result<u64, Error> {
        let (api, mut version) = (&self.api, 0);
        for edit in edits {
            match (edit, service) {
                (Edit::Create(shape, endpoints), Some(service)) => {
                    let object = wire::slice::encode(service, shape, endpoints);
                    version = api
                        .create(Slice::RESOURCE, &service.key.namespace, &object)
                        .await?
                        .version;
                }
                (Edit::Replace(slice, endpoints), Some(service)) => {
                    let mut object = wire::slice::encode(service, &slice.shape, endpoints);
                    object["metadata"]["name"] = (*slice.key.name).into();
                    object["metadata"]["resourceVersion"] = slice.version.to_string().into();
                    version = api
                        .replace(Slice::RESOURCE, &slice.key, &object)
                        .await?
                        .version;
                }
                (Edit::Delete(slice), _) => {
                    api.delete(Slice::RESOURCE, &slice.key, slice.version)
                        .await?
                }
                (_, None) => {}
            }
        }
        Ok(version)
    }
}
