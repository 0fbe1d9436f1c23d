//! Random histories with `auto`, behind an observed balancer of two instances that something else fills.
//!
//! In the namespace `shop`, the Service is IPv4-first and its pool lists IPv6. In `shed` it is `Local`.
//! What must hold is worked out from what the instances hold, and not from the engine's own rules.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::simulation::config;
use super::world::{Api, Kind, with_readiness};
use crate::app::controller::engine::Engine;
use crate::app::controller::protocol::{Command, Outcome, PollId, Reply, Report, Request, Subject};
use crate::app::fixtures::{self, at, condition, namespace, read, service, with};
use crate::app::model::early::Slice;
use crate::app::model::pod::Pod;
use crate::app::model::pool::listing::{Failure, Listing, State};
use crate::app::model::pool::verdict::Reading;
use crate::app::model::settings::catalog::Catalog;

/// Each is the name of a namespace, of its Service and of that one's pool.
const TENANTS: [&str; 2] = ["shop", "shed"];
const KINDS: [Kind; 3] = [Kind::Service, Kind::Pod, Kind::Slice];

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Of a tenant.
    Start(usize),
    /// These three take a position among the pods.
    SetReady(usize, bool),
    Delete(usize),
    Stop(usize),
    /// An instance's registrar catches up.
    Register(usize),
    Check(usize),
    Silence(usize, bool),
    Misspell(usize, bool),
    Restart,
    Deliver(Kind),
    /// Whether the oldest request lands, and whether its answer is heard.
    Answer(bool, bool),
    Poll,
    Pass(u64),
    Settle,
}

fn any_step() -> impl Strategy<Value = Step> {
    let (two, pod) = (|| 0..2usize, || 0..8usize);
    prop_oneof![
        4 => two().prop_map(Step::Start),
        2 => (pod(), any::<bool>()).prop_map(|(pod, ready)| Step::SetReady(pod, ready)),
        5 => pod().prop_map(Step::Delete),
        1 => pod().prop_map(Step::Stop),
        4 => two().prop_map(Step::Register),
        4 => two().prop_map(Step::Check),
        1 => (two(), any::<bool>()).prop_map(|(instance, on)| Step::Silence(instance, on)),
        1 => (two(), any::<bool>()).prop_map(|(tenant, on)| Step::Misspell(tenant, on)),
        1 => Just(Step::Restart),
        6 => select(&KINDS[..]).prop_map(Step::Deliver),
        5 => select(&[(true, true), (true, true), (true, false), (false, false)][..]).prop_map(|(lands, heard)| Step::Answer(lands, heard)),
        4 => Just(Step::Poll),
        4 => select(&[100, 1000, 8000][..]).prop_map(Step::Pass),
        5 => Just(Step::Settle),
    ]
}

#[derive(Default)]
struct Instance {
    servers: BTreeMap<SocketAddr, State>,
    ever_healthy: BTreeSet<SocketAddr>,
    is_silent: bool,
}

struct Simulation {
    api: Api,
    engine: Engine,
    now: Timestamp,
    requests: VecDeque<(Subject, Request)>,
    /// Each running poll's first and latest serial.
    polls: BTreeMap<PollId, (u64, u64)>,
    instances: [Instance; 2],
    started: u8,
    /// The tenants whose `balancer` has been misspelt.
    doubted: BTreeSet<&'static str>,
}

/// Where its pool lists it.
fn address(pod: &Pod) -> SocketAddr {
    SocketAddr::new(pod.ips[usize::from(&*pod.key.namespace == "shop")], 8080)
}

impl Simulation {
    fn new() -> Self {
        let mut this = Self {
            api: Api::default(),
            engine: Engine::new(Catalog::new("readygate")),
            now: at(0),
            requests: VecDeque::new(),
            polls: BTreeMap::new(),
            instances: Default::default(),
            started: 0,
            doubted: BTreeSet::new(),
        };
        let allow = json!([{"namespaces": TENANTS, "pools": TENANTS}]);
        let spec = json!({"mode": "Observe", "allow": allow});
        (this.api).put(
            Kind::Balancer,
            with(fixtures::balancer(), json!({"spec": spec})),
        );
        for (number, name) in TENANTS.into_iter().enumerate() {
            let named = json!({"metadata": {"name": name}});
            this.api.put(Kind::Namespace, with(namespace(&[]), named));
            let node = json!({"metadata": {"name": format!("node-{number}")}});
            this.api.put(Kind::Node, node);
            this.take(Step::Misspell(number, false));
        }
        for step in [
            Step::Restart,
            Step::Start(0),
            Step::Start(0),
            Step::Start(1),
            Step::Start(1),
        ] {
            this.take(step);
        }
        this.rest();
        this
    }

    fn pods(&self) -> Vec<Arc<Pod>> {
        self.api.all(Kind::Pod).map(read::<Pod>).collect()
    }

    fn edit_pod(
        &mut self,
        position: usize,
        edit: impl FnOnce(serde_json::Value) -> serde_json::Value,
    ) {
        let pod = self.api.all(Kind::Pod).nth(position).cloned();
        if let Some(pod) = pod {
            self.api.put(Kind::Pod, with_readiness(edit(pod)));
        }
    }

    fn start(&mut self, tenant: &str) {
        self.started += 1;
        let number = self.started;
        let ips = json!([{"ip": format!("10.0.0.{number}")}, {"ip": format!("fd00::{number}")}]);
        let ready =
            json!([{"type": "ContainersReady", "status": "True", "lastTransitionTime": self.now}]);
        let mut pod = with(
            fixtures::pod(number),
            json!({
                "metadata": {
                    "namespace": tenant, "creationTimestamp": self.now,
                    "annotations": {"readygate.io/hook": "2s..120s"},
                    "ownerReferences": [{"kind": "ReplicaSet", "controller": true}],
                },
                "spec": {
                    "nodeName": format!("node-{}", number % 2),
                    "readinessGates": [{"conditionType": format!("service.readygate.io/{tenant}")}],
                },
                "status": {"podIPs": ips, "conditions": ready},
            }),
        );
        pod["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"exec": {}}});
        self.api.put(Kind::Pod, pod);
    }

    fn put_service(&mut self, tenant: &'static str, is_misspelt: bool) {
        self.doubted.extend(is_misspelt.then_some(tenant));
        let key = if is_misspelt { "balancr" } else { "balancer" };
        let service = service(
            tenant,
            &[(key, "edge"), ("pool", tenant), ("drain", "auto")],
        );
        let spec = match tenant {
            "shop" => json!({"ipFamilies": ["IPv4", "IPv6"]}),
            _ => json!({"externalTrafficPolicy": "Local"}),
        };
        let patch = json!({"metadata": {"namespace": tenant}, "spec": spec});
        self.api.put(Kind::Service, with(service, patch));
    }

    fn poll(&mut self) {
        for (id, (started, carried_out)) in self.polls.clone() {
            let readings = self
                .instances
                .iter()
                .zip(["a", "b"])
                .map(|(instance, label)| {
                    let mut listing = Listing::default();
                    for (address, state) in &instance.servers {
                        listing.add(*address, *state, "");
                    }
                    let result = match instance.is_silent {
                        true => Err(Failure::Unreachable("refused".into())),
                        false => Ok(listing),
                    };
                    (
                        label.into(),
                        Some(Arc::new(Reading::new(None, self.now, result))),
                    )
                });
            let readings = readings.collect();
            let report = Report {
                id,
                started,
                carried_out,
                readings,
            };
            self.engine.handle(Reply::Report(report), self.now);
        }
    }

    fn answer(&mut self, lands: bool, is_heard: bool) {
        if let Some((subject, request)) = self.requests.pop_front() {
            let outcome = lands.then(|| self.api.perform(request, self.now)).flatten();
            let outcome = outcome.filter(|_| is_heard).unwrap_or(Outcome::Failed);
            self.engine.handle(Reply::Done(subject, outcome), self.now);
        }
    }

    fn deliver(&mut self, kind: Kind) -> bool {
        let change = self
            .api
            .watches
            .get_mut(&kind)
            .and_then(VecDeque::pop_front);
        change.map(|change| self.engine.apply(change)).is_some()
    }

    fn think(&mut self) {
        loop {
            for command in self.engine.step(self.now) {
                match command {
                    Command::Call(subject, request) => self.requests.push_back((subject, request)),
                    Command::Poll(id, None) => drop(self.polls.remove(&id)),
                    Command::Poll(id, Some(spec)) => {
                        let serial = spec.demand.serial;
                        self.polls.entry(id).or_insert((serial, serial)).1 = serial;
                    }
                    _ => {}
                }
            }
            if self.engine.is_idle() {
                return;
            }
        }
    }

    /// With no fault, and long enough for the pause after one to end.
    fn settle(&mut self) {
        for _ in 0..4 {
            self.now += Duration::from_secs(1);
            self.poll();
            loop {
                for kind in KINDS.into_iter().chain([Kind::Balancer]) {
                    while self.deliver(kind) {}
                }
                self.think();
                if self.requests.is_empty() {
                    break;
                }
                self.answer(true, true);
            }
        }
        let pods = self.pods();
        for slice in self.api.all(Kind::Slice).map(read::<Slice>) {
            let pod = pods
                .iter()
                .find(|pod| Some(&pod.key.name) == slice.stands_in_for.as_ref());
            let serves = |pod: &Arc<Pod>| {
                let ends = |began| began + Duration::from_secs(120);
                let drain = pod.drain.as_ref();
                pod.ready && drain.is_some_and(|it| !it.is_released() && self.now < ends(it.began))
            };
            assert!(
                pod.is_some_and(serves),
                "a stand-in outlives its pod's serving"
            );
        }
    }

    fn take(&mut self, step: Step) {
        self.now += Duration::from_millis(1);
        let pods = self.pods();
        let now = self.now;
        match step {
            Step::Start(tenant) => self.start(TENANTS[tenant]),
            Step::SetReady(pod, ready) => {
                self.edit_pod(pod, |pod| condition(pod, "ContainersReady", ready))
            }
            Step::Delete(pod) if pods.get(pod).is_some_and(|pod| !pod.terminating) => {
                let end = now + Duration::from_secs(150);
                let deletion = json!({"deletionTimestamp": end, "deletionGracePeriodSeconds": 150});
                self.edit_pod(pod, |pod| with(pod, json!({"metadata": deletion})));
            }
            Step::Stop(pod) if let Some(pod) = pods.get(pod) => {
                self.api.delete(Kind::Pod, &pod.key.name)
            }
            Step::Delete(_) | Step::Stop(_) => {}
            Step::Register(instance) => {
                let servers = &mut self.instances[instance].servers;
                let targets = pods
                    .iter()
                    .filter(|pod| pod.containers_ready.is_some() && !pod.terminating);
                let state = |at| (at, servers.get(&at).copied().unwrap_or(State::Initial));
                *servers = targets.map(|pod| state(address(pod))).collect();
            }
            Step::Check(instance) => {
                let Instance {
                    servers,
                    ever_healthy,
                    ..
                } = &mut self.instances[instance];
                for (at, state) in servers {
                    let answers =
                        |pod: &Arc<Pod>| address(pod) == *at && pod.containers_ready.is_some();
                    let is_healthy = pods.iter().any(answers);
                    *state = if is_healthy {
                        State::Healthy
                    } else {
                        State::Unhealthy
                    };
                    ever_healthy.extend(is_healthy.then_some(*at));
                }
            }
            Step::Silence(instance, on) => self.instances[instance].is_silent = on,
            Step::Misspell(tenant, on) => self.put_service(TENANTS[tenant], on),
            Step::Restart => {
                (self.requests, self.polls, self.api.watches) = Default::default();
                self.engine = Engine::new(Catalog::new("readygate"));
                for change in self.api.list() {
                    self.engine.apply(change);
                }
                self.engine.set_leading(true);
            }
            Step::Deliver(kind) => drop(self.deliver(kind)),
            Step::Answer(lands, is_heard) => self.answer(lands, is_heard),
            Step::Poll => self.poll(),
            Step::Pass(millis) => self.now += Duration::from_millis(millis),
            Step::Settle => self.settle(),
        }
        self.think();
        self.check();
    }

    fn check(&self) {
        for pod in self.pods() {
            let (at, is_doubted) = (address(&pod), self.doubted.contains(&*pod.key.namespace));
            if let Some(gate) = pod.gates[0].condition.as_ref().filter(|gate| gate.open) {
                let was_healthy = self
                    .instances
                    .iter()
                    .all(|it| it.ever_healthy.contains(&at));
                let is_excused = is_doubted && &*gate.reason == "Released";
                assert!(
                    was_healthy || is_excused,
                    "{}'s gate opened without the balancer's word",
                    pod.key
                );
            }
            if let Some(drain) = pod.drain.as_ref().filter(|drain| drain.is_released()) {
                let is_sent_to =
                    (self.instances.iter()).any(|it| it.servers.get(&at) == Some(&State::Healthy));
                let has_slept = is_doubted && self.now >= drain.began + Duration::from_secs(15);
                assert!(
                    !is_sent_to || has_slept,
                    "{} was released under traffic",
                    pod.key
                );
            }
        }
    }

    /// With every fault mended, each gate opens and each terminating pod is released.
    fn rest(&mut self) {
        use Step::*;
        let mended = [0, 1].map(|it| {
            [
                Silence(it, false),
                Misspell(it, false),
                Register(it),
                Check(it),
            ]
        });
        let waits = [
            Settle,
            Pass(10_000),
            Settle,
            Pass(120_000),
            Settle,
            Pass(15_000),
            Settle,
        ];
        for step in mended.concat().into_iter().chain(waits) {
            self.take(step);
        }
        for pod in self.pods() {
            match &pod.drain {
                Some(drain) => assert!(drain.is_released(), "{pod:?}"),
                None => assert_eq!(pod.ready, pod.containers_ready.is_some(), "{pod:?}"),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: config().cases / 3, ..config() })]

    #[test]
    fn no_gate_opens_and_no_pod_is_released_without_the_balancers_word(
        history in prop::collection::vec(any_step(), 0..60),
    ) {
        let mut simulation = Simulation::new();
        for step in history {
            simulation.take(step);
        }
        simulation.rest();
    }
}
