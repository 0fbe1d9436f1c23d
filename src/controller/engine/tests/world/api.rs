//! A model of the API server. Objects are JSON, and reach the engine through the real decoders.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::app::cluster::conditions;
use crate::app::controller::protocol::{Outcome, Read, Request, Write};
use crate::app::fixtures::{key, read};
use crate::app::index::Change;
use crate::app::model::early::{Edit, Slice};
use crate::app::model::gate::{self, Decision, Facts, Reason};
use crate::app::model::key::{Key, Name};
use crate::app::model::names;
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::Found;
use crate::app::model::service::{Namespace, Node, Service};
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::Plan;
use crate::app::wire::{self, Wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Namespace,
    Service,
    Balancer,
    Node,
    Pod,
    Slice,
    Record,
}

#[derive(Default)]
pub struct Api {
    objects: BTreeMap<(Kind, String), Value>,
    version: u64,
    /// What each kind's watch has yet to deliver.
    pub watches: BTreeMap<Kind, VecDeque<Change>>,
    /// A standby replica that has heard nothing since it listed: what it has, and what it has missed.
    pub standby: (Vec<Change>, BTreeMap<Kind, VecDeque<Change>>),
    /// The webhook's, which is never behind.
    pub catalog: Catalog,
    pub refuses_records: bool,
}

fn decode<W: Wire>(object: Option<&Value>) -> Option<W::Slim> {
    object.map(|object| W::decode(&object.to_string()).unwrap())
}

/// `object` is `None` once `last` is gone. No two objects of a kind share a name, whatever their namespace.
fn update(kind: Kind, last: &Value, object: Option<&Value>) -> Change {
    let text = |field: &str| last["metadata"][field].as_str();
    let name = text("name").unwrap();
    let global = Key::new("", name);
    let key = |name| Key::new(text("namespace").unwrap_or("shop"), name);
    match kind {
        Kind::Namespace => Change::Namespace(global, object.map(read::<Namespace>)),
        Kind::Service => Change::Service(key(name), object.map(read::<Service>)),
        Kind::Balancer => Change::Balancer(global, object.map(read::<Balancer>)),
        Kind::Node => Change::Node(global, object.map(read::<Node>)),
        Kind::Pod => Change::Pod(
            key(name),
            decode::<Pod>(object).map(Pod::bounded).map(Arc::new),
        ),
        Kind::Slice => Change::Slice(key(name), object.map(read::<Slice>)),
        Kind::Record => Change::Record(name.into(), decode::<Found>(object).flatten()),
    }
}

impl Api {
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.objects.get(&(kind, name.into()))
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        let objects = self.objects.iter().filter(move |object| object.0.0 == kind);
        objects.map(|object| object.1)
    }

    pub fn put(&mut self, kind: Kind, mut object: Value) -> u64 {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        self.tell(kind, update(kind, &object, Some(&object)));
        self.objects.insert((kind, name), object);
        self.version
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        if let Some(last) = self.objects.remove(&(kind, name.into())) {
            self.tell(kind, update(kind, &last, None));
        }
    }

    fn tell(&mut self, kind: Kind, update: Change) {
        update.apply_to(&mut self.catalog);
        self.standby
            .1
            .entry(kind)
            .or_default()
            .push_back(update.clone());
        self.watches.entry(kind).or_default().push_back(update);
    }

    /// What a replica that starts now lists.
    pub fn list(&self) -> Vec<Change> {
        let objects = self.objects.iter();
        objects
            .map(|((kind, _), object)| update(*kind, object, Some(object)))
            .collect()
    }

    pub fn records(&self) -> Vec<Found> {
        let records = self
            .all(Kind::Record)
            .filter_map(|record| decode::<Found>(Some(record))?);
        records.map(Arc::unwrap_or_clone).collect()
    }

    fn version_of(&self, kind: Kind, name: &str) -> Option<u64> {
        self.get(kind, name)?["metadata"]["resourceVersion"]
            .as_str()?
            .parse()
            .ok()
    }

    /// `None` is a failure.
    pub fn perform(&mut self, request: Request, now: Timestamp) -> Option<Outcome> {
        Some(match request {
            Request::Read(Read::Records) => Outcome::Records(self.records()),
            Request::Read(Read::Record(id)) => {
                let found = decode::<Found>(self.get(Kind::Record, &id.record_name())).flatten();
                Outcome::Record(found.map(Arc::unwrap_or_clone))
            }
            Request::Read(Read::Verify(beliefs)) => beliefs
                .iter()
                .all(|belief| self.bears_out(belief))
                .then_some(Outcome::Verified)?,
            Request::Write(Write::Record {
                id,
                contents,
                version,
            }) => {
                let name = id.record_name();
                let stored = self.version_of(Kind::Record, &name);
                if self.refuses_records
                    || (stored != version && !(contents.is_empty() && stored.is_none()))
                {
                    return None;
                }
                if contents.is_empty() {
                    self.delete(Kind::Record, &name);
                    return Some(Outcome::RecordSaved(None));
                }
                Outcome::RecordSaved(Some(self.put(
                    Kind::Record,
                    wire::record::encode(&id, &contents, None).unwrap(),
                )))
            }
            Request::Write(Write::Gates(pod, decisions)) => {
                Outcome::Written(Some(self.write_gates(&pod, &decisions, now)?))
            }
            Request::Write(Write::Departure(pod, status)) => {
                let patch = conditions::departure_patch(&pod, &status, now);
                Outcome::Written(Some(self.patch_conditions(&pod.key.name, &patch)?))
            }
            Request::Write(Write::StandIn(pod, stand_in)) => {
                self.get(Kind::Slice, &stand_in.name)
                    .is_none()
                    .then_some(())?;
                self.put(Kind::Slice, wire::slice::encode_stand_in(&stand_in, &pod));
                Outcome::Written(None)
            }
            Request::Write(Write::Slices(service, edits)) => {
                let mut version = None;
                for edit in edits {
                    version = self.write_slice(service.as_deref(), edit)?.or(version);
                }
                Outcome::Written(version)
            }
            Request::Write(Write::BalancerStatus(key, status)) => {
                let mut balancer = self.get(Kind::Balancer, &key.name)?.clone();
                balancer["status"] = json!(status);
                Outcome::Written(Some(self.put(Kind::Balancer, balancer)))
            }
            other => panic!("{other:?}"),
        })
    }

    fn bears_out(&self, belief: &Change) -> bool {
        match belief {
            Change::Namespace(key, cached) => self.catalog.namespace(&key.name) == cached.as_ref(),
            Change::Service(key, cached) => self.catalog.service(key) == cached.as_ref(),
            Change::Node(key, cached) => {
                self.get(Kind::Node, &key.name).map(read::<Node>) == *cached
            }
            Change::Pod(key, cached) => {
                let live = self.get(Kind::Pod, &key.name).map(read::<Pod>);
                crate::app::cluster::freshness::is_no_fitter(live.as_deref(), cached.as_deref())
            }
            other => panic!("{other:?}"),
        }
    }

    fn write_gates(
        &mut self,
        cached: &Pod,
        decisions: &[(Name, Decision)],
        now: Timestamp,
    ) -> Option<u64> {
        // The live reads know nothing of registrations.
        let service = self.catalog.service(&key("web"));
        let plan = service.map(|service| Plan::with(&self.catalog, service, None));
        let live = Facts::new(cached, "web", true, plan.as_ref());
        let mut releases = decisions
            .iter()
            .filter(|(_, decision)| decision.reason == Reason::Released);
        if !releases.all(|(_, release)| gate::confirms(&live, release)) {
            return None;
        }
        self.patch_conditions(&cached.key.name, &conditions::patch(cached, decisions, now))
    }

    fn patch_conditions(&mut self, name: &str, patch: &Value) -> Option<u64> {
        let mut pod = self.get(Kind::Pod, name)?.clone();
        let mut preconditions = patch["metadata"].as_object().unwrap().iter();
        if !preconditions.all(|(field, value)| pod["metadata"][field] == *value) {
            return None;
        }
        let conditions = pod["status"]["conditions"].as_array_mut().unwrap();
        for new in patch["status"]["conditions"].as_array().unwrap() {
            let is_gate = new["type"]
                .as_str()
                .unwrap()
                .starts_with(names::SERVICE_GATE);
            for old in conditions.extract_if(.., |old| old["type"] == new["type"]) {
                assert!(
                    old["status"] == "False" || new["status"] == "True" || !is_gate,
                    "an open gate closed: {new}"
                );
            }
            conditions.push(new.clone());
        }
        Some(self.put(Kind::Pod, super::with_readiness(pod)))
    }

    fn write_slice(&mut self, service: Option<&Service>, edit: Edit) -> Option<Option<u64>> {
        let (name, shape, endpoints) = match edit {
            Edit::Replace(old, _) | Edit::Delete(old)
                if self.version_of(Kind::Slice, &old.key.name) != Some(old.version) =>
            {
                return None;
            }
            Edit::Delete(old) => {
                self.delete(Kind::Slice, &old.key.name);
                return Some(None);
            }
            Edit::Create(shape, endpoints) => (format!("early-{}", self.version), shape, endpoints),
            Edit::Replace(old, endpoints) => {
                (old.key.name.to_string(), old.shape.clone(), endpoints)
            }
        };
        let mut slice = wire::slice::encode(service?, &shape, &endpoints);
        (slice["metadata"]["name"], slice["metadata"]["namespace"]) = (name.into(), "shop".into());
        Some(Some(self.put(Kind::Slice, slice)))
    }
}
