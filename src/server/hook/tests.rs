//! The port's routes, against a scripted API server and a paused clock.

use std::sync::atomic::AtomicUsize;

use axum::body::{Body, to_bytes};
use axum::http::{Request, Uri};
use futures::future::join_all;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::*;
use crate::app::cluster::events::Event;
use crate::app::fixtures::*;
use crate::app::index::Change;
use crate::app::model::names::{DEREGISTERED, HOOK};
use crate::app::model::pod::Pod;

fn hooked(number: u8) -> Value {
    let containers = json!([{"lifecycle": {"preStop": {"exec": {}}}}]);
    let spec = json!({"nodeName": "a", "containers": containers});
    let metadata = json!({"annotations": {HOOK: "2s..60s"}, "deletionGracePeriodSeconds": 90});
    with(pod(number), json!({"metadata": metadata, "spec": spec}))
}

fn released(number: u8) -> Value {
    condition(terminating(hooked(number)), DEREGISTERED, true)
}

fn node(ready: &str) -> Value {
    json!({"metadata": {"name": "a"}, "status": {"conditions": [{"type": "Ready", "status": ready}]}})
}

struct Replica {
    routes: TowerToHyperService<Router>,
    pods: HookedPods,
    leadership: Leadership,
    metrics: Arc<Metrics>,
    events: mpsc::Receiver<Event>,
    /// The pod and the Node that the API server has.
    live: Arc<Mutex<(Value, Value)>>,
    pod_reads: Arc<AtomicUsize>,
}

impl Replica {
    fn watching(pod: Value) -> Self {
        let live = Arc::new(Mutex::new((pod.clone(), node("True"))));
        let pod_reads = Arc::new(AtomicUsize::new(0));
        let (objects, reads) = (live.clone(), pod_reads.clone());
        let api = Router::new().fallback(move |uri: Uri| async move {
            if uri.path().contains("/nodes/") {
                return objects.lock().1.to_string();
            }
            reads.fetch_add(1, Ordering::Relaxed);
            objects.lock().0.to_string()
        });
        let api = Api::new(kube::Client::new(api, "default"), None);
        let services = [service("web", &[("drain", "auto")]), service("plain", &[])];
        let catalog = Arc::new(RwLock::new(catalog(&namespace(&[]), None, &services)));
        let (pods, leadership) = (HookedPods::default(), Leadership::default());
        leadership.set(Some(std::time::Instant::now() + Duration::from_secs(3600)));
        let (metrics, (recorder, events)) = (Arc::<Metrics>::default(), Recorder::new());
        let port = Port::new(
            api,
            pods.clone(),
            leadership.clone(),
            catalog,
            metrics.clone(),
            recorder,
        );
        let replica = Self {
            routes: TowerToHyperService::new(port.routes()),
            pods,
            leadership,
            metrics,
            events,
            live,
            pod_reads,
        };
        replica.sees(&pod);
        replica
    }

    fn sees(&self, pod: &Value) {
        let pod = read::<Pod>(pod);
        self.pods.notice(&Change::Pod(pod.key.clone(), Some(pod)));
    }

    async fn call(&self, method: &str, path: &str) -> (u16, String) {
        let request = Request::builder().method(method);
        let request = request.uri(format!("/v1/drains/{path}"));
        let response = self.routes.call(request.body(Body::empty()).unwrap());
        let (head, body) = response.await.unwrap().into_parts();
        let body = to_bytes(body, 1000).await.unwrap();
        (head.status.as_u16(), String::from_utf8_lossy(&body).into())
    }

    async fn ask(&self) -> String {
        self.call("GET", "uid-1").await.1
    }

    async fn tell(&self, query: &str) -> u16 {
        self.call("POST", &format!("uid-1?{query}")).await.0
    }

    fn reads(&self) -> usize {
        self.pod_reads.load(Ordering::Relaxed)
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_uid_of_a_hooked_pod_a_caller_learns_nothing_and_causes_no_read() {
    let replica = Replica::watching(hooked(1));
    replica.sees(&pod(2));
    replica.sees(&hooked(3));
    replica.sees(&with(hooked(3), json!({"metadata": {"uid": "namesake"}})));
    replica.sees(&hooked(4));
    replica.pods.set(&key("web-4"), None);
    for name in ["web-1", "uid-", "uid-2", "uid-3", "uid-4"] {
        assert_eq!(replica.call("GET", name).await, (404, String::new()));
    }
    assert_eq!(replica.reads(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_question_waits_for_the_release_and_is_answered_the_moment_it_comes() {
    let replica = Replica::watching(terminating(hooked(1)));
    assert_eq!(replica.ask().await, HELD);
    let (began, soon) = (Instant::now(), Duration::from_millis(300));
    let release = async {
        sleep(soon).await;
        replica.sees(&released(1));
    };
    assert_eq!(tokio::join!(replica.ask(), release).0, RELEASED);
    assert_eq!((began.elapsed(), replica.reads()), (soon, 0));
}

#[tokio::test(start_paused = true)]
async fn while_nobody_leads_only_a_release_counts() {
    let replica = Replica::watching(terminating(hooked(1)));
    replica.leadership.set(Some(std::time::Instant::now()));
    assert_eq!(replica.ask().await, UNSURE);
    replica.sees(&released(1));
    assert_eq!(replica.ask().await, RELEASED);
}

#[tokio::test(start_paused = true)]
async fn only_a_live_read_says_that_a_pod_is_running() {
    let replica = Replica::watching(condition(hooked(1), DEREGISTERED, true));
    let namesake = with(hooked(1), json!({"metadata": {"uid": "namesake"}}));
    for (pod, node, answer) in [
        (hooked(1), node("True"), RUNNING),
        (terminating(hooked(1)), node("True"), HELD),
        (released(1), node("True"), RELEASED),
        (hooked(1), node("False"), UNSURE),
        (namesake, node("True"), UNSURE),
        (json!("unreadable"), node("True"), UNSURE),
    ] {
        *replica.live.lock() = (pod.clone(), node);
        assert_eq!(replica.ask().await, answer, "{pod}");
    }
}

#[tokio::test(start_paused = true)]
async fn however_often_a_pod_asks_it_is_read_five_times_a_second() {
    let replica = Replica::watching(hooked(1));
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(2) {
        join_all((0..50).map(|_| replica.ask())).await;
    }
    assert_eq!(replica.reads(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_report_is_numbers_and_counts_once_for_a_terminating_pod() {
    let report = "millis=99999999&end=3&busy=2&reused=0";
    let mut replica = Replica::watching(hooked(1));
    assert_eq!(replica.tell(report).await, 409);
    replica.sees(&released(1));
    for bad in ["", &report.replace("=3", "=9"), &report.replace("=2", "=x")] {
        assert_eq!(replica.tell(bad).await, 400, "{bad}");
    }
    assert_eq!(replica.tell(report).await, 204);
    replica.sees(&released(1));
    assert_eq!(replica.tell(report).await, 409);

    let metrics = replica.metrics.encode();
    for line in [r#"count{end="busy"} 1"#, r#"sum{end="busy"} 60.0"#] {
        let line = format!("readygate_drain_duration_seconds_{line}\n");
        assert!(metrics.contains(&line), "{metrics}");
    }
    assert!(metrics.contains("readygate_drains_too_short_total 1\n"));
    let events = Vec::from_iter(std::iter::from_fn(|| replica.events.try_recv().ok()));
    let objects = events.iter().map(|it| (it.kind.kind, &*it.key.name));
    assert_eq!(
        Vec::from_iter(objects),
        [("Pod", "web-1"), ("Service", "web")]
    );
    assert!(events[0].note.contains("Raise the maximum"), "{events:?}");
}

/// The Events of one report, as `KIND REASON: NOTE`, and the metrics afterwards.
async fn told(query: &str) -> (Vec<String>, String) {
    let mut replica = Replica::watching(released(1));
    assert_eq!(replica.tell(query).await, 204, "{query}");
    let events = std::iter::from_fn(|| replica.events.try_recv().ok());
    let events = events.map(|it| format!("{} {}: {}", it.kind.kind, it.reason, it.note));
    (events.collect(), replica.metrics.encode())
}

#[tokio::test(start_paused = true)]
async fn kept_alive_connections_are_no_warning_from_this_hook_or_the_released_one() {
    for (query, end) in [
        ("millis=2000&end=0&busy=0&reused=0", "drained"),
        (
            "millis=15000&end=0&busy=0&reused=0&kept_alive=true",
            "kept_alive",
        ),
        ("millis=60000&end=3&busy=4&reused=4", "kept_alive"),
    ] {
        let (events, metrics) = told(query).await;
        assert_eq!(events, [""; 0]);
        let line =
            format!(r#"service_drains_total{{namespace="shop",service="web",end="{end}"}} 1"#);
        assert!(
            metrics.contains(&line) && !metrics.contains("plain"),
            "{metrics}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_tells_what_was_saved_who_still_sent_and_that_the_hook_was_blind() {
    let report = |more| format!("millis=45200&end=0&busy=0&reused=0&{more}");
    let (events, metrics) = told(&report("saved=10&port=8080")).await;
    let saved = "Service RequestsSaved: The drain of pod web-1 lasted 45s, and saved 10 requests";
    assert!(
        events.len() == 1 && events[0].starts_with(saved),
        "{events:?}"
    );
    assert!(metrics.contains(r#"saved_total{namespace="shop",service="web"} 10"#));

    let (events, metrics) = told(&report("sender=10.1.2.3")).await;
    assert!(
        events[1].contains("while 10.1.2.3 still sent"),
        "{events:?}"
    );
    let warned = r#"warnings_total{namespace="shop",service="web",reason="DrainTooShort"} 1"#;
    assert!(metrics.contains(warned), "{metrics}");

    let (events, _) = told(&report("blind=true")).await;
    assert!(events[0].starts_with("Service PodWarning: "), "{events:?}");
}

#[test]
fn a_service_gets_one_event_a_minute_of_what_was_saved() {
    let event = Event::warning::<Pod>(&key("web"), "uid", "RequestsSaved", String::new());
    let name = |replica, second| event.encode(replica, at(second))["metadata"]["name"].clone();
    assert!(name("a", 0).is_string() && name("a", 0) == name("b", 59));
    assert_ne!(name("a", 0), name("a", 60));
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_has_heard_of_its_release_hears_at_once_that_it_is_taken_back() {
    let replica = Replica::watching(released(1));
    let (began, soon) = (Instant::now(), Duration::from_millis(300));
    let take_back = async {
        sleep(soon).await;
        replica.sees(&terminating(hooked(1)));
    };
    let question = replica.call("GET", "uid-1?released=true");
    assert_eq!(tokio::join!(question, take_back).0.1, HELD);
    assert_eq!(began.elapsed(), soon);
}

#[tokio::test(start_paused = true)]
async fn two_thousand_waiting_hooks_leave_a_neighbour_its_answer() {
    let replica = Replica::watching(hooked(1));
    let uids = Vec::from_iter((0..2000).map(|number| format!("flood-{number}")));
    for uid in &uids {
        let metadata = json!({"namespace": "flood", "name": uid, "uid": uid});
        replica.sees(&with(terminating(hooked(1)), json!({"metadata": metadata})));
    }
    let began = Instant::now();
    let flood = join_all(uids.iter().map(|uid| async {
        assert_eq!(replica.call("GET", uid).await.1, HELD);
        began.elapsed() >= HOLD
    }));
    let neighbour = async {
        sleep(Duration::from_millis(100)).await;
        replica.ask().await
    };
    let (waited, answer) = tokio::join!(flood, neighbour);
    assert_eq!(answer, RUNNING);
    assert_eq!(waited.into_iter().filter(|waited| *waited).count(), 256);
}
