//! What each balancer's words mean, and that no reply makes a parser panic.

use State::{Draining, Healthy, Initial, Unchecked, Unhealthy, Unreported};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::app::balancer::haproxy::parse;
use crate::app::balancer::{envoy, http, traefik};

const STATE_HEADER: &str = "1\n# be_id be_name srv_name srv_addr srv_admin_state srv_uweight \
    srv_check_state srv_agent_state srv_port\n";
const STAT_HEADER: &str =
    "# pxname,svname,qcur,scur,status,check_status,check_code,last_chk,check_desc,addr,\n";

/// A server at 10.0.0.7:80: `srv_admin_state`, weight, `status` and `check_status`.
type Slot<'a> = (u32, u32, &'a str, &'a str);

fn haproxy_replies(slots: &[Slot]) -> (String, String) {
    let (mut state, mut stat) = (STATE_HEADER.to_owned(), STAT_HEADER.to_owned());
    for (n, (admin, weight, status, check)) in slots.iter().enumerate() {
        state += &format!("3 web s{n} 10.0.0.7 {admin} {weight} 6 0 80\n");
        stat += &format!("web,s{n},0,0,{status},{check},503,\"a, \"\"b\"\"\",Why,10.0.0.7:80,\n");
    }
    (state, stat)
}

fn haproxy(state: &str, stat: &str) -> Result<Listing, Failure> {
    let servers = parse::servers(stat, "web", parse::backend(state, "web")?)?;
    Ok(parse::listing(servers.iter()))
}

fn haproxy_state(slots: &[Slot]) -> Option<State> {
    let (servers, stat) = haproxy_replies(slots);
    state(&haproxy(&servers, &stat).unwrap(), "10.0.0.7:80")
}

#[test]
fn haproxy_is_healthy_only_when_up_after_a_check() {
    for (slot, expected) in [
        ((0, 1, "UP", "L7OK"), Healthy),
        ((0, 1, "UP", "* L4OK"), Healthy),
        ((0, 1, "UP", ""), Healthy),
        ((0, 1, "UP", "INI"), Initial),
        ((0, 1, "UP 1/2", "* INI"), Initial),
        ((0, 1, "UP 1/2", "L4OK"), Initial),
        ((0, 1, "UP 1/2", "L4CON"), Unhealthy),
        ((0, 0, "UP", "L4OK"), Unhealthy),
        ((0, 1, "DOWN", "INI"), Initial),
        ((0, 1, "DOWN", "L4OK"), Initial),
        ((0, 1, "DOWN 2/3", "L7OK"), Initial),
        ((0, 1, "DOWN", "* L7STS"), Unhealthy),
        ((0, 1, "DOWN", ""), Unhealthy),
        ((0, 1, "DOWN (agent)", "L4OK"), Unhealthy),
        ((0, 1, "NOLB", "L7OKC"), Draining),
        ((0, 1, "DRAIN (agent)", "L4OK"), Draining),
        ((8, 1, "DRAIN", "L4OK"), Draining),
        ((8, 1, "DOWN", "L4CON"), Draining),
        ((1, 1, "MAINT", ""), Unhealthy),
        ((2, 1, "MAINT (via a/b)", ""), Unhealthy),
        ((32, 1, "MAINT (resolution)", ""), Unhealthy),
        ((0, 1, "no check", ""), Unchecked),
        ((0, 0, "no check", ""), Unhealthy),
        ((0, 1, "SOMETHING NEW", "L4OK"), Unhealthy),
    ] {
        assert_eq!(haproxy_state(&[slot]), Some(expected), "{slot:?}");
    }
}

#[test]
fn haproxy_words_do_not_change_while_checks_count() {
    let words = |status, check| {
        let (state, stat) = haproxy_replies(&[(0, 1, status, check)]);
        let listing = haproxy(&state, &stat).unwrap();
        listing.iter().next().unwrap().1.words.clone()
    };
    assert_eq!(words("DOWN", "INI"), words("DOWN 2/3", "* L7OK"));
    assert_eq!(words("DOWN", "* L7STS"), "DOWN, Why (503)");
}

#[test]
fn a_spare_haproxy_slot_does_not_speak_for_its_old_address() {
    let (spare, up) = ((1, 1, "MAINT", ""), (0, 1, "UP", "L4OK"));
    assert_eq!(haproxy_state(&[spare, up]), Some(Healthy));
    assert_eq!(haproxy_state(&[(0, 1, "DOWN", ""), up]), Some(Unhealthy));
}

#[test]
fn a_haproxy_slot_that_moved_between_the_replies_is_not_listed() {
    let (state, stat) = haproxy_replies(&[(0, 1, "UP", "L4OK")]);
    let moved = stat.replace("10.0.0.7", "10.0.0.8");
    assert_eq!(haproxy(&state, &moved), Ok(Listing::default()));
}

#[test]
fn a_damaged_haproxy_table_is_malformed() {
    let (state, stat) = haproxy_replies(&[(0, 1, "UP", "L4OK")]);
    for (state, stat) in [
        ("Unknown command".into(), stat.clone()),
        (state.replace("1\n#", "2\n#"), stat.clone()),
        (state.replace("s0", "s0;x"), stat.clone()),
        (state.replace(" 80", " 80000"), stat.clone()),
        (state.replace(" web", " other"), stat.clone()),
        (state.clone(), "No such proxy.\n".into()),
        (state.clone(), stat.replace("web,", "other,")),
        (state.clone(), format!("{STAT_HEADER}web,s0,0,0,UP\n")),
    ] {
        assert_unreachable(haproxy(&state, &stat), "malformed");
    }
}

fn adapter_reply(state: &str, reason: &str) -> Vec<u8> {
    let target = json!({"address": "fd00::7", "port": 80, "state": state, "reason": reason});
    json!({"targets": [target], "more": 1}).to_string().into()
}

#[test]
fn an_adapter_has_five_states() {
    for (name, expected) in [
        ("healthy", Healthy),
        ("initial", Initial),
        ("unhealthy", Unhealthy),
        ("draining", Draining),
        ("unchecked", Unchecked),
    ] {
        let listing = http::parse(&adapter_reply(name, "")).unwrap();
        assert_eq!(state(&listing, "[fd00::7]:80"), Some(expected));
    }
    assert_unreachable(http::parse(&adapter_reply("up", "")), "`up`");
    assert_unreachable(http::parse(b"{}"), "missing field `targets`");
    assert_eq!(http::parse(br#"{"targets":null}"#), Ok(Listing::default()));
}

#[test]
fn an_adapters_reason_becomes_one_short_line() {
    let reason = format!("two\n\u{1b}lines {}", "é".repeat(9000));
    let listing = http::parse(&adapter_reply("unhealthy", &reason)).unwrap();
    let words = &listing.iter().next().unwrap().1.words;
    assert!(words.starts_with("unhealthy: two lines éé"), "{words}");
    assert!(words.len() < 500);
}

#[test]
fn a_malformed_replys_words_do_not_move_with_its_length() {
    assert_eq!(http::parse(br#"{"n":9"#), http::parse(br#"{"n":10"#));
}

fn traefik_reply(status: &str) -> Vec<u8> {
    let servers = json!([
        {"url": "http://10.0.0.1:8080"},
        {"url": "h2c://10.0.0.2:8080"},
        {"url": "https://[fd00::3]:443"},
        {"url": "http://10.0.0.4:80"},
        {"url": "http://10.0.0.5:80"},
        {"url": "http://10.0.0.6:80", "weight": 0},
        {"url": "http://10.0.0.7:80", "fenced": true},
        {"url": "http://example.test"},
    ]);
    let statuses = json!({
        "http://10.0.0.1:8080": "UP", "h2c://10.0.0.2:8080": "UP", "https://[fd00::3]:443": "UP",
        "http://10.0.0.4:80": "DOWN", "http://10.0.0.6:80": "UP", "http://10.0.0.7:80": "UP",
    });
    json!({"status": status, "loadBalancer": {"servers": servers}, "serverStatus": statuses})
        .to_string()
        .into()
}

#[test]
fn traefik_is_healthy_only_when_up_and_routed_to() {
    let listing = traefik::parse(&traefik_reply("enabled")).unwrap();
    for (address, expected) in [
        ("10.0.0.1:8080", Healthy),
        ("10.0.0.2:8080", Healthy),
        ("[fd00::3]:443", Healthy),
        ("10.0.0.4:80", Unhealthy),
        ("10.0.0.5:80", Initial),
        ("10.0.0.6:80", Unhealthy),
        ("10.0.0.7:80", Draining),
    ] {
        assert_eq!(state(&listing, address), Some(expected), "{address}");
    }
    let disabled = traefik::parse(&traefik_reply("disabled")).unwrap();
    assert_eq!(state(&disabled, "10.0.0.1:8080"), Some(Unhealthy));
}

#[test]
fn a_traefik_service_without_servers_of_its_own_is_no_pool() {
    let weighted = traefik::parse(br#"{"weighted":{},"status":"enabled"}"#);
    assert!(matches!(weighted, Err(Failure::UnknownPool(_))));
    let missing = traefik::parse_not_found(br#"{"message":"service not found: a@file"}"#);
    assert!(matches!(missing, Failure::UnknownPool(_)));
}

fn envoy_reply(health: Value) -> Vec<u8> {
    let address = json!({"socket_address": {"address": "10.0.0.7", "port_value": 80}});
    let stats = json!([{"name": "rq_active", "value": "2", "type": "GAUGE"}]);
    let hosts = json!([
        {"address": address, "stats": stats, "health_status": health},
        {"address": {"pipe": {"path": "/socket"}}, "health_status": {}},
    ]);
    let healthy = json!([{"address": address, "health_status": {}}]);
    let clusters = json!([
        {"name": "empty"},
        {"name": "web2", "host_statuses": healthy},
        {"name": "web", "host_statuses": hosts},
    ]);
    json!({"cluster_statuses": clusters}).to_string().into()
}

#[test]
fn envoys_own_flags_overrule_the_control_plane() {
    let flag = |name: &str| json!({"eds_health_status": "HEALTHY", name: true});
    let pending = json!({"pending_active_hc": true, "failed_active_health_check": true});
    for (health, expected) in [
        (json!({}), Healthy),
        (json!({"eds_health_status": "HEALTHY"}), Healthy),
        (json!({"eds_health_status": "DRAINING"}), Draining),
        (json!({"eds_health_status": "DEGRADED"}), Unhealthy),
        (json!({"eds_health_status": "UNHEALTHY"}), Unhealthy),
        (flag("failed_active_health_check"), Unhealthy),
        (flag("failed_active_degraded_check"), Unhealthy),
        (flag("failed_outlier_check"), Unhealthy),
        (flag("excluded_via_immediate_hc_fail"), Unhealthy),
        (flag("pending_dynamic_removal"), Draining),
        (pending, Initial),
        (Value::Null, Unreported),
    ] {
        let listing = envoy::parse(&envoy_reply(health.clone()), "web").unwrap();
        assert_eq!(state(&listing, "10.0.0.7:80"), Some(expected), "{health}");
    }
}

#[test]
fn envoy_tells_an_empty_cluster_from_a_missing_one() {
    let reply = envoy_reply(json!({}));
    assert_eq!(envoy::parse(&reply, "empty"), Ok(Listing::default()));
    for outcome in [envoy::parse(&reply, "we"), envoy::parse(b"{}", "web")] {
        assert!(matches!(outcome, Err(Failure::UnknownPool(_))));
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let deep = format!(r#"{{"unknown":{}"#, "[".repeat(1_000_000));
    assert_unreachable(http::parse(deep.as_bytes()), "malformed");
    assert_unreachable(traefik::parse(deep.as_bytes()), "malformed");
    assert_unreachable(envoy::parse(deep.as_bytes(), "web"), "malformed");
}

/// A good reply with a few stretches replaced: random bytes alone never get past the first line.
fn damaged(good: impl Into<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let good = good.into();
    let edit = (any::<Index>(), 0..8_usize, "[ -~\n\0é]{0,4}|[0-9]{1,30}");
    prop::collection::vec(edit, 1..4).prop_map(move |edits| {
        let mut reply = good.clone();
        for (at, length, text) in edits {
            let at = at.index(reply.len());
            reply.splice(at..reply.len().min(at + length), text.bytes());
        }
        reply
    })
}

fn is_fit_for_a_condition(outcome: Result<Listing, Failure>) -> bool {
    let fit = |words: &str| words.len() < 1000 && !words.contains(char::is_control);
    match outcome {
        Ok(listing) => listing.iter().all(|(_, health)| fit(&health.words)),
        Err(failure) => fit(&failure.to_string()),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_json_reply_gives_short_plain_words(
        adapter in damaged(adapter_reply("unhealthy", "a\nb")),
        service in damaged(traefik_reply("enabled")),
        clusters in damaged(envoy_reply(json!({"eds_health_status": "TIMEOUT"}))),
    ) {
        prop_assert!(is_fit_for_a_condition(http::parse(&adapter)));
        prop_assert!(is_fit_for_a_condition(traefik::parse(&service)));
        prop_assert!(is_fit_for_a_condition(envoy::parse(&clusters, "web")));
    }

    #[test]
    fn any_haproxy_reply_gives_short_plain_words(
        state in damaged(haproxy_replies(&[(0, 1, "UP", "L4OK"); 3]).0),
        stat in damaged(haproxy_replies(&[(0, 1, "DOWN 1/2", "L7STS"); 3]).1),
    ) {
        let (good_state, good_stat) = haproxy_replies(&[(0, 1, "UP", "L4OK"); 3]);
        let (state, stat) = (String::from_utf8_lossy(&state), String::from_utf8_lossy(&stat));
        prop_assert!(is_fit_for_a_condition(haproxy(&state, &good_stat)));
        prop_assert!(is_fit_for_a_condition(haproxy(&good_state, &stat)));
    }
}
