//! The gauges for each Service.

use super::world::{Flavour, World};
use crate::app::fixtures::address;

/// Each pool with its healthy and unhealthy targets.
fn pools(world: &World) -> Vec<(String, usize, usize)> {
    let pools = world.engine.targets_by_service().into_iter();
    pools
        .map(|one| {
            let name = format!("{} {}", one.service, one.pool.pool);
            (name, one.counts.healthy, one.counts.unhealthy)
        })
        .collect()
}

#[test]
fn waiting_pods_and_targets_are_counted_for_their_service_and_only_by_the_leader() {
    let mut world = World::new(Flavour::Haproxy, 2);
    let [(_, healthy, unhealthy)] = pools(&world)[..] else {
        panic!("{:?}", pools(&world))
    };
    assert!(healthy >= 2 && world.engine.waiting_by_service(world.now).is_empty());

    world.start_pod(3, 3, "web");
    world.sick.extend([address(2), address(3)]);
    world.run(5);
    let waiting = world.engine.waiting_by_service(world.now);
    let [web] = &waiting[..] else {
        panic!("{waiting:?}")
    };
    assert_eq!(
        (web.service.as_deref(), web.pods, web.oldest.as_secs()),
        (Some("web"), 1, 5)
    );
    let web = ("shop/web web".to_owned(), healthy - 1, unhealthy + 2);
    assert_eq!(pools(&world), std::slice::from_ref(&web));

    // The pool that a mistaken Service is still registered in keeps its series.
    world.annotate(&[("balancer", "edge"), ("pool", "wbe")]);
    world.run(5);
    assert_eq!(pools(&world), [("shop/web wbe".into(), 0, 0), web]);

    world.engine.set_leading(false);
    assert!(pools(&world).is_empty() && world.engine.waiting_by_service(world.now).is_empty());
}
