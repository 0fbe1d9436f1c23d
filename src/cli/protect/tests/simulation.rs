//! Random histories of two runs, each of which may be killed, or held up between a read and its write.

use proptest::prelude::*;
use proptest::test_runner::Config;

use super::super::decide::Run;
use super::super::view::Place;
use super::world::{DRAIN, Fate, Pod, World, Write};
use crate::app::fixtures::seeded;

#[derive(Clone, Debug)]
enum Event {
    /// A run begins, reads or writes, whichever is next.
    Go(usize),
    Kill(usize),
    Pass(i64),
    Reconcile,
    StartPods,
    NextFate(Fate),
    Flap(usize),
    FlapInPool(usize),
    Evict(usize),
    Scale(usize),
    Rollout,
    ReadygateDown(bool),
}

fn event() -> impl Strategy<Value = Event> {
    use Fate::*;
    let fates = vec![
        Sound,
        Sound,
        Sound,
        NeverReady,
        NeverReady,
        Bare,
        BareAndLacking,
        TimedOut,
        Refused,
    ];
    prop_oneof![
        80 => (0..2_usize).prop_map(Event::Go),
        3 => (0..2_usize).prop_map(Event::Kill),
        20 => (1..12_i64).prop_map(Event::Pass),
        25 => Just(Event::Reconcile),
        12 => Just(Event::StartPods),
        6 => prop::sample::select(fates).prop_map(Event::NextFate),
        6 => (0..60_usize).prop_map(Event::Flap),
        2 => (0..60_usize).prop_map(Event::FlapInPool),
        2 => (0..60_usize).prop_map(Event::Evict),
        2 => (0..5_usize).prop_map(Event::Scale),
        1 => Just(Event::Rollout),
        1 => prop::bool::weighted(0.3).prop_map(Event::ReadygateDown),
    ]
}

/// A write on its way, and what has happened since its read, which no run can know.
struct Pending {
    write: Write,
    /// The pods that stopped serving, and the replicas that were added, by no run's doing.
    setbacks: usize,
    is_disturbed: bool,
}

struct History {
    world: World,
    runs: [Option<(Run, Option<Pending>)>; 2],
    /// Something other than `protect` has given the ReplicaSets cause to delete an old pod.
    is_excused: bool,
}

impl History {
    fn go(&mut self, number: usize) {
        let world = &mut self.world;
        let (run, pending) = self.runs[number].get_or_insert_with(|| (world.run(), None));
        let Some(Pending {
            write,
            setbacks,
            is_disturbed,
        }) = pending.take()
        else {
            match world.read(run) {
                Ok(write) => {
                    *pending = Some(Pending {
                        write,
                        setbacks: 0,
                        is_disturbed: false,
                    })
                }
                Err("wait") => {}
                Err(_) => self.runs[number] = None,
            }
            return;
        };
        let before = world.serving();
        let was_terminating = world.pods[&write.pod].is_terminating();
        if !world.write(&write) {
            return;
        }
        assert!(!was_terminating, "{write:?} touched a terminating pod");
        assert!(
            world.serving() >= before.min(world.replicas.saturating_sub(setbacks)),
            "{write:?} left {} of {} serving",
            world.serving(),
            world.replicas
        );
        let left = world.pods[&write.pod].left;
        let has_drained = left.is_some_and(|left| world.second - left >= DRAIN);
        assert!(
            write.what != "delete" || has_drained,
            "{write:?} came before the drain"
        );
        self.is_excused |= is_disturbed && write.what == "give back";
    }

    fn apply(&mut self, event: &Event) {
        let world = &mut self.world;
        let (serving, replicas) = (world.names(Pod::serves), world.replicas);
        let alive = world.names(|pod| !pod.is_terminating());
        let pick = |number: usize| alive.get(number % alive.len().max(1));
        let mut disturbs = false;
        match *event {
            Event::Go(number) => return self.go(number),
            Event::Kill(number) => self.runs[number] = None,
            Event::Pass(seconds) => world.second += seconds,
            Event::Reconcile => {
                for name in world.reconcile() {
                    let pod = &world.pods[&name];
                    let is_safe = pod.has_hook() || !pod.is_ready() || self.is_excused;
                    assert!(is_safe, "the ReplicaSet deleted {name}, which had no drain");
                }
                self.is_excused = world.view().deployment.unwrap().is_rolling;
            }
            Event::StartPods => world.start_pods(),
            Event::NextFate(fate) => {
                disturbs = world.next_fate == Fate::Refused;
                world.next_fate = fate;
            }
            Event::Flap(number) if let Some(name) = pick(number) => {
                world.set_ready(name, !world.pods[name].is_ready());
            }
            Event::FlapInPool(number) if let Some(name) = pick(number) => {
                world.pods.get_mut(name).unwrap().in_pool ^= true;
            }
            Event::Evict(number) if let Some(name) = pick(number) => {
                world.evict(name);
                disturbs = true;
            }
            Event::Scale(replicas) => {
                (world.replicas, disturbs, self.is_excused) = (replicas, true, true)
            }
            Event::Rollout => {
                (world.hash, disturbs, self.is_excused) = (world.hash + 1, true, true)
            }
            Event::ReadygateDown(is_down) => world.doubt = is_down.then(|| "it is down".into()),
            Event::Flap(_) | Event::FlapInPool(_) | Event::Evict(_) => {}
        }
        let lost = serving.iter().filter(|name| !world.pods[*name].serves());
        let setbacks = lost.count() + world.replicas.saturating_sub(replicas);
        for pending in self
            .runs
            .iter_mut()
            .flatten()
            .filter_map(|run| run.1.as_mut())
        {
            pending.setbacks += setbacks;
            pending.is_disturbed |= disturbs;
        }
    }

    /// Once all is mended as its messages advise, one more run finishes whatever the others left.
    fn finish(mut self) {
        let world = &mut self.world;
        (world.next_fate, world.doubt) = (Fate::Sound, None);
        world.second += 1;
        for name in world.names(|pod| !pod.is_terminating()) {
            world.pods.get_mut(&name).unwrap().in_pool = true;
            world.set_ready(&name, true);
        }
        world.reconcile();
        world.start_pods();
        world.reconcile();
        let mut steps = world.play(&mut world.run(), 1000);
        if steps.ends_with("stop") {
            for name in world.names(|pod| pod.place() == Some(Place::Owned) && !pod.has_hook()) {
                world.evict(&name);
            }
            steps = world.play(&mut world.run(), 1000);
        }
        assert!(steps.ends_with("done"), "{steps}");
        let left = world.names(|pod| !pod.is_terminating());
        assert_eq!(left, world.names(|pod| pod.serves() && pod.has_hook()));
        assert_eq!(left.len(), world.replicas);
    }
}

proptest! {
    #![proptest_config(Config { max_shrink_iters: 5000, ..seeded() })]

    #[test]
    fn no_history_costs_a_service_a_pod_or_a_pod_its_drain(
        replicas in 1..5_usize,
        surge in 1..4_usize,
        min_ready in prop::sample::select(vec![0, 0, 8, 30]),
        events in prop::collection::vec(event(), 0..400),
    ) {
        let mut world = World::new(replicas, surge);
        world.min_ready = min_ready;
        let mut history = History { world, runs: [None, None], is_excused: false };
        for event in &events {
            history.apply(event);
        }
        history.finish();
    }
}
