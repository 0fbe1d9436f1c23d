//! `drain: auto` beside real clients: it is never worse than a sleep, and it says what it saved.

use std::thread::{self, sleep};

use crate::support::drain::*;
use crate::support::ingress::Traefik;
use crate::support::kinds::{LONG, Traffic, service_for_all, slow_request};
use crate::support::targets::WebPool;
use crate::support::*;

fn member(name: &str) -> Workload {
    Workload::new(name).label("app", "web").probed()
}

/// What every replica has counted of this Service, summed.
fn counted(ns: &Namespace, metric: &str, labels: &str) -> f64 {
    let series = format!(
        r#"readygate_service_{metric}_total{{namespace="{}",service="web"{labels}}} "#,
        ns.name
    );
    let of = |replica: Pod| {
        let text = http::get(replica.address(), "/metrics").unwrap().body;
        let value = text.lines().find_map(|line| line.strip_prefix(&series));
        value.map_or(0.0, |value| value.parse().unwrap())
    };
    install::pods().into_iter().map(of).sum()
}

#[test]
fn kept_alive_clients_and_grpc_channels_get_the_sleep_and_no_warning() {
    let lab = Lab::shared();
    let ns = lab.namespace("kept-alive");
    ns.apply(&service_for_all("web", "auto"));
    ns.run_hooked(&member("staying"));
    thread::scope(|scope| {
        for (name, traffic) in [
            ("http", Traffic::KeptAlive),
            ("idle-grpc", Traffic::IdleGrpc),
            ("busy-grpc", Traffic::BusyGrpc),
        ] {
            let ns = &ns;
            scope.spawn(move || {
                let pod = ns.run_hooked(&member(name));
                let took = traffic.stop(&pod, || ns.delete("pods", name)).took;
                assert!(AS_THE_SLEEP.contains(&took), "{name}: {took:?}");
            });
        }
    });
    assert_eq!(counted(&ns, "drains", r#",end="kept_alive""#), 3.0);
    assert_eq!(counted(&ns, "requests_saved", ""), 0.0);
    assert_eq!(ns.events("DrainTooShort"), [Value::Null; 0]);
}

#[test]
fn a_long_request_and_a_late_sender_lose_nothing_with_or_without_a_balancer() {
    let lab = Lab::shared();
    let (plain, balanced) = (lab.namespace("late"), lab.namespace("late-balanced"));
    plain.apply(&service_for_all("web", "auto"));
    let _pool = WebPool::with_service(&balanced, "auto");
    for ns in [&plain, &balanced] {
        ns.run_hooked(&member("staying"));
    }
    thread::scope(|scope| {
        for (ns, name, traffic) in [
            (&plain, "long", Traffic::LongRequest),
            (&plain, "late", Traffic::LateSender),
            (&balanced, "late", Traffic::LateSender),
        ] {
            scope.spawn(move || {
                let pod = ns.run_hooked(&member(name));
                let stop = traffic.stop(&pod, || ns.delete("pods", name));
                assert_eq!(stop.lost, 0, "{}/{name}", ns.name);
                assert!(stop.took < seconds(LONG) + EARLY, "{:?}", stop.took);
                assert_eq!(ns.events("DrainTooShort"), [Value::Null; 0]);
            });
        }
    });
}

#[test]
fn it_counts_exactly_the_long_and_late_requests_and_names_a_sender_that_outlasts_it() {
    let lab = Lab::shared();
    let ns = lab.namespace("saved");
    ns.apply(&service("web", &[("drain", "auto")]));
    ns.apply(&service("short", &[("drain", "2s..20s")]));
    ns.run_hooked(&member("staying"));
    ns.run_hooked(&Workload::new("next").label("app", "short"));
    let (pod, cut) = (
        ns.run_hooked(&member("web")),
        ns.run_hooked(&Workload::new("short").probed()),
    );
    let (requests, _sender) = (
        [(); 3].map(|()| slow_request(pod.address(), 35)),
        Load::start(cut.address()),
    );
    ns.delete("pods", "web");
    ns.delete("pods", "short");
    wait_for("the hook", || process_of(&pod, "/.readygate/"));
    // A checker throughout, and one scrape after a sleep would have ended.
    for _ in 0..9 {
        assert!(pod.serves("/health"));
        sleep(seconds(2));
    }
    assert!(pod.serves("/?the-path-of-a-scraper"));
    for _ in 0..7 {
        assert!(pod.serves("/"));
    }
    assert!(
        requests
            .into_iter()
            .all(|request| http::receive(request).is_ok())
    );

    let event = wait_for("RequestsSaved", || {
        let mut events = ns.events("RequestsSaved").into_iter();
        events.find(|event| event["involvedObject"]["name"] == "web")
    });
    let is_right = event["message"]
        .as_str()
        .unwrap()
        .contains("saved 10 requests");
    assert!(is_right && event["type"] == "Normal", "{event}");
    assert_eq!(counted(&ns, "requests_saved", ""), 10.0);
    ns.wait_for_warning("short", "DrainTooShort", &format!("{NODE_IP} still sent"));
}

#[test]
fn behind_traefik_a_body_that_comes_12_s_after_its_headers_arrives() {
    let lab = Lab::shared();
    let ns = lab.namespace("late-body");
    let mut traefik = Traefik::new(&ns);
    traefik.start("1s");
    let urls = json!([traefik.url()]).to_string();
    let changes = [
        (r#"["dns+http://traefik-api.traefik.svc:8080"]"#, &*urls),
        ("drain: 15s", "drain: auto"),
    ];
    ns.apply_example("traefik.yaml", &changes);
    ns.run_hooked(&member("old"));
    let next = ns.run_pod(&member("next").unready());
    let host = [("Host", "www.example.com")];
    // Traefik waits with it for as long as the pod takes, and the first byte tells that it has arrived.
    let request = http::send(
        traefik.web,
        "GET",
        "/cgi-bin/pause?12",
        &host,
        b"",
        seconds(60),
    )
    .unwrap();
    request.peek(&mut [0]).unwrap();
    next.set("ready", true);
    ns.wait_for_pod("next", "Ready", Pod::is_ready);
    ns.delete("pods", "old");
    assert_eq!(http::receive(request).unwrap().body.trim(), ".old");
}
