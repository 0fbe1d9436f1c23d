//! Performs the engine's requests. All that the controller reads live or changes in the cluster goes through here.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::Patch;
use serde_json::json;

use crate::app::api::group::ReadinessGroup;
use crate::app::clock;
use crate::app::cluster::api::{Api, Error};
use crate::app::cluster::events::{Event, Recorder};
use crate::app::cluster::{conditions, freshness, groups, records};
use crate::app::controller::protocol::{Outcome, Read, Request, Write};
use crate::app::metrics::Metrics;
use crate::app::model::early::{Edit, Slice};
use crate::app::model::gate::{self, Decision, Reason};
use crate::app::model::key::Name;
use crate::app::model::names;
use crate::app::model::pod::{Gate, Pod};
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::service::Service;
use crate::app::wire::stateful_set::StatefulSet;
use crate::app::wire::{self, TargetGroupBinding, Wire};

#[derive(Clone)]
pub(crate) struct Requests {
    pub api: Api,
    /// readygate's own namespace.
    pub home: Name,
    pub events: Recorder,
    pub metrics: Arc<Metrics>,
}

impl Requests {
    pub async fn perform(&self, request: Request) -> Result<Outcome, Error> {
        match request {
            Request::Read(read) => self.read(read).await,
            Request::Write(write) => self.write(write).await,
        }
    }

    async fn read(&self, read: Read) -> Result<Outcome, Error> {
        let api = &self.api;
        Ok(match read {
            Read::Records => Outcome::Records(records::find_all(api, &self.home).await?),
            Read::Record(id) => Outcome::Record(records::find(api, &self.home, &id).await?),
            Read::Verify(beliefs) => {
                freshness::verify(api, &beliefs).await?;
                Outcome::Verified
            }
            Read::StatefulSet(key) => Outcome::StatefulSet(api.get::<StatefulSet>(&key).await?),
        })
    }

    async fn write(&self, write: Write) -> Result<Outcome, Error> {
        let api = &self.api;
        let version = match write {
            Write::Record {
                id,
                contents,
                version,
            } => {
                let version = records::store(api, &self.home, &id, &contents, version).await?;
                return Ok(Outcome::RecordSaved(version));
            }
            Write::Gates(pod, decisions) => Some(self.gates(&pod, decisions).await?),
            Write::Departure(pod, status) => {
                let patch = conditions::departure_patch(&pod, &status, Timestamp::now());
                let patch = Patch::Strategic(patch);
                Some(
                    api.patch_status(Pod::RESOURCE, &pod.key, &patch)
                        .await?
                        .version,
                )
            }
            Write::StandIn(pod, stand_in) => {
                let slice = wire::slice::encode_stand_in(&stand_in, &pod);
                api.create(Slice::RESOURCE, &pod.key.namespace, &slice)
                    .await?;
                None
            }
            Write::Slices(service, edits) => self.slices(service.as_deref(), &edits).await?,
            Write::Group {
                key,
                stored,
                wanted,
            } => Some(groups::write(api, &self.events, &key, stored.as_deref(), *wanted).await?),
            Write::DeleteGroup { key, version } => {
                api.delete(ReadinessGroup::RESOURCE, &key, version).await?;
                None
            }
            Write::BalancerStatus(key, status) => {
                let patch = Patch::Merge(json!({"status": status}));
                Some(
                    api.patch_status(Balancer::RESOURCE, &key, &patch)
                        .await?
                        .version,
                )
            }
            Write::Nudge(key) => {
                let patch = json!({"metadata": {"annotations": {names::NUDGE: Timestamp::now()}}});
                let (resource, key) = TargetGroupBinding::locate(&key);
                api.patch(resource, &key, &Patch::Merge(patch)).await?;
                None
            }
        };
        Ok(Outcome::Written(version))
    }

    async fn gates(&self, pod: &Pod, decisions: Vec<(Name, Decision)>) -> Result<u64, Error> {
        let (mut confirmed, mut doubt) = (Vec::new(), Error::Unconfirmed);
        let mut live_reads_fail = false;
        let mut live = conditions::Live::new(&self.api, &self.home, pod);
        for (gate, decision) in decisions {
            let stands = match decision.reason {
                Reason::Released if live_reads_fail => Ok(false),
                Reason::Released => live.confirms(&gate, &decision).await,
                _ => Ok(true),
            };
            match stands {
                Ok(true) => confirmed.push((gate, decision)),
                Ok(false) => {}
                Err(error) => {
                    doubt = error;
                    // The next read would most likely wait as long, and hold the slot.
                    live_reads_fail = true;
                }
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
        for (gate, decision) in &confirmed {
            self.report(pod, gate, decision);
        }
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
            self.metrics.gate_gave_up(reason);
            let service = gate.strip_prefix(names::SERVICE_GATE);
            self.metrics.warned(&pod.key.namespace, service, reason);
            self.events.record(Event::warning::<Pod>(
                &pod.key,
                pod.uid.clone(),
                reason,
                format!("{gate}: {detail}"),
            ));
        }
    }

    async fn slices(
        &self,
        service: Option<&Service>,
        edits: &[Edit],
    ) -> Result<Option<u64>, Error> {
        let (api, mut version) = (&self.api, None);
        for edit in edits {
            match (edit, service) {
                (Edit::Create(shape, endpoints), Some(service)) => {
                    let object = wire::slice::encode(service, shape, endpoints);
                    version = Some(
                        api.create(Slice::RESOURCE, &service.key.namespace, &object)
                            .await?
                            .version,
                    );
                }
                (Edit::Replace(slice, endpoints), Some(service)) => {
                    let mut object = wire::slice::encode(service, &slice.shape, endpoints);
                    object["metadata"]["name"] = (*slice.key.name).into();
                    object["metadata"]["resourceVersion"] = slice.version.to_string().into();
                    version = Some(
                        api.replace(Slice::RESOURCE, &slice.key, &object)
                            .await?
                            .version,
                    );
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
