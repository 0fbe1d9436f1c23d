//! Random histories. `READYGATE_HISTORIES=100000 cargo test --lib simulation` runs more of them.
//!
//! A history is bursts of edits, faults and partial deliveries, with a rest after each. What must hold
//! is worked out from the edits alone, and not from the engine's own rules.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::Config;
use serde_json::json;

use super::healing::{damage, damages};
use super::world::{DRAIN, Flavour, HOME, Kind, Place, STRANGER, World, last_byte, place_of};
use crate::app::fixtures::{read, seeded};
use crate::app::model::pod::Pod;
use crate::app::model::pool::contents::Integrity;
use crate::app::model::pool::record::PoolId;

type Keys = &'static [(&'static str, &'static str)];

/// Settings that work, and the pool that each names.
const RIGHT: [(Keys, Place); 4] = [
    (&[("balancer", "edge"), ("pool", "web")], HOME),
    (&[("balancer", "twin"), ("pool", "web")], HOME),
    (
        &[("balancer", "edge"), ("pool", "http=alt")],
        ("edge", "alt"),
    ),
    (&[("balancer", "other"), ("pool", "web")], ("other", "web")),
];
const WRONG: [Keys; 6] = [
    &[("balancer", "egde"), ("pool", "web")],
    &[("balancer", ""), ("pool", "web")],
    &[("balancr", "edge")],
    &[("balancer", "edge"), ("pool", "wbe")],
    &[("balancer", "edge"), ("pool", "theirs")],
    &[("balancer", "other"), ("pool", "=")],
];
const KINDS: [Kind; 7] = [
    Kind::Namespace,
    Kind::Service,
    Kind::Balancer,
    Kind::Node,
    Kind::Pod,
    Kind::Slice,
    Kind::Record,
];

#[derive(Clone, Debug)]
enum Step {
    /// A pod's number, its address and its `app`.
    Start(u8, u8, &'static str),
    Evict(u8),
    Kill(u8),
    SetReady(u8, bool),
    SetNode(u8, bool),
    Right(usize),
    Wrong(usize),
    OptOut,
    Select(&'static str),
    MistypeEarly(bool),
    SetBalancer(&'static str, bool),
    Damage(usize),
    Reload,
    BalancersAnswer(bool),
    ChangeLeader,
    Restart,
    /// To a replica that has heard nothing since the last rest.
    FailOver,
    Deliver(Kind),
    /// Whether the oldest request lands, and whether its answer is heard.
    Answer(bool, bool),
    Poll,
    Pass(u64),
    Settle,
}

fn any_step() -> impl Strategy<Value = Step> {
    let (pod, app) = (|| 1..5u8, || select(&["web", "web", "green"][..]));
    prop_oneof![
        6 => (pod(), 1..5u8, app()).prop_map(|(pod, ip, app)| Step::Start(pod, ip, app)),
        4 => pod().prop_map(Step::Evict),
        1 => pod().prop_map(Step::Kill),
        3 => (pod(), any::<bool>()).prop_map(|(pod, ready)| Step::SetReady(pod, ready)),
        1 => (0..2u8, any::<bool>()).prop_map(|(node, ready)| Step::SetNode(node, ready)),
        3 => (0..RIGHT.len()).prop_map(Step::Right),
        4 => (0..WRONG.len()).prop_map(Step::Wrong),
        1 => prop_oneof![Just(Step::OptOut), app().prop_map(Step::Select), Just(Step::Reload)],
        1 => any::<bool>().prop_map(Step::MistypeEarly),
        2 => (select(&["edge", "twin", "other"][..]), any::<bool>()).prop_map(|(name, exists)| Step::SetBalancer(name, exists)),
        2 => (0..damages().len()).prop_map(Step::Damage),
        1 => any::<bool>().prop_map(Step::BalancersAnswer),
        3 => prop_oneof![Just(Step::ChangeLeader), Just(Step::Restart), Just(Step::FailOver)],
        12 => select(&KINDS[..]).prop_map(Step::Deliver),
        8 => select(&[(true, true), (true, true), (true, false), (false, false)][..]).prop_map(|(lands, heard)| Step::Answer(lands, heard)),
        6 => Just(Step::Poll),
        3 => select(&[100, 1000, 4000][..]).prop_map(Step::Pass),
        3 => Just(Step::Settle),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Intent {
    /// An entry of `RIGHT`.
    Right(usize),
    Wrong,
    Out,
}

struct Simulation {
    world: World,
    oracle: Oracle,
}

struct Oracle {
    intent: Intent,
    app: &'static str,
    /// The entry of `RIGHT` that worked at the last rest, if nothing but mistakes has followed.
    home: Option<usize>,
    /// The pools that the Service has rightly named since the last rest at which it had only one.
    places: BTreeSet<Place>,
    /// The pods, with their addresses, that served at the last rest and have been left alone since.
    steady: BTreeMap<u8, u8>,
    /// The same for those that have only been evicted since.
    draining: BTreeMap<u8, u8>,
    /// No other pod can have taken over from those.
    is_alone: bool,
    /// The addresses that were in no stored record when a leader was lost. No later one may remove them.
    orphans: BTreeSet<(Place, u8)>,
}

impl Oracle {
    /// Promises 2, 3 and 6. That no open gate closes is checked by the model API server.
    fn check(&self, world: &World) {
        for (place, servers) in &world.pools {
            assert!(
                servers.get(&STRANGER).is_some_and(
                    |state| *state != crate::app::model::pool::listing::State::Draining
                ),
                "a stranger was removed"
            );
            for address in servers.keys().filter(|address| **address != STRANGER) {
                // A pod that has served goes back in even while its record cannot be written.
                let is_excused = world.joined_as_up.contains(&(*place, *address));
                assert!(
                    world.ever_recorded.contains(&(*place, *address)) || is_excused,
                    "{address} is in {place:?} unrecorded"
                );
            }
        }
        let listed = |ip: &u8| {
            self.places
                .iter()
                .any(|place| world.listed(*place).contains(ip))
        };
        match self.home {
            Some(home) => assert!(
                self.steady
                    .values()
                    .all(|ip| world.listed(RIGHT[home].1).contains(ip)),
                "a serving pod was taken out"
            ),
            None => assert!(
                self.steady.values().all(listed),
                "a serving pod is in no pool"
            ),
        }
        let in_drain = |(pod, _): &(&u8, &u8)| {
            let end = world
                .pod(**pod)
                .map(|pod| pod["metadata"]["deletionTimestamp"].clone());
            end.is_some_and(|end| {
                world.now + Duration::from_secs(1) < serde_json::from_value(end).unwrap()
            })
        };
        if self.is_alone
            && self.steady.is_empty()
            && self.draining.iter().all(|pod| in_drain(&pod))
            && !self.draining.is_empty()
        {
            assert!(
                self.draining.values().any(listed),
                "the last target left during its drain"
            );
        }
    }

    fn disturb(&mut self, pod: u8) {
        self.steady.remove(&pod);
        self.is_alone = false;
    }

    fn disturb_all(&mut self) {
        self.steady.clear();
        self.draining.clear();
    }
}

impl Simulation {
    fn take(&mut self, step: Step) {
        let Self { world, oracle } = self;
        match step {
            Step::Start(pod, ip, app) if world.pod(pod).is_none() => {
                oracle.disturb(pod);
                world.start_pod(pod, ip, app);
            }
            Step::Start(..) => {}
            Step::Evict(pod) => {
                let has_drain = world
                    .pod(pod)
                    .is_some_and(|pod| pod["spec"]["containers"][0]["lifecycle"].is_object());
                if let Some(ip) = oracle.steady.remove(&pod) {
                    oracle.is_alone &= has_drain;
                    oracle.draining.insert(pod, ip);
                }
                world.evict(pod);
            }
            Step::Kill(pod) => {
                oracle.disturb(pod);
                world.api.delete(Kind::Pod, &format!("web-{pod}"));
            }
            Step::SetReady(pod, ready) => {
                oracle.disturb(pod);
                world.set_ready(pod, ready);
            }
            Step::SetNode(node, ready) => {
                oracle.disturb_all();
                world.set_node(node, ready);
            }
            Step::Right(choice) => {
                oracle.home = oracle.home.filter(|home| *home == choice);
                oracle.is_alone &= oracle.home.is_some();
                oracle.places.insert(RIGHT[choice].1);
                oracle.intent = Intent::Right(choice);
                world.annotate(RIGHT[choice].0);
            }
            Step::Wrong(choice) => {
                oracle.intent = Intent::Wrong;
                world.annotate(WRONG[choice]);
            }
            Step::OptOut => {
                oracle.disturb_all();
                (oracle.intent, oracle.home) = (Intent::Out, None);
                world.annotate(&[("balancer", "none")]);
            }
            Step::Select(app) => {
                oracle.disturb_all();
                oracle.app = app;
                world.patch(
                    Kind::Service,
                    "web",
                    json!({"spec": {"selector": {"app": app}}}),
                );
            }
            Step::MistypeEarly(wrong) => {
                world.set_early(&[("targets-of", if wrong { "wbe" } else { "web" })])
            }
            Step::SetBalancer(name, true) => world.put_balancer(name, json!({})),
            Step::SetBalancer(name, false) => world.api.delete(Kind::Balancer, name),
            Step::Damage(way) => {
                let names = world
                    .api
                    .all(Kind::Record)
                    .map(|record| record["metadata"]["name"].as_str().unwrap().to_owned());
                for name in names.collect::<Vec<_>>() {
                    damage(world, &name, damages()[way].clone());
                }
                if !world.has_read_records() {
                    self.note_what_is_lost();
                }
            }
            Step::Reload => {
                oracle.disturb_all();
                world.reload_balancers();
            }
            Step::BalancersAnswer(answer) => world.balancers_answer = answer,
            Step::ChangeLeader | Step::Restart | Step::FailOver => {
                self.note_what_is_lost();
                match step {
                    Step::Restart => self.world.restart(),
                    Step::FailOver => self.world.fail_over(),
                    _ => self.world.change_leader(),
                }
            }
            Step::Deliver(kind) => drop(world.deliver(kind)),
            Step::Answer(lands, is_heard) => drop(world.answer(lands, is_heard)),
            Step::Poll => drop(world.poll()),
            Step::Pass(millis) => world.pass(Duration::from_millis(millis)),
            Step::Settle => world.settle_with(&mut |world| oracle.check(world)),
        }
        self.world.think();
        self.oracle.check(&self.world);
    }

    /// What a record lacks when a new leader first reads it is lost.
    fn note_what_is_lost(&mut self) {
        let Self { world, oracle } = self;
        let records = world.api.records();
        let of = |place| {
            records
                .iter()
                .filter(move |found| found.id.as_ref().and_then(place_of) == Some(place))
        };
        for (&place, servers) in &world.pools {
            let is_stored = |address: &&_| {
                of(place).any(|found| {
                    found
                        .contents
                        .record
                        .entries()
                        .any(|entry| entry.1 == **address)
                })
            };
            let lost = servers
                .keys()
                .filter(|address| **address != STRANGER && !is_stored(address));
            let before = oracle.orphans.len();
            oracle
                .orphans
                .extend(lost.map(|address| (place, last_byte(address.ip()))));
            let is_unregistered = of(place).all(|found| found.contents.registrations.is_empty());
            if oracle.home.is_some_and(|home| RIGHT[home].1 == place) && is_unregistered {
                oracle.home = None;
            }
            oracle.is_alone &= before == oracle.orphans.len() && oracle.home.is_some();
        }
    }

    /// Runs with no fault until every drain and overlap is over. Then every pool must equal its targets.
    fn rest(&mut self) {
        let Self { world, oracle } = self;
        world.balancers_answer = true;
        for seconds in [0, 1, 4, 4, DRAIN, 120, 30, 30, 30, 4, 1] {
            world.pass(Duration::from_secs(seconds));
            world.settle_with(&mut |world| oracle.check(world));
        }

        let pods = world.api.all(Kind::Pod).map(read::<Pod>);
        let mut pods: Vec<_> = pods
            .filter(|pod| {
                pod.labels.get("app") == Some(oracle.app) && pod.containers_ready.is_some()
            })
            .collect();
        let node_is_ready = |pod: &Pod| {
            world
                .api
                .get(Kind::Node, pod.node.as_ref().unwrap())
                .unwrap()
                .to_string()
                .contains("True")
        };
        if pods.iter().any(|pod| node_is_ready(pod)) {
            pods.retain(|pod| node_is_ready(pod));
        }
        let targets = Vec::from_iter(
            pods.iter()
                .map(|pod| last_byte(pod.ips[0]))
                .collect::<BTreeSet<_>>(),
        );
        let has_source = world
            .api
            .catalog
            .service(&crate::app::fixtures::key("early"))
            .unwrap()
            .annotations
            .targets_of
            .as_deref()
            == Some("web");
        assert!(
            world.early() == targets || (!has_source && world.early().is_empty()),
            "early endpoints {:?}, targets {targets:?}",
            world.early()
        );

        let can_call = |choice: usize| {
            world
                .api
                .get(Kind::Balancer, RIGHT[choice].0[0].1)
                .is_some()
        };
        let works = match oracle.intent {
            Intent::Right(choice) if can_call(choice) => Some(choice),
            _ => None,
        };
        let known = |place: Place| {
            let mut listed = world.listed(place);
            listed.retain(|ip| {
                targets.contains(ip)
                    || !(oracle.orphans.contains(&(place, *ip))
                        || awaits_its_balancer(world, place, *ip))
            });
            listed
        };
        let filled = works.or(oracle.home.filter(|home| can_call(*home)));
        if let Some(choice) = filled {
            assert_eq!(known(RIGHT[choice].1), targets, "{:?}", RIGHT[choice].1);
        }
        let has_ended = oracle.intent == Intent::Out || (works.is_some() && !targets.is_empty());
        if has_ended && world.api.all(Kind::Balancer).count() == 3 {
            for &place in world
                .pools
                .keys()
                .filter(|place| works.map(|choice| RIGHT[choice].1) != Some(**place))
            {
                let left = world.listed(place);
                assert!(
                    left.iter().all(|ip| oracle.orphans.contains(&(place, *ip))),
                    "{place:?} still has {left:?}"
                );
            }
        }
        if let Some(choice) = works {
            let is_its = |id: &PoolId| {
                *id.balancer == *RIGHT[choice].0[0].1 && place_of(id) == Some(RIGHT[choice].1)
            };
            let record = world
                .api
                .records()
                .into_iter()
                .find(|found| found.id.as_ref().is_some_and(is_its));
            let record = record.expect("the pool has no record");
            let recorded = record
                .contents
                .record
                .staying()
                .into_iter()
                .map(|address| last_byte(address.ip()));
            assert_eq!(
                (record.integrity, Vec::from_iter(recorded)),
                (Integrity::Whole, targets.clone())
            );
            assert!(pods.iter().all(|pod| pod.ready), "a gate stays closed");
            oracle.home = works;
        }

        oracle.disturb_all();
        if let Some(choice) = filled {
            oracle.places = [RIGHT[choice].1].into();
            let number = |pod: &Pod| pod.key.name["web-".len()..].parse().unwrap();
            oracle.steady = pods
                .iter()
                .filter(|pod| node_is_ready(pod))
                .map(|pod| (number(pod), last_byte(pod.ips[0])))
                .collect();
            oracle.is_alone = pods.iter().all(|pod| pod.ready && node_is_ready(pod))
                && world.api.all(Kind::Pod).count() == pods.len();
        }
    }
}

/// Whether an address is in the record of a Balancer that is gone, which keeps its targets.
fn awaits_its_balancer(world: &World, place: Place, ip: u8) -> bool {
    world.api.records().iter().any(|found| {
        found.id.as_ref().is_some_and(|id| {
            place_of(id) == Some(place) && world.api.get(Kind::Balancer, &id.balancer).is_none()
        }) && found
            .contents
            .record
            .entries()
            .any(|entry| last_byte(entry.1.ip()) == ip)
    })
}

fn run(flavour: Flavour, history: Vec<Vec<Step>>) {
    let oracle = Oracle {
        intent: Intent::Right(0),
        app: "web",
        home: Some(0),
        places: [HOME].into(),
        steady: [(1, 1), (2, 2)].into(),
        draining: BTreeMap::new(),
        is_alone: true,
        orphans: BTreeSet::new(),
    };
    let mut simulation = Simulation {
        world: World::new(flavour, 2),
        oracle,
    };
    for burst in history {
        simulation.world.refresh_standby();
        for step in burst {
            simulation.take(step);
        }
        simulation.rest();
    }
}

pub fn config() -> Config {
    let cases = std::env::var("READYGATE_HISTORIES").map_or(200, |count| count.parse().unwrap());
    Config {
        cases,
        max_shrink_iters: 2000,
        ..seeded()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_history_breaks_a_promise(
        flavour in select(&[Flavour::Haproxy, Flavour::Aws][..]),
        history in prop::collection::vec(prop::collection::vec(any_step(), 0..40), 1..4),
    ) {
        run(flavour, history);
    }
}
