//! The run loop, against an API server that only notes what it is asked.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::{StatusCode, Uri};
use serde_json::json;

use super::*;
use crate::app::fixtures::{namespace, pod, read, service, with};
use crate::app::index::Change;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::service::{Namespace, Service};

#[tokio::test]
async fn a_backlog_holds_up_neither_a_change_nor_its_request() {
    let rounds = Arc::new(AtomicUsize::new(0));
    let (sender, mut requests) = mpsc::unbounded_channel();
    let counter = rounds.clone();
    let server = Router::new().fallback(move |uri: Uri| {
        let _ = sender.send((uri.path().to_owned(), counter.load(Ordering::Relaxed)));
        async { StatusCode::NOT_FOUND }
    });
    let (fence, counter) = (Fence::default(), rounds.clone());
    fence.hold_until(Instant::now() + Duration::from_secs(3600));
    let setup = Setup {
        client: kube::Client::new(server, "default"),
        namespace: "readygate".into(),
        catalog: SharedCatalog::default(),
        listener: Arc::new(|_| {}),
        staleness: Staleness::default(),
        lookups: lookups::Lookups::new().1,
        fence,
        metrics: Arc::default(),
        synced: tokio::sync::watch::channel(false).0,
        heartbeat: Box::new(move || {
            counter.fetch_add(1, Ordering::Relaxed);
        }),
    };
    let (items, receiver) = mpsc::channel(1);
    let mut controller = Controller::new(setup, receiver);
    let engine = &mut controller.engine;
    engine.apply(Change::Namespace(
        Key::new("", "shop"),
        Some(read::<Namespace>(&namespace(&[]))),
    ));
    let web = read::<Service>(&service("web", &[("balancer", "egde")]));
    engine.apply(Change::Service(web.key.clone(), Some(web)));
    let template = read::<Pod>(&pod(1));
    // More than a hundred rounds of work.
    for key in (0..30_000).map(|number| Key::new("shop", format!("web-{number}"))) {
        let pod = Pod {
            key: key.clone(),
            ..Pod::clone(&template)
        };
        engine.apply(Change::Pod(key, Some(Arc::new(pod))));
    }
    let neighbour = read::<Pod>(&with(pod(1), json!({"metadata": {"namespace": "zoo"}})));
    let change = Change::Pod(neighbour.key.clone(), Some(neighbour));
    items.try_send(News::Changed(change)).unwrap();

    let read_of_its_namespace = async {
        loop {
            match requests.recv().await.unwrap() {
                (path, round) if path == "/api/v1/namespaces/zoo" => return round,
                _ => {}
            }
        }
    };
    tokio::select! {
        result = controller.run() => panic!("{result:?}"),
        round = read_of_its_namespace => assert!((1..20).contains(&round), "in round {round}"),
    }
}
