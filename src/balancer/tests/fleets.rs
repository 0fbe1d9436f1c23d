//! Members: `dns+`, `secretRef`, and entries that cannot be used.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use rustls::pki_types::PrivateKeyDer;
use serde_json::json;

use super::*;
use crate::app::balancer::roster::Roster;

fn labels(members: &[Member]) -> Vec<&str> {
    members.iter().map(|one| one.label.as_str()).collect()
}

fn found(addresses: &[&str]) -> Vec<Option<Result<BTreeSet<IpAddr>, String>>> {
    let addresses = addresses.iter().map(|text| text.parse().unwrap());
    vec![Some(Ok(addresses.collect()))]
}

fn adapter(url: String) -> Fleet {
    fleet(json!({"http": {"urls": [url], "secretRef": {"name": "login"}}}))
}

/// A server's side of TLS for `name`, and the PEM that trusts it.
fn tls(name: &str) -> (TlsAcceptor, String) {
    let made = rcgen::generate_simple_self_signed([name.into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key);
    (Arc::new(config.unwrap()).into(), made.cert.pem())
}

#[tokio::test]
async fn members_follow_dns_and_outlast_its_failures() {
    let mut fleet = fleet(json!({"haproxy": {"addresses": ["dns+lb.test:9"]}}));
    let failed = || vec![Some(Err("cannot resolve lb.test".into()))];

    let never = fleet.update(failed(), secret(&[])).unwrap();
    assert_eq!(labels(&never), ["dns+lb.test:9"]);
    assert_unreachable(never[0].instance.ping().await, "cannot resolve lb.test");
    assert!(fleet.update(failed(), secret(&[])).is_none());

    let one = fleet.update(found(&["127.0.0.1"]), secret(&[])).unwrap();
    assert!(fleet.update(found(&["127.0.0.1"]), secret(&[])).is_none());
    assert!(fleet.update(failed(), secret(&[])).is_none());

    let two = fleet.update(found(&["::1", "127.0.0.1"]), secret(&[]));
    let two = two.unwrap();
    let expected = ["dns+lb.test:9 (127.0.0.1)", "dns+lb.test:9 (::1)"];
    assert_eq!(labels(&two), expected);
    assert!(Arc::ptr_eq(&one[0].instance, &two[0].instance));

    let last = fleet.update(found(&["::1"]), secret(&[])).unwrap();
    assert_eq!(labels(&last), expected[1..]);
}

#[tokio::test]
async fn dns_uses_the_systems_resolver() {
    let members = members(json!({"envoy": {"urls": ["dns+http://localhost:9"]}})).await;
    assert!(labels(&members).contains(&"dns+http://localhost:9 (127.0.0.1)"));
}

#[tokio::test]
async fn each_address_is_called_under_the_name() {
    let (acceptor, ca) = tls("lb.test");
    let reply = http_reply("200 OK", ONE_HEALTHY);
    let a = Scripted::start_on("127.0.0.2:0", Some(acceptor.clone()), reply.clone()).await;
    let port = a.address.port();
    let b = Scripted::start_on(&format!("127.0.0.3:{port}"), Some(acceptor), reply).await;
    let mut fleet = adapter(format!("dns+https://lb.test:{port}/{{pool}}"));
    let answers = || found(&["127.0.0.2", "127.0.0.3"]);

    let members = fleet.update(answers(), secret(&[("ca.crt", &ca)])).unwrap();
    for (member, server) in members.iter().zip([&a, &b]) {
        let listing = member.instance.read(&pool("web")).await.unwrap();
        assert_eq!(state(&listing, "10.0.0.7:80"), Some(State::Healthy));
        let host = format!("host: lb.test:{port}\r\n");
        assert!(server.last_request().contains(&host));
    }

    let (_, other_ca) = tls("lb.test");
    let members = fleet.update(answers(), secret(&[("ca.crt", &other_ca)]));
    assert_unreachable(members.unwrap()[0].instance.ping().await, "certificate");
}

#[tokio::test]
async fn the_secret_becomes_a_header_and_can_be_rotated() {
    let server = Scripted::start(http_reply("200 OK", ONE_HEALTHY)).await;
    let mut fleet = adapter(format!("http://{}/{{pool}}", server.address));
    assert_eq!(fleet.secret_name(), Some("login"));
    let logins: [(&[_], _); 3] = [
        (&[("token", "one")], "Bearer one"),
        (&[("token", "two\n")], "Bearer two"),
        (&[("username", "u"), ("password", "p:w")], "Basic dTpwOnc="),
    ];
    for (fields, header) in logins {
        let members = fleet.refresh(secret(fields)).await.unwrap();
        members[0].instance.ping().await.unwrap();
        let expected = format!("authorization: {header}\r\n");
        assert!(server.last_request().contains(&expected), "{header}");
        assert!(fleet.refresh(secret(fields)).await.is_none());
    }
}

#[tokio::test]
async fn a_bad_secret_is_named_and_nothing_is_called() {
    let server = Scripted::start("").await;
    let mut fleet = adapter(format!("https://{}/{{pool}}", server.address));
    for (secret, cause) in [
        (Err("Secret login not found".into()), "login not found"),
        (secret(&[("tokn", "x")]), "either a token"),
        (secret(&[("token", "")]), "either a token"),
        (secret(&[("username", "u")]), "either a token"),
        (secret(&[("token", "x\r\nHost: y")]), "a header cannot"),
        (secret(&[("ca.crt", "junk")]), "no PEM certificate"),
    ] {
        let members = fleet.refresh(secret).await.unwrap();
        assert_unreachable(members[0].instance.read(&pool("web")).await, cause);
    }
}

#[tokio::test]
async fn an_unusable_entry_is_a_member_that_says_why() {
    let urls = |kind: &str, url: &str| json!({kind: {"urls": [url]}});
    let haproxy = |address: &str, options: &str| json!({"haproxy": {"addresses": [address], "serverOptions": options}});
    for (spec, cause) in [
        (json!({}), "exactly one kind"),
        (json!({"envoy": {"urls": []}}), "no instance"),
        (urls("envoy", "127.0.0.1:9"), "not a URL"),
        (urls("envoy", "ftp://127.0.0.1:9"), "http:// or https://"),
        (urls("traefik", "http://u:hunter2@127.0.0.1:9"), "secretRef"),
        (urls("http", "http://127.0.0.1:9/web"), "{pool}"),
        (urls("http", "http://127.0.0.{pool}:9/"), "{pool}"),
        (urls("http", "http://127.0.0.1:{pool}/"), "{pool}"),
        (urls("http", "http://127.0.0.1:9/#{pool}"), "fragment"),
        (haproxy("127.0.0.1", "check"), "HOST:PORT"),
        (haproxy("::1:9", "check"), "HOST:PORT"),
        (haproxy("127.0.0.1:9", "check; show info"), "serverOptions"),
        (haproxy("127.0.0.1:9", "check\nshow info"), "serverOptions"),
        (haproxy("127.0.0.1:9", "check <<"), "serverOptions"),
    ] {
        let members = members(spec).await;
        assert_eq!(members.len(), 1);
        assert!(!members[0].label.contains("hunter2"));
        assert_unreachable(members[0].instance.ping().await, cause);
    }
}

#[tokio::test]
async fn labels_are_unique_and_hide_the_query() {
    let url = |key: &str| format!("http://127.0.0.1:9/?pool={{pool}}&key={key}");
    let members = members(json!({"http": {"urls": [url("a"), url("a"), url("b")]}})).await;
    let expected = ["http://127.0.0.1:9/", "http://127.0.0.1:9/ (entry 3)"];
    assert_eq!(labels(&members), expected);
}

#[test]
fn an_address_that_dns_drops_is_remembered_for_ten_minutes() {
    let named = |name: &str| fleet(json!({"haproxy": {"addresses": [format!("dns+{name}:9")]}}));
    let (mut fleet, mut roster) = (named("lb.test"), Roster::default());
    let start = tokio::time::Instant::now();
    let departed = |roster: &mut Roster, fleet: &mut Fleet, second, answer| {
        let members = fleet.update(answer, secret(&[]));
        let changed = roster.update(fleet, members, start + Duration::from_secs(second));
        changed.then(|| roster.departed().collect::<Vec<_>>().join(", "))
    };
    let (one, both) = (
        || found(&["127.0.0.1"]),
        || found(&["127.0.0.1", "127.0.0.2"]),
    );
    let (nobody, second) = (
        Some(String::new()),
        Some("dns+lb.test:9 (127.0.0.2)".to_owned()),
    );
    let unresolved = vec![Some(Err("cannot resolve".into()))];
    for (time, answer, expected) in [
        (0, unresolved, &nobody),
        (1, both(), &nobody),
        (2, one(), &second),
        (3, both(), &nobody),
        (10, one(), &second),
        (609, one(), &None),
        (610, one(), &nobody),
        (611, both(), &nobody),
        (612, one(), &second),
    ] {
        assert_eq!(
            departed(&mut roster, &mut fleet, time, answer),
            *expected,
            "at {time}"
        );
    }

    for (name, expected) in [("lb.test", second), ("other.test", nobody)] {
        let mut edited = roster.without_members();
        assert_eq!(
            departed(&mut edited, &mut named(name), 613, one()),
            expected
        );
    }
}
