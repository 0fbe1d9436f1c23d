//! The watch loop, against a scripted API server and a paused clock.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{StatusCode, Uri};
use futures::{FutureExt, StreamExt, stream};
use kube::Client;
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::app::fixtures::{key, pod, service, with};
use crate::app::model::pod::Pod;
use crate::app::model::settings::catalog::Catalog;

enum Reply {
    /// These lines, and then the end of the body.
    Whole(Vec<Value>),
    /// These lines, and then silence.
    Open(Vec<Value>),
    Refuse(u16),
    Silence,
}

/// Gives the requests for one resource its replies in order, and after those keeps silent.
/// Every other resource is empty.
#[derive(Clone)]
struct Server {
    resource: &'static str,
    replies: Arc<Mutex<VecDeque<Reply>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn new(resource: &'static str, replies: impl IntoIterator<Item = Reply>) -> Self {
        Self {
            resource,
            replies: Arc::new(Mutex::new(replies.into_iter().collect())),
            requests: Arc::default(),
        }
    }

    fn client(&self) -> Client {
        let server = self.clone();
        Client::new(
            Router::new().fallback(move |uri| server.answer(uri)),
            "default",
        )
    }

    async fn answer(self, uri: Uri) -> (StatusCode, Body) {
        let reply = if uri.path().ends_with(self.resource) {
            self.requests.lock().push(uri.to_string());
            self.replies.lock().pop_front().unwrap_or(Reply::Silence)
        } else if uri.to_string().contains("watch=true") {
            Reply::Open(Vec::new())
        } else {
            list("1", [])
        };
        let lines = |values: Vec<Value>| {
            stream::iter(values).map(|value| Ok::<_, Infallible>(format!("{value}\n")))
        };
        match reply {
            Reply::Whole(values) => (StatusCode::OK, Body::from_stream(lines(values))),
            Reply::Open(values) => (
                StatusCode::OK,
                Body::from_stream(lines(values).chain(stream::pending())),
            ),
            Reply::Refuse(code) => (code.try_into().unwrap(), status(code).to_string().into()),
            Reply::Silence => std::future::pending().await,
        }
    }

    /// Each request so far: `list`, or the token or the version that it goes on from.
    fn calls(&self) -> Vec<String> {
        let call = |uri: &String| {
            let mut pairs = uri.split(['?', '&']);
            let from = pairs
                .find(|pair| pair.starts_with("continue=") || pair.starts_with("resourceVersion="));
            from.unwrap_or("list").replace("resourceVersion=", "watch ")
        };
        self.requests.lock().iter().map(call).collect()
    }
}

fn list<const N: usize>(version: &str, items: [Value; N]) -> Reply {
    Reply::Whole(vec![
        json!({"metadata": {"resourceVersion": version}, "items": &items[..]}),
    ])
}

fn first_page(item: Value) -> Reply {
    Reply::Whole(vec![
        json!({"metadata": {"continue": "more"}, "items": [item]}),
    ])
}

fn event(kind: &str, version: usize, object: Value) -> Value {
    let version = json!({"metadata": {"resourceVersion": version.to_string()}});
    json!({"type": kind, "object": with(object, version)})
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": "no"})
}

fn failure(code: u16) -> Reply {
    Reply::Whole(vec![json!({"type": "ERROR", "object": status(code)})])
}

/// One kind being followed in the namespace `shop`.
struct Following<T> {
    server: Server,
    staleness: Staleness,
    updates: Arc<Mutex<Vec<Update<T>>>>,
}

fn following<W: Wire>(
    key_of: KeyOf<W::Slim>,
    replies: impl IntoIterator<Item = Reply>,
) -> Following<W::Slim> {
    let following = Following {
        server: Server::new(W::RESOURCE.plural, replies),
        staleness: Staleness::default(),
        updates: Arc::default(),
    };
    let source = Source::<W> {
        observer: None,
        api: Api::new(following.server.client(), None),
        namespace: Some("shop".into()),
        key_of,
        staleness: following.staleness.clone(),
    };
    let updates = following.updates.clone();
    tokio::spawn(follow(source, move |update| {
        updates.lock().push(update);
        ready(())
    }));
    following
}

fn pods(replies: impl IntoIterator<Item = Reply>) -> Following<Pod> {
    following::<Pod>(|pod| Some(&pod.key), replies)
}

impl<T> Following<T> {
    /// What the sink is told in the next so many seconds.
    async fn told(&self, seconds: u64) -> Vec<String> {
        sleep(Duration::from_secs(seconds)).await;
        let word = |update| match update {
            Update::Changed(key, Some(_)) => format!("+{}", key.name),
            Update::Changed(key, None) => format!("-{}", key.name),
            Update::Listed => "listed".to_owned(),
        };
        self.updates.lock().drain(..).map(word).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_of_two_pages_is_followed_by_watches_that_go_on_from_the_last_version() {
    let events = vec![
        event("ADDED", 6, pod(3)),
        event("DELETED", 7, pod(1)),
        event("BOOKMARK", 9, json!({})),
    ];
    let pods = pods([
        first_page(pod(1)),
        list("5", [pod(2)]),
        Reply::Whole(events),
    ]);
    assert_eq!(
        pods.told(5).await,
        ["+web-1", "+web-2", "listed", "+web-3", "-web-1"]
    );
    assert_eq!(
        pods.server.calls(),
        ["list", "continue=more", "watch 5", "watch 9"]
    );
    let requests = pods.server.requests.lock();
    assert!(
        requests
            .iter()
            .all(|uri| uri.starts_with("/api/v1/namespaces/shop/pods?"))
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_complete_relist_reports_the_deletions_that_were_missed() {
    let pods = pods([
        list("5", [pod(1), pod(2), pod(3)]),
        failure(410),
        first_page(pod(1)),
        Reply::Refuse(500),
        list("8", [pod(2), pod(3)]),
    ]);
    assert_eq!(
        pods.told(5).await,
        [
            "+web-1", "+web-2", "+web-3", "listed", "+web-1", "+web-2", "+web-3", "-web-1"
        ]
    );
    assert_eq!(pods.server.calls().last().unwrap(), "watch 8");
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_read_stops_no_list_and_is_not_taken_for_deleted() {
    let unreadable = with(pod(1), json!({"spec": {"containers": 1}}));
    let pods = pods([
        list("5", [pod(1)]),
        failure(410),
        list("6", [unreadable, pod(2)]),
    ]);
    assert_eq!(pods.told(5).await, ["+web-1", "listed", "+web-2"]);
}

#[tokio::test(start_paused = true)]
async fn the_name_that_is_remembered_is_the_latest_objects_own() {
    let pods = pods([
        list("5", [pod(1)]),
        Reply::Open(vec![event("MODIFIED", 6, pod(1))]),
    ]);
    sleep(Duration::from_secs(1)).await;
    let holders = |update| match update {
        Update::Changed(_, Some(Pod { key, .. })) => Some(key.name),
        _ => None,
    };
    let names: Vec<_> = pods.updates.lock().drain(..).filter_map(holders).collect();
    assert_eq!(Vec::from_iter(names.iter().map(Arc::strong_count)), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_list_or_a_watch_that_falls_silent_is_made_again() {
    let pods = pods([
        Reply::Silence,
        list("5", []),
        Reply::Open(vec![]),
        Reply::Open(vec![]),
    ]);
    assert!(pods.told(64).await.is_empty());
    assert_eq!(pods.told(65).await, ["listed"]);
    assert_eq!(pods.server.calls(), ["list", "list", "watch 5"]);
    pods.told(30).await;
    assert_eq!(pods.server.calls(), ["list", "list", "watch 5", "watch 5"]);
    assert!(pods.staleness.stale().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_definition_may_come_and_go() {
    let binding = json!({"metadata": {"name": "web", "namespace": "shop"}});
    let replies = [Reply::Refuse(404), list("5", [binding]), Reply::Refuse(404)];
    let bindings = following::<TargetGroupBinding>(|_| None, replies);
    assert_eq!(bindings.told(4).await, ["listed"]);
    assert_eq!(bindings.told(20).await, ["+web", "-web"]);
    assert_eq!(bindings.server.calls(), ["list", "list", "watch 5", "list"]);
    assert!(bindings.staleness.stale().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_failing_is_stale_after_ten_seconds_and_until_one_works() {
    let failures: [fn() -> Reply; 3] = [
        || Reply::Refuse(403),
        || failure(500),
        || Reply::Whole(vec![]),
    ];
    for fail in failures {
        let replies = [list("5", [])]
            .into_iter()
            .chain(std::iter::repeat_with(fail).take(12));
        let pods = pods(replies.chain([Reply::Open(vec![])]));
        pods.told(9).await;
        assert!(pods.staleness.stale().is_empty());
        pods.told(2).await;
        assert_eq!(pods.staleness.stale(), ["pods"]);
        assert_eq!(pods.server.calls().len(), 10, "it backs off");
        assert!(pods.staleness.until_fresh().now_or_never().is_none());

        pods.told(8).await;
        assert!(pods.staleness.until_fresh().now_or_never().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn another_products_definition_that_breaks_costs_nobody_the_lease() {
    let replies = [list("5", []), Reply::Refuse(500), Reply::Silence];
    let bindings = following::<TargetGroupBinding>(|_| None, replies);
    assert_eq!(bindings.told(30).await, ["listed"]);
    assert!(bindings.staleness.stale().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_watch_turns_stale_while_its_next_attempt_hangs() {
    let pods = pods([list("5", []), Reply::Refuse(500), Reply::Silence]);
    let began = tokio::time::Instant::now();
    let stale = tokio::time::timeout(Duration::from_secs(60), pods.staleness.until_stale());
    stale.await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn the_catalog_follows_services_while_the_controller_reads_nothing() {
    let edits = (2..1000).map(|version| event("MODIFIED", version, service("web", &[])));
    let events = edits.chain([event("ADDED", 1000, service("new", &[]))]);
    let server = Server::new(
        "services",
        [
            list("1", [service("web", &[])]),
            Reply::Open(events.collect()),
        ],
    );
    let catalog = Arc::new(RwLock::new(Catalog::new("readygate")));
    let (sender, mut news) = mpsc::channel(1);
    let written = catalog.clone();
    let mut watches = Watches {
        api: Api::new(server.client(), None),
        listener: Arc::new(move |change| change.apply_to(&mut written.write())),
        news: sender,
        staleness: Staleness::default(),
        tasks: JoinSet::new(),
    };
    watches.of_objects(|_, _| {});
    sleep(Duration::from_secs(1)).await;
    assert!(catalog.read().service(&key("new")).is_some());

    let (mut listed, mut changes) = (0, 0);
    while let Ok(Some(item)) = tokio::time::timeout(Duration::from_secs(1), news.recv()).await {
        match item {
            News::Listed => listed += 1,
            News::Changed(_) => changes += 1,
        }
    }
    assert_eq!(listed, watches.tasks.len());
    assert!(
        (2..=4).contains(&changes),
        "{changes} changes of 1,000 were kept"
    );
}
