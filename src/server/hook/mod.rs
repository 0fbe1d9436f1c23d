//! The hook's port: it tells a pod's hook whether the pod may stop, and takes the hook's report.
//!
//! A pod's UID is both its name here and its credential. `hook/src/readygate.rs` is the other end,
//! which runs in pods that outlive a release, so these routes and words stay as they are.

mod live;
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
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use self::live::{Found, Reader};
use self::report::Report;
use crate::app::cluster::SharedCatalog;
use crate::app::cluster::api::Api;
use crate::app::cluster::events::Recorder;
use crate::app::cluster::hooked::{Entry, HookedPods};
use crate::app::cluster::lease::Leadership;
use crate::app::metrics::Metrics;
use crate::app::model::drain::hooked_pod::Stage;

/// One address may be a whole node's pods.
pub const CONNECTIONS_FOR_EACH_PEER: usize = 128;
/// How long a question about a held pod waits for its release.
const HOLD: Duration = Duration::from_secs(1);
/// Half of a listener's connections. Further questions are answered at once.
const MAX_WAITING: usize = 512;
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
    waiting: Semaphore,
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
            waiting: Semaphore::new(MAX_WAITING),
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

    async fn answer(&self, entry: &Entry) -> &'static str {
        let mut watched = entry.pod.subscribe();
        let (turn, place) = (entry.turn.try_lock(), self.waiting.try_acquire());
        let (Ok(mut next_read), Ok(_place)) = (turn, place) else {
            return self.word(watched.borrow().stage);
        };
        // The watch may be behind the kubelet's, so only a live read can say that the pod goes on.
        let pod = watched.borrow().clone();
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
        let _ = timeout(HOLD, watched.wait_for(|pod| pod.stage == Stage::Released)).await;
        self.word(watched.borrow().stage)
    }

    fn word(&self, stage: Stage) -> &'static str {
        match stage {
            Stage::Released => RELEASED,
            Stage::Held if self.leadership.is_held() => HELD,
            Stage::Held | Stage::Running => UNSURE,
        }
    }
}

async fn ask(
    State(port): State<Arc<Port>>,
    Path(uid): Path<String>,
) -> Result<impl IntoResponse, StatusCode> {
    let entry = port.pods.get(&uid).ok_or(StatusCode::NOT_FOUND)?;
    let word = port.answer(&entry).await;
    let grace = entry.pod.borrow().grace;
    Ok((grace.map(|seconds| [("grace-seconds", seconds)]), word))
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
    port.metrics
        .hook_ended(report.end.label(), report.took(pod.range));
    let events = report.events(&pod, &port.catalog.read());
    for event in events {
        port.metrics.announced(&event);
        port.recorder.record(event);
    }
    StatusCode::NO_CONTENT
}
