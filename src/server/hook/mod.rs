//! The hook's port: it tells a pod's hook whether the pod may stop, and takes the hook's report.
//!
//! A pod's UID is both its name here and its credential. `hook/src/readygate.rs` is the other end,
//! which runs in pods that outlive a release, so these routes and words stay as they are.

mod live;
mod places;
mod report;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::get;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until, timeout};

use self::live::{Found, Reader};
use self::places::Places;
use self::report::Report;
use crate::app::cluster::SharedCatalog;
use crate::app::cluster::api::Api;
use crate::app::cluster::events::Recorder;
use crate::app::cluster::hooked::{Entry, HookedPods};
use crate::app::cluster::lease::Leadership;
use crate::app::metrics::Metrics;
use crate::app::model::drain::hooked_pod::{HookedPod, Stage};

/// One address may be a whole node's pods.
pub const CONNECTIONS_FOR_EACH_PEER: usize = 128;
/// How long a question waits for news.
const HOLD: Duration = Duration::from_secs(1);
/// Less than the hook leaves between its questions.
const BETWEEN_READS: Duration = Duration::from_millis(200);
/// Less than the hook waits for an answer.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

const RELEASED: &str = "released\n";
const HELD: &str = "held\n";
/// The pod is not being stopped: its hook runs for the restart of a container.
const RUNNING: &str = "running\n";
/// The hook goes by the clock, unless another replica knows better.
const UNSURE: &str = "unsure\n";

pub struct Port {
    pods: HookedPods,
    leadership: Leadership,
    catalog: SharedCatalog,
    metrics: Arc<Metrics>,
    recorder: Recorder,
    reader: Reader,
    waiting: Places,
}

impl Port {
    pub fn new(
        api: Api,
        pods: HookedPods,
        leadership: Leadership,
        catalog: SharedCatalog,
        metrics: Arc<Metrics>,
        recorder: Recorder,
    ) -> Self {
        Self {
            pods,
            leadership,
            catalog,
            metrics,
            recorder,
            reader: Reader::new(api),
            waiting: Places::default(),
        }
    }

    pub fn routes(self) -> Router {
        let close = |mut response: Response| async {
            let headers = response.headers_mut();
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
            response
        };
        Router::new()
            .route("/v1/drains/{uid}", get(ask).post(tell))
            .layer(map_response(close))
            .with_state(Arc::new(self))
    }

    async fn answer(&self, entry: &Entry, question: Question) -> &'static str {
        let mut watched = entry.pod.subscribe();
        let pod = watched.borrow().clone();
        let (turn, place) = (entry.turn.try_lock(), self.waiting.take(&pod.key.namespace));
        let (Ok(mut next_read), Some(_place)) = (turn, place) else {
            return self.word(pod.stage);
        };
        // The watch may be behind the kubelet's, so only a live read can say that the pod goes on.
        if pod.stage == Stage::Running {
            let read = async {
                sleep_until(*next_read).await;
                *next_read = Instant::now() + BETWEEN_READS;
                self.reader.read(&pod).await
            };
            tokio::select! {
                _ = watched.wait_for(|pod| pod.stage != Stage::Running) => {}
                found = timeout(READ_TIMEOUT, read) => return match found.unwrap_or(Found::Unknown) {
                    Found::Running => RUNNING,
                    Found::Unknown => UNSURE,
                    Found::Terminating(stage) => {
                        entry.seen_terminating.store(true, Ordering::Relaxed);
                        self.word(stage)
                    }
                },
            }
        }
        let is_news = |pod: &HookedPod| (self.word(pod.stage) == RELEASED) != question.released;
        let _ = timeout(HOLD, watched.wait_for(is_news)).await;
        self.word(watched.borrow().stage)
    }

    fn word(&self, stage: Stage) -> &'static str {
        match stage {
            Stage::Released | Stage::Last => RELEASED,
            Stage::Held if self.leadership.is_held() => HELD,
            Stage::Held | Stage::Running => UNSURE,
        }
    }
}

#[derive(Deserialize)]
struct Question {
    /// The hook has heard of the release, so news would be that it is taken back.
    #[serde(default)]
    released: bool,
}

async fn ask(
    State(port): State<Arc<Port>>,
    Path(uid): Path<String>,
    Query(question): Query<Question>,
) -> Result<impl IntoResponse, StatusCode> {
    let entry = port.pods.get(&uid).ok_or(StatusCode::NOT_FOUND)?;
    let word = port.answer(&entry, question).await;
    let pod = entry.pod.borrow().clone();
    let probes = Vec::from_iter(pod.probe_bytes.iter().map(usize::to_string)).join(",");
    let headers = [
        pod.grace
            .map(|seconds| ("grace-seconds", seconds.to_string())),
        (!probes.is_empty()).then_some(("probe-bytes", probes)),
        (pod.stage == Stage::Last).then(|| ("last-pod", "true".into())),
    ];
    Ok((AppendHeaders(headers.into_iter().flatten()), word))
}

/// Only a terminating pod's first report counts.
async fn tell(
    State(port): State<Arc<Port>>,
    Path(uid): Path<String>,
    Query(report): Query<Report>,
) -> StatusCode {
    let Some(entry) = port.pods.get(&uid) else {
        return StatusCode::NOT_FOUND;
    };
    let pod = entry.pod.borrow().clone();
    let is_terminating =
        pod.stage != Stage::Running || entry.seen_terminating.load(Ordering::Relaxed);
    if !is_terminating || entry.reported.swap(true, Ordering::Relaxed) {
        return StatusCode::CONFLICT;
    }
    let services = report::services_of(&pod, &port.catalog.read());
    report.count(&pod, &services, &port.metrics);
    let events = report.events(&pod, &services);
    for event in events {
        port.metrics.announced(&event);
        port.recorder.record(event);
    }
    StatusCode::NO_CONTENT
}
