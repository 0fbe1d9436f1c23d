//! What many pools of one namespace cost, and what they leave to another.

use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::json;

use super::*;
use crate::app::balancer::Call;
use crate::app::balancer::probe::Probe;

async fn read_for(
    namespace: &str,
    instance: &dyn Instance,
    name: &str,
) -> Result<Listing, Failure> {
    let pool = pool(name);
    let call = Call {
        namespace: namespace.into(),
        ..Call::read(&pool)
    };
    instance.poll(&call).await.result
}

/// Drives `calls`, none of which may end, until the server has had so many requests.
async fn until_requests<F: Future>(
    calls: &mut FuturesUnordered<F>,
    server: &Scripted,
    count: usize,
) {
    let arrived = async {
        while server.requests().len() < count {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = calls.next() => panic!("a call ended after {} requests", server.requests().len()),
        () = arrived => {}
    }
}

#[tokio::test]
async fn the_pools_of_one_envoy_share_a_fetch() {
    let cluster = |n| {
        let address = json!({"socket_address": {"address": "10.0.0.7", "port_value": n}});
        json!({"name": format!("c{n}"), "host_statuses": [{"address": address, "health_status": {}}]})
    };
    let clusters: Vec<_> = (0..1000).map(cluster).collect();
    let body = json!({"cluster_statuses": clusters}).to_string();
    let server = Scripted::start(http_reply("200 OK", &body)).await;
    let envoy = instance(json!({"envoy": {"urls": [format!("http://{}", server.address)]}})).await;
    let read = async |n: usize| {
        let listing = envoy.read(&pool(&format!("c{n}"))).await.unwrap();
        assert_eq!(
            state(&listing, &format!("10.0.0.7:{n}")),
            Some(State::Healthy)
        );
    };

    join_all((0..2).map(read)).await;
    assert!(
        server
            .last_request()
            .contains("&filter=%5Ec0%24%7C%5Ec1%24 ")
    );
    assert_eq!(server.requests().len(), 1);

    // The runtime may start the fetch before so many have joined it.
    join_all((0..1000).map(read)).await;
    assert!(server.requests().len() <= 3, "{}", server.requests().len());
}

#[tokio::test]
async fn where_envoy_filters_every_namespace_is_in_the_first_fetch() {
    let server = Scripted::start(http_reply("200 OK", "{}")).await;
    let envoy = instance(json!({"envoy": {"urls": [format!("http://{}", server.address)]}})).await;
    let names: Vec<_> = (0..50).map(|n| format!("{n:0>100}")).collect();
    let crowd = join_all(names.iter().map(|name| read_for("crowd", &*envoy, name)));
    let (crowd, _) = tokio::join!(biased; crowd, read_for("neighbour", &*envoy, "web"));
    assert!(
        crowd
            .iter()
            .all(|outcome| matches!(outcome, Err(Failure::UnknownPool(_))))
    );
    let requests = server.requests();
    assert_eq!(requests.len(), 3);
    assert!(requests[0].contains("%5Eweb%24"));
    let asked = |name: &String| requests.iter().filter(|one| one.contains(name)).count();
    assert!(names.iter().all(|name| asked(name) == 1));
}

#[tokio::test]
async fn a_pool_gets_no_answer_from_a_fetch_that_began_before_it_asked() {
    let server = Scripted::start("").await.stalling();
    let envoy = instance(json!({"envoy": {"urls": [format!("http://{}", server.address)]}})).await;
    let mut early = FuturesUnordered::from_iter([read_for("a", &*envoy, "web")]);
    until_requests(&mut early, &server, 1).await;
    drop(early);
    server.answer(http_reply("200 OK", "{}"));
    let late = read_for("a", &*envoy, "web").await;
    assert!(matches!(late, Err(Failure::UnknownPool(_))), "{late:?}");
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn pools_that_hang_leave_requests_to_another_namespace() {
    for (kind, path) in [("http", "{pool}"), ("traefik", "")] {
        let server = Scripted::start("").await.stalling();
        let client =
            instance(json!({kind: {"urls": [format!("http://{}/{path}", server.address)]}})).await;
        let mut crowd = (0..200)
            .map(|_| read_for("crowd", &*client, "slow"))
            .collect();
        until_requests(&mut crowd, &server, 12).await;
        server.answer(http_reply("500 Oops", ""));
        assert_unreachable(read_for("neighbour", &*client, "web").await, "HTTP 500");
        assert_eq!(server.requests().len(), 13, "{kind}");
    }
}

#[tokio::test]
async fn probes_that_hang_hold_few_sockets_and_leave_some_to_another_namespace() {
    let (slow, quick) = (
        Scripted::start("").await.stalling(),
        Scripted::start("").await,
    );
    let probe = Probe::new(slow.address, Some("/".into()));
    let mut crowd = (0..2000).map(|_| read_for("hanging", &probe, "")).collect();
    until_requests(&mut crowd, &slow, 32).await;
    let neighbour = Probe::new(quick.address, None);
    let listing = read_for("beside-hanging", &neighbour, "").await.unwrap();
    assert_eq!(listing.get(quick.address).unwrap().state, State::Initial);
    assert_eq!(slow.requests().len(), 32);
}

#[tokio::test]
async fn a_namespace_makes_a_bounded_number_of_failing_probes_a_second() {
    let bound = tokio::net::TcpSocket::new_v4().unwrap();
    bound.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let probe = Probe::new(bound.local_addr().unwrap(), None);
    let began = tokio::time::Instant::now();
    let crowd: FuturesUnordered<_> = (0..2000)
        .map(|_| read_for("refusing", &probe, ""))
        .collect();
    let attempts = crowd.take(100).count().await;
    let allowed = 32 * (1 + began.elapsed().as_millis() as usize / 200);
    assert!(
        attempts <= allowed,
        "{attempts} attempts, where {allowed} were allowed"
    );
}

#[tokio::test]
async fn the_pools_of_an_haproxy_that_hangs_share_one_failure() {
    let server = Scripted::start("").await.stalling();
    let haproxy = instance(json!({"haproxy": {"addresses": [server.address]}})).await;
    for outcome in join_all((0..500).map(|_| read_for("crowd", &*haproxy, "web"))).await {
        assert_unreachable(outcome, "no answer within 2s");
    }
    assert_eq!(server.requests().len(), 2);
}
