//! What many pools cost a real HAProxy, and what lasting connections must survive.

use std::fs;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use futures::stream::{FuturesUnordered, StreamExt};
use readygate::balancer::Joining::Serving;
use readygate::balancer::{Answer, Call, Order};
use readygate::model::listing::Failure;

use super::haproxy_client::{Client, NEVER, join, leave, pool, unused};
use crate::support::relay::Relay;
use crate::support::*;

/// The backends `web` and `b0`, `b1` and so on, at the default `stats maxconn`.
fn haproxy_with(backends: usize, global: &str) -> Haproxy {
    let more: String = (0..backends).map(|n| format!("backend b{n}\n")).collect();
    Haproxy::start_with(&["web"], &format!("{more}global\n  {global}"))
}

/// The pools that have been called, each of which gives its name when it is worth calling again.
type Watched = FuturesUnordered<BoxFuture<'static, String>>;

fn watch(
    client: &Client,
    names: impl Iterator<Item = String>,
    order: &Order,
    every: Option<Duration>,
) -> Watched {
    let call = async |name: String| {
        let pool = pool(&name);
        let mut call = Call::converge(&pool, order, &client.fence);
        call.awaited_every = every;
        (client.instance.poll(&call).await, name)
    };
    let watch = |(answer, name): (Answer, String)| {
        let changed = answer
            .changed
            .unwrap_or_else(|| panic!("{:?}", answer.result));
        changed.map(|()| name).boxed()
    };
    let answers = client.runtime.block_on(join_all(names.map(call)));
    answers.into_iter().map(watch).collect()
}

fn next_woken(client: &Client, watched: &mut Watched) -> String {
    let woken = async { tokio::time::timeout(seconds(30), watched.next()).await };
    client
        .runtime
        .block_on(woken)
        .expect("no pool was woken")
        .unwrap()
}

/// What is sent while HAProxy is asked so many times whether it has reloaded. No pool may wake.
fn quiet_for(heartbeats: usize, client: &Client, watched: &mut Watched, relay: &Relay) -> String {
    let mut sent = String::new();
    relay.take_sent();
    wait_until("heartbeats", || {
        let woken = client
            .runtime
            .block_on(async { tokio::task::unconstrained(watched.next()).now_or_never() });
        assert_eq!(woken, None);
        sent += &relay.take_sent();
        sent.matches("show info").count() >= heartbeats
    });
    sent
}

#[test]
fn thousands_of_unknown_pools_share_three_connections_and_delay_no_removal() {
    let (haproxy, target) = (haproxy_with(0, ""), unused());
    let relay = Relay::to(haproxy.api);
    let [ours, theirs] = [NEVER, "check"].map(|options| Client::new(relay.address, options));
    ours.converge(&join(&[target], Serving));

    let missing = async |n| {
        let pool = pool(&format!("missing{n}"));
        let mut call = Call::read(&pool);
        call.namespace = format!("crowd{}", n % 200).into();
        let result = theirs.instance.poll(&call).await.result;
        assert!(matches!(result, Err(Failure::UnknownPool(_))), "{result:?}");
    };
    let removal = async {
        let (pool, order) = (pool("web"), leave(&[target]));
        ours.instance
            .converge(&pool, &order, &ours.fence)
            .await
            .unwrap();
    };
    let both = futures::future::join(join_all((0..2000).map(missing)), removal);
    ours.runtime.block_on(tokio::task::unconstrained(both));

    let sent = relay.take_sent();
    assert_eq!(sent.matches("prompt\n").count(), 3);
    let (before, _) = sent.split_once("del server").unwrap();
    let ahead = before.matches("missing").count();
    assert!(ahead < 150, "{ahead} calls went ahead of the removal");
}

#[test]
fn five_hundred_pools_are_watched_with_one_command() {
    let (haproxy, target) = (haproxy_with(500, ""), unused());
    let relay = Relay::to(haproxy.api);
    let (client, order) = (Client::new(relay.address, NEVER), join(&[target], Serving));
    // Half of these backends do not exist.
    let names = || (0..1000).map(|n| format!("b{n}"));

    for (every, changed, most_reads) in [
        (None, "b7", 6),
        (Some(Duration::from_millis(100)), "b8", 40),
    ] {
        let mut watched = watch(&client, names(), &order, every);
        let sent = quiet_for(25, &client, &mut watched, &relay);
        let reads = sent.matches("show servers state\n").count();
        let others =
            sent.matches("show servers state ").count() + sent.matches("show stat").count();
        assert!((1..=most_reads).contains(&reads) && others <= 32, "{sent}");

        let server = &haproxy.members(changed)[0].name;
        haproxy.command(&format!("set server {changed}/{server} state drain"));
        assert_eq!(next_woken(&client, &mut watched), changed);
        quiet_for(2, &client, &mut watched, &relay);
    }
}

#[test]
fn a_reload_wakes_the_pools_that_it_changes() {
    let haproxy = haproxy_with(0, "master-worker");
    let relay = Relay::to(haproxy.api);
    let (client, order) = (
        Client::new(relay.address, NEVER),
        join(&[unused()], Serving),
    );
    let names = ["web", "late", "never"].map(String::from).into_iter();
    // With this interval, only the reload itself can wake `web`.
    let mut watched = watch(&client, names, &order, Some(seconds(3600)));
    quiet_for(2, &client, &mut watched, &relay);

    let config = fs::read_to_string(&haproxy.config).unwrap();
    fs::write(&haproxy.config, config + "backend late\n").unwrap();
    haproxy.reload();
    let mut woken = [(); 2].map(|()| next_woken(&client, &mut watched));
    woken.sort();
    assert_eq!(woken, ["late", "web"]);
    quiet_for(2, &client, &mut watched, &relay);
}

#[test]
fn a_call_after_a_reload_reaches_the_new_worker_and_lets_the_old_one_end() {
    let (haproxy, target) = (haproxy_with(0, "master-worker"), unused());
    let (client, order) = (Client::new(haproxy.api, NEVER), join(&[target], Serving));
    client.converge(&order);
    haproxy.reload();
    // The old worker has been told to stop once it has let go of its frontend.
    wait_until("the old worker to stop", || {
        haproxy.process.log().contains("Proxy to_web stopped")
    });
    client.converge(&order);
    assert_eq!(haproxy.members("web").len(), 1);
    wait_until("the old worker to end", || {
        haproxy.process.log().contains("Former worker")
    });
}

/// The ids of the sessions at the Runtime API, but for the one that asks, which is the newest.
fn sessions(haproxy: &Haproxy) -> Vec<String> {
    let table = haproxy.command("show sess");
    let rows = table.lines().filter(|row| row.contains("fe=GLOBAL"));
    let mut ids: Vec<_> = rows
        .map(|row| row.split_once(':').unwrap().0.into())
        .collect();
    ids.pop();
    ids
}

#[test]
fn haproxy_frees_the_connection_of_a_replica_that_falls_silent() {
    let haproxy = haproxy_with(0, "stats timeout 1h");
    let client = Client::new(haproxy.api, NEVER);
    client.read("web").unwrap();
    assert!(!sessions(&haproxy).is_empty());
    wait_until("the timeout", || sessions(&haproxy).is_empty());
    client.converge(&join(&[unused()], Serving));
}

#[test]
fn an_idle_connection_that_haproxy_closed_fails_no_call() {
    let haproxy = haproxy_with(0, "");
    let client = Client::new(haproxy.api, NEVER);
    client.read("web").unwrap();
    let idle = eventually("one session", || sessions(&haproxy), |ids| ids.len() == 1);
    let complaint = haproxy.command(&format!("shutdown session {}", idle[0]));
    assert_eq!(complaint.trim(), "");
    wait_until("its end", || sessions(&haproxy).is_empty());
    client.converge(&join(&[unused()], Serving));
}

#[test]
fn a_call_that_is_dropped_halfway_leaves_its_reply_to_no_other() {
    let haproxy = haproxy_with(1, "");
    let relay = Relay::to(haproxy.api);
    let (client, target) = (Client::new(relay.address, NEVER), unused());
    client.converge(&join(&[target], Serving));

    let other = pool("b0");
    // Or the reply could be there before the call first looks for it.
    haproxy.process.signal("STOP");
    client
        .runtime
        .block_on(async { assert!(client.instance.read(&other).now_or_never().is_none()) });
    wait_until("its command", || relay.take_sent().contains("state b0"));
    haproxy.process.signal("CONT");
    assert!(client.read("web").unwrap().get(target).is_some());
}
