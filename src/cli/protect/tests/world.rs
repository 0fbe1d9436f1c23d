//! A Deployment with its ReplicaSets and a pool, as far as `protect` can tell. Its pods are JSON, which the
//! real decoder reads and the real patches change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::decide::{Run, Step, decide};
use super::super::policy::Policies;
use super::super::view::{Member, Place, Pools, View};
use super::super::workload::{Deployment, ReplicaSet};
use super::super::{labels, patch};
use super::member;
use crate::app::cli::survey::pod::TEMPLATE_HASH;
use crate::app::fixtures::{at, catalog, namespace, service, with};
use crate::app::model::settings::catalog::Catalog;

pub const DRAIN: i64 = 5;
pub const TIMEOUT: i64 = 20;
const GATE: &str = "service.readygate.io/web";

/// What becomes of a new pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Sound,
    NeverReady,
    /// It is not made.
    Refused,
    /// It has no gate and no hook, and is in the pool.
    Bare,
    /// The same, but the pool never takes it.
    BareAndLacking,
    /// Its gate opens as `TimedOut`, and the pool never takes it.
    TimedOut,
}

pub struct Pod {
    pub json: Value,
    pub fate: Fate,
    pub in_pool: bool,
    /// When it left the Service.
    pub left: Option<i64>,
    read: Option<Member>,
}

/// A write that was decided on, and has not been sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub what: &'static str,
    pub pod: String,
    version: u64,
    /// `None` deletes it.
    patch: Option<Value>,
}

pub struct World {
    pub second: i64,
    pub replicas: usize,
    pub surge: usize,
    pub min_ready: u64,
    /// Of the Deployment's template.
    pub hash: usize,
    pub next_fate: Fate,
    pub doubt: Option<String>,
    pub pods: BTreeMap<String, Pod>,
    catalog: Catalog,
    version: u64,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.json["status"]["conditions"][0]["status"] == "True"
    }

    pub fn is_terminating(&self) -> bool {
        !self.json["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn has_hook(&self) -> bool {
        !matches!(self.fate, Fate::Bare | Fate::BareAndLacking)
    }

    pub fn is_in_service(&self) -> bool {
        self.left.is_none() && !self.is_terminating()
    }

    pub fn serves(&self) -> bool {
        self.is_in_service() && self.is_ready() && self.in_pool
    }

    pub fn hash(&self) -> Option<usize> {
        self.json["metadata"]["labels"][TEMPLATE_HASH]
            .as_str()?
            .parse()
            .ok()
    }

    pub fn place(&self) -> Option<Place> {
        self.read.as_ref().map(|one| one.place)
    }
}

impl World {
    /// All its pods are old, and serve.
    pub fn new(replicas: usize, surge: usize) -> Self {
        let web = service(
            "web",
            &[("balancer", "probe"), ("drain", &format!("{DRAIN}s"))],
        );
        let mut world = Self {
            second: 0,
            replicas,
            surge,
            min_ready: 0,
            hash: 1,
            next_fate: Fate::Bare,
            doubt: None,
            pods: BTreeMap::new(),
            catalog: catalog(&namespace(&[]), None, &[web]),
            version: 100,
        };
        world.reconcile();
        world.start_pods();
        (world.second, world.next_fate) = (100, Fate::Sound);
        world
    }

    pub fn now(&self) -> Timestamp {
        at(self.second)
    }

    pub fn names(&self, filter: impl Fn(&Pod) -> bool) -> Vec<String> {
        let pods = self.pods.iter().filter(|(_, pod)| filter(pod));
        pods.map(|(name, _)| name.clone()).collect()
    }

    pub fn serving(&self) -> usize {
        self.pods.values().filter(|pod| pod.serves()).count()
    }

    pub fn change(&mut self, name: &str, patch: &Value) {
        self.version += 1;
        let pod = self.pods.get_mut(name).unwrap();
        json_patch::merge(&mut pod.json, patch);
        pod.json["metadata"]["resourceVersion"] = json!(self.version.to_string());
        if pod.json["metadata"]["labels"]["app"].is_null() {
            pod.left.get_or_insert(self.second);
        }
        pod.read = member(&pod.json, &self.catalog);
    }

    pub fn delete_the_service(&mut self) {
        self.catalog = catalog(&namespace(&[]), None, &[]);
        for pod in self.pods.values_mut() {
            pod.read = member(&pod.json, &self.catalog);
        }
    }

    pub fn set_ready(&mut self, name: &str, is_ready: bool) {
        let status = if is_ready { "True" } else { "False" };
        let reason = if self.pods[name].fate == Fate::TimedOut {
            "TimedOut"
        } else {
            "Healthy"
        };
        let conditions = json!([
            {"type": "Ready", "status": status, "lastTransitionTime": self.now()},
            {"type": GATE, "status": status, "reason": reason},
        ]);
        self.change(name, &json!({"status": {"conditions": conditions}}));
    }

    /// Those that have not yet been Ready.
    pub fn start_pods(&mut self) {
        let is_new = |pod: &Pod| pod.json["status"].is_null() && pod.fate != Fate::NeverReady;
        for name in self.names(is_new) {
            self.set_ready(&name, true);
        }
    }

    pub fn evict(&mut self, name: &str) {
        self.change(
            name,
            &json!({"metadata": {"deletionTimestamp": self.now()}}),
        );
    }

    fn create(&mut self) {
        let (name, fate) = (format!("web-{:05}", self.version), self.next_fate);
        let mut pod = Pod {
            json: json!({
                "metadata": {"name": name, "namespace": "shop", "uid": name, "creationTimestamp": self.now()},
                "spec": {"nodeName": "node", "containers": [{"name": "app"}]},
            }),
            fate,
            in_pool: !matches!(fate, Fate::BareAndLacking | Fate::TimedOut),
            left: None,
            read: None,
        };
        if pod.has_hook() {
            let hook = json!({"preStop": {"sleep": {"seconds": DRAIN}}});
            pod.json["spec"]["containers"][0]["lifecycle"] = hook;
            pod.json["spec"]["readinessGates"] = json!([{"conditionType": GATE}]);
        }
        self.pods.insert(name.clone(), pod);
        self.change(&name, &template(self.hash));
    }

    /// What the ReplicaSets do. Returns the pods that they delete.
    pub fn reconcile(&mut self) -> Vec<String> {
        let owned = |world: &Self| {
            world.names(|pod| pod.hash() == Some(world.hash) && !pod.is_terminating())
        };
        while owned(self).len() < self.replicas && self.next_fate != Fate::Refused {
            self.create();
        }
        for name in self.names(|pod| !pod.is_terminating()) {
            let pod = &self.pods[&name];
            let owner = |hash| json!([{"kind": "ReplicaSet", "name": format!("web-{hash}"), "controller": true}]);
            let owners = json!(pod.hash().map(owner));
            if pod.json["metadata"]["ownerReferences"] != owners {
                self.change(&name, &json!({"metadata": {"ownerReferences": owners}}));
            }
        }
        // Past readiness and cost it goes by nodes and ages, so here it takes the worst that it might.
        let mut ranked = owned(self);
        ranked.sort_by_key(|name| {
            let pod = &self.pods[name];
            let cost =
                &pod.json["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"];
            let cost: i32 = cost.as_str().map_or(0, |cost| cost.parse().unwrap());
            (pod.is_ready(), cost, pod.has_hook())
        });
        ranked.truncate(ranked.len().saturating_sub(self.replicas));
        if owned(self).iter().all(|name| self.pods[name].is_ready()) {
            ranked.extend(self.superseded());
        }
        for name in &ranked {
            self.evict(name);
        }
        ranked
    }

    fn superseded(&self) -> Vec<String> {
        self.names(|pod| pod.hash().is_some_and(|hash| hash != self.hash) && !pod.is_terminating())
    }

    pub fn view(&self) -> View {
        let set = |hash| {
            let set = ReplicaSet {
                replicas: if hash == self.hash { self.replicas } else { 0 },
                uid: String::new(),
                is_refused: self.next_fate == Fate::Refused,
                template: template(hash),
            };
            (format!("web-{hash}").into(), set)
        };
        let lacking = self.names(|pod| pod.is_in_service() && pod.is_ready() && !pod.in_pool);
        View {
            deployment: Some(Deployment {
                replicas: self.replicas,
                selector: Default::default(),
                surge: Some(self.surge),
                min_ready: Duration::from_secs(self.min_ready),
                is_rolling: !self.superseded().is_empty(),
            }),
            sets: (1..=self.hash).map(set).collect(),
            pods: self
                .pods
                .values()
                .filter_map(|pod| pod.read.clone())
                .collect(),
            pools: Pools {
                asked: self.now(),
                read: BTreeSet::from(["web".into()]),
                lacking: lacking.into_iter().map(Into::into).collect(),
                doubt: self.doubt.clone(),
            },
        }
    }

    /// The command, as it begins.
    pub fn run(&self) -> Run {
        let mut run = Run::default();
        run.timeout = Duration::from_secs(TIMEOUT.unsigned_abs());
        let old = self.view().pods.into_iter().filter(|one| !one.is_protected);
        run.chosen = old.map(|one| one.pod.uid.clone()).collect();
        run
    }

    /// One read and its decision. The error is `wait`, `done` or `stop`.
    pub fn read(&self, run: &mut Run) -> Result<Write, &'static str> {
        let view = self.view();
        run.observe(&view, self.now());
        let (what, pod, patch) = match decide(&view, run, self.now()) {
            Step::Free(pod) => ("free", pod, Some(patch::free(pod, &"web".into()))),
            Step::TakeOut(pod) => {
                let labels = labels::to_remove(pod, &self.catalog, &Policies::default());
                (
                    "take out",
                    pod,
                    Some(patch::take_out(pod, &labels.unwrap())),
                )
            }
            Step::Delete(pod) => ("delete", pod, None),
            Step::Doom(pod) => ("doom", pod, Some(patch::doom(pod))),
            Step::GiveBack(pod) => {
                let set = &view.sets[pod.set.as_ref().unwrap()];
                ("give back", pod, Some(patch::give_back(pod, set)))
            }
            Step::Wait => return Err("wait"),
            Step::Done => return Err("done"),
            Step::Stop => return Err("stop"),
        };
        Ok(Write {
            what,
            pod: pod.name().to_string(),
            version: pod.pod.version,
            patch,
        })
    }

    /// Whether the API server takes it.
    pub fn write(&mut self, write: &Write) -> bool {
        let wanted = match &write.patch {
            Some(patch) => patch["metadata"]["resourceVersion"].clone(),
            None => json!(write.version.to_string()),
        };
        let fits =
            |pod: &Pod| wanted.is_null() || pod.json["metadata"]["resourceVersion"] == wanted;
        if !self.pods.get(&write.pod).is_some_and(fits) {
            return false;
        }
        match &write.patch {
            Some(patch) => self.change(&write.pod, patch),
            None => self.evict(&write.pod),
        }
        true
    }

    /// Runs alone, a second to each wait, until it ends or has waited so long. Returns what it did.
    pub fn play(&mut self, run: &mut Run, seconds: i64) -> String {
        let (end, mut steps) = (self.second + seconds, Vec::new());
        loop {
            self.reconcile();
            self.start_pods();
            match self.read(run) {
                Ok(write) => {
                    assert!(self.write(&write) && steps.len() < 1000);
                    steps.push(write.what);
                }
                Err("wait") if self.second < end => self.second += 1,
                Err(last) => return [&steps[..], &[last]].concat().join(", "),
            }
        }
    }
}

fn template(hash: usize) -> Value {
    let labels = with(
        json!({"app": "web"}),
        json!({TEMPLATE_HASH: hash.to_string()}),
    );
    json!({"metadata": {"labels": labels}})
}
