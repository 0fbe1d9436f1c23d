//! No mistake empties a pool.

use serde_json::json;

use super::world::{DRAIN, Flavour, HOME, Kind, World};
use crate::app::fixtures::{address, key, namespace, read, service};
use crate::app::model::pool::registration::opt_out_warning;
use crate::app::model::service::{Namespace, Service};

const RIGHT: &[(&str, &str)] = &[("balancer", "edge"), ("pool", "web")];
const FLAVOURS: [Flavour; 2] = [Flavour::Haproxy, Flavour::Aws];

fn stays_lit(world: &World) {
    assert!(!world.serving(HOME).is_empty(), "the pool went dark");
}

/// Pod 3 comes and pod 1 goes while the mistake stands, and the rollout ends once it is mended.
fn survives(mut world: World, restarts: bool, says: &str, mend: impl Fn(&mut World)) {
    world.run_with(2, stays_lit);
    if restarts {
        world.restart();
    }
    world.start_pod(3, 3, "web");
    world.evict(1);
    world.run_with(70, stays_lit);
    assert_eq!(
        (world.gate(3).as_str(), world.serving(HOME)),
        ("Misconfigured", vec![2, 3]),
        "{says}"
    );
    assert_eq!(
        world.pod(3).unwrap()["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"],
        DRAIN
    );
    let warnings = world.warnings("web");
    assert!(
        warnings.iter().any(|note| note.contains(says)),
        "{warnings:?}"
    );
    assert_eq!(
        world.api.records().len(),
        1,
        "a pool that never existed has no record"
    );
    mend(&mut world);
    world.run_with(2, stays_lit);
    assert_eq!(world.gate(3), "Healthy");
}

#[test]
fn a_services_mistake_holds_the_rollout_while_the_pool_follows_the_pods() {
    let mistakes: [(&[_], _); 7] = [
        (&[("balancer", "egde"), ("pool", "web")], "no such Balancer"),
        (
            &[("balancer", ""), ("pool", "web")],
            "expected a Balancer's name",
        ),
        (&[("balancr", "edge"), ("pool", "web")], "unknown key"),
        (
            &[("balancer", "edge"), ("pool", "wbe")],
            "pool wbe of Balancer edge does not exist",
        ),
        (&[("balancer", "edge"), ("pool", "")], "expected POOL"),
        (&[("balancer", "edge"), ("pool", "theirs")], "not allowed"),
        (&[("balancer", "edge"), ("pool", "81=web")], "no such port"),
    ];
    for (annotations, says) in mistakes {
        for (flavour, restarts) in [
            (Flavour::Haproxy, false),
            (Flavour::Haproxy, true),
            (Flavour::Aws, true),
        ] {
            let mut world = World::new(flavour, 2);
            world.annotate(annotations);
            survives(world, restarts, says, |world| world.annotate(RIGHT));
        }
    }
}

#[test]
fn so_does_a_misspelt_prefix_or_a_second_port() {
    let misspelt = json!({"metadata": {"annotations": {"readygate.io/balancer": null, "readygate.oi/balancer": "edge"}}});
    let ports = json!({"spec": {"ports": [{"name": "admin", "port": 81}, {"name": "http", "port": 88, "targetPort": "http"}]}});
    for (patch, says) in [
        (misspelt, "expected readygate.io/balancer"),
        (ports, "ambiguous"),
    ] {
        let mut world = World::new(Flavour::Haproxy, 2);
        world.patch(Kind::Service, "web", patch);
        survives(world, true, says, |world| {
            world.annotate(&[("balancer", "edge"), ("pool", "http=web")])
        });
    }
}

#[test]
fn so_does_a_namespaces() {
    for (mistake, says) in [
        (("balancer", "egde"), "no such Balancer"),
        (("balancer", ""), "is gone"),
        (("balancr", "edge"), "is gone"),
    ] {
        for flavour in FLAVOURS {
            let mut world = World::new(flavour, 2);
            world.set_defaults(&[("balancer", "edge")]);
            world.annotate(&[("pool", "web")]);
            world.run_with(1, stays_lit);
            world.set_defaults(&[mistake]);
            survives(world, true, says, |world| {
                world.set_defaults(&[("balancer", "edge")])
            });
        }
    }
}

#[test]
fn a_registered_service_is_not_released_for_lack_of_its_namespaces_default_pool() {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.put_balancer(
        "edge",
        json!({"allow": [{"namespaces": ["shop"], "pools": ["*"]}]}),
    );
    world.set_defaults(&[("balancer", "edge")]);
    world.annotate(&[]);
    survives(
        world,
        false,
        "pool shop_web of Balancer edge does not exist",
        |world| world.annotate(RIGHT),
    );
}

#[test]
fn a_misspelt_pool_key_is_no_move_to_the_default_pool() {
    for key in ["readygate.io/pol", "readygate.oi/pool"] {
        let mut world = World::new(Flavour::Haproxy, 2);
        let allow = json!({"allow": [{"namespaces": ["shop"], "pools": ["*"]}]});
        world.put_balancer("edge", allow);
        let annotations = json!({"readygate.io/pool": null, key: "web"});
        let patch = json!({"metadata": {"annotations": annotations}});
        world.patch(Kind::Service, "web", patch);
        survives(world, true, "readygate.io/pool is gone", |world| {
            world.annotate(RIGHT)
        });
    }
}

#[test]
fn a_service_that_never_worked_is_still_released() {
    let mut world = World::new(Flavour::Haproxy, 0);
    world.annotate(&[("balancer", "none")]);
    world.run(1);
    world.annotate(&[("balancer", "egde")]);
    world.start_pod(1, 1, "web");
    world.run(31);
    assert_eq!(world.gate(1), "Released");
}

#[test]
fn timeout_ends_the_wait_and_a_deleted_balancers_message_names_the_ways_out() {
    let mut world = World::new(Flavour::Haproxy, 1);
    world.api.delete(Kind::Balancer, "edge");
    world.restart();
    world.start_pod(2, 2, "web");
    world.run_with(60, stays_lit);
    let pod = world.pod(2).unwrap().to_string();
    for words in [
        "Misconfigured",
        "Create Balancer edge again",
        "balancer=none",
        "readygate release",
    ] {
        assert!(pod.contains(words), "{words}: {pod}");
    }
    world.annotate(&[("balancer", "edge"), ("timeout", "1m")]);
    world.run(1);
    assert_eq!(world.gate(2), "TimedOut");
}

#[test]
fn a_pool_that_is_no_longer_allowed_keeps_its_living_pods_and_gains_none() {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.put_balancer("edge", json!({"allow": []}));
    world.start_pod(3, 3, "web");
    world.patch(
        Kind::Service,
        "web",
        json!({"spec": {"selector": {"app": "green"}}}),
    );
    world.run(2);
    world.evict(1);
    world.run(0);
    assert_eq!(world.listed(HOME), [2]);
}

#[test]
fn opting_out_is_warned_of_and_empties_the_pool_at_once() {
    for annotations in [
        &[("balancer", "none"), ("balancr", "edge")][..],
        &[("balancer", "probe")],
        &[],
    ] {
        let mut world = World::new(Flavour::Haproxy, 2);
        let warning = |annotations| {
            let defaults = read::<Namespace>(&namespace(&[]));
            opt_out_warning(
                &world.api.catalog,
                &read::<Service>(&service("web", annotations)),
                Some(&defaults),
            )
        };
        assert!(
            warning(annotations)
                .unwrap()
                .contains("pool web of Balancer edge will be emptied")
        );
        assert_eq!(
            (warning(RIGHT), warning(&[("balancr", "edge")])),
            (None, None)
        );
        world.annotate(annotations);
        world.run(0);
        assert!(world.listed(HOME).is_empty());
        world.run(3);
        assert!(
            world.api.records().is_empty() && world.api.catalog.registration(&key("web")).is_none()
        );
    }
}

#[test]
fn the_old_pool_follows_the_pods_until_the_new_one_has_a_healthy_target() {
    for (flavour, balancer, pool) in [
        (Flavour::Haproxy, "edge", "alt"),
        (Flavour::Aws, "other", "web"),
    ] {
        let mut world = World::new(flavour, 2);
        world.annotate(&[("balancer", balancer), ("pool", pool)]);
        world.run(0);
        world.restart();
        world.start_pod(3, 3, "web");
        world.evict(1);
        world.run(0);
        assert_eq!(
            (world.listed(HOME), world.listed((balancer, pool))),
            (vec![2, 3], vec![1, 2, 3]),
            "the new pool has no healthy target to let go of the terminating pod for"
        );
        assert!(
            world.serving((balancer, pool)).is_empty(),
            "no pod goes into a new pool as up"
        );
        world.run(1);
        assert_eq!(
            (world.listed(HOME), world.serving((balancer, pool))),
            (vec![], vec![2, 3])
        );
    }
}

#[test]
fn a_move_to_a_pool_that_others_fill_ends_when_they_have() {
    let mut world = World::new(Flavour::Haproxy, 1);
    world.put_balancer("other", json!({"mode": "Observe"}));
    world.annotate(&[("balancer", "other"), ("pool", "web")]);
    world.run_with(200, stays_lit);
    let pool = world.pools.get_mut(&("other", "web")).unwrap();
    pool.insert(address(1), crate::app::model::pool::listing::State::Initial);
    world.run(4);
    assert!(world.listed(HOME).is_empty() && world.api.records().is_empty());
    assert_eq!(world.polls.len(), 3, "only the pings are left");
}

#[test]
fn early_endpoints_follow_their_source_through_a_mistake_and_end_with_their_annotation() {
    for mistake in [
        ("targets-of", "wbe"),
        ("targets-of", ""),
        ("target-of", "web"),
    ] {
        let mut world = World::new(Flavour::Haproxy, 1);
        world.set_early(&[mistake]);
        world.run(1);
        world.start_pod(2, 2, "web");
        world.api.delete(Kind::Pod, "web-1");
        world.restart();
        world.run(1);
        assert_eq!(world.early(), [2]);
        world.set_early(&[]);
        world.run(1);
        assert_eq!(world.api.all(Kind::Slice).count(), 0);
    }
}

#[test]
fn slices_that_do_not_name_their_source_are_taken_over() {
    for annotation in ["web", "wbe"] {
        let mut world = World::new(Flavour::Haproxy, 1);
        let name = world.api.all(Kind::Slice).next().unwrap()["metadata"]["name"]
            .as_str()
            .unwrap()
            .to_owned();
        world.patch(
            Kind::Slice,
            &name,
            json!({"metadata": {"annotations": null}}),
        );
        world.set_early(&[("targets-of", annotation)]);
        world.restart();
        world.run(1);
        let slice = world.api.get(Kind::Slice, &name).unwrap();
        assert_eq!(
            slice["metadata"]["annotations"],
            json!({"readygate.io/targets-of": "web"})
        );
    }
}

#[test]
fn a_pool_in_trouble_is_counted() {
    let mut world = World::new(Flavour::Haproxy, 1);
    let troubles = |world: &World| {
        world
            .engine
            .pools_in_trouble()
            .into_iter()
            .map(|pool| format!("{} {}", pool.1, pool.2))
            .collect::<Vec<_>>()
    };
    assert!(troubles(&world).is_empty());
    world.annotate(&[("balancer", "edge"), ("pool", "wbe")]);
    world.sick.insert(address(1));
    world.run(2);
    assert_eq!(troubles(&world), ["wbe unknown", "web no_healthy_target"]);
    world.annotate(RIGHT);
    world.api.delete(Kind::Pod, "web-1");
    world.run(2);
    assert!(
        troubles(&world).is_empty(),
        "a Service with no pods is in no trouble"
    );
}
