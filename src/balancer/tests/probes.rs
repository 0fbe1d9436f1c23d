//! The built-in probe.

use super::*;
use crate::app::balancer::probe::Probe;
use crate::app::model::pool::listing::Health;

async fn attempt(probe: &Probe) -> Health {
    let listing = probe.read(&pool("ignored")).await.unwrap();
    listing.iter().next().unwrap().1.clone()
}

#[tokio::test]
async fn it_wants_three_successes_in_a_row() {
    use State::{Healthy, Initial, Unhealthy};
    let pod = Scripted::start("").await;
    let probe = Probe::new(pod.address, Some("/up".into()));
    let rounds = [
        ("200 OK", Initial),
        ("204 No Content", Initial),
        ("400 Bad Request", Unhealthy),
        ("200 OK", Initial),
        ("399 Whatever", Initial),
        ("302 Found\r\nlocation: /elsewhere", Healthy),
        ("503 Service Unavailable", Unhealthy),
    ];
    for (status, expected) in rounds {
        pod.answer(http_reply(status, ""));
        assert_eq!(attempt(&probe).await.state, expected, "{status}");
    }
    assert_eq!(pod.requests().len(), rounds.len());
}

#[tokio::test]
async fn without_a_path_it_only_connects() {
    let pod = Scripted::start_on("[::1]:0", None, "not HTTP").await;
    let probe = Probe::new(pod.address, None);
    for expected in [State::Initial, State::Initial, State::Healthy] {
        assert_eq!(attempt(&probe).await.state, expected);
    }
    assert!(pod.requests().is_empty());
}

#[tokio::test]
async fn a_closed_port_is_unhealthy() {
    let bound = tokio::net::TcpSocket::new_v4().unwrap();
    bound.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let health = attempt(&Probe::new(bound.local_addr().unwrap(), None)).await;
    assert_eq!(health.state, State::Unhealthy);
    assert!(health.words.contains("refused"), "{health:?}");
}

#[tokio::test]
async fn a_timeout_mentions_network_policy() {
    let pod = Scripted::start("").await.stalling();
    let health = attempt(&Probe::new(pod.address, Some("/".into()))).await;
    assert_eq!(health.state, State::Unhealthy);
    assert!(health.words.contains("NetworkPolicy"), "{health:?}");
}

#[tokio::test]
async fn an_endless_body_is_not_waited_for() {
    let pod = Scripted::start("HTTP/1.1 200 OK\r\n\r\nand so on").await;
    let pod = pod.stalling();
    let health = attempt(&Probe::new(pod.address, Some("/".into()))).await;
    assert_eq!(health.state, State::Initial, "{health:?}");
}

#[tokio::test]
async fn no_path_changes_the_host() {
    let pod = Scripted::start(http_reply("200 OK", "")).await;
    let other = Scripted::start(http_reply("200 OK", "")).await;
    for prefix in ["//", "/@", "/\\", "/../", "/?http://"] {
        let path = format!("{prefix}{}/a?b=c", other.address);
        attempt(&Probe::new(pod.address, Some(path.clone()))).await;
        let expected = format!("GET {path} HTTP/1.1\r\nhost: {}\r\n", pod.address);
        assert!(pod.last_request().starts_with(&expected), "{path}");
    }
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn every_visible_character_can_be_asked_for() {
    let pod = Scripted::start(http_reply("200 OK", "")).await;
    let all: String = ('!'..='~').filter(|&c| c != '?').collect();
    let health = attempt(&Probe::new(pod.address, Some(format!("/{all}?{all}")))).await;
    assert_eq!(health.state, State::Initial, "{health:?}");
}
