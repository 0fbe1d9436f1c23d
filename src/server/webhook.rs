//! The HTTPS routes: HTTP around [`admission::review`], which decides.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode, Version};
use axum::response::Response;
use axum::routing::post;
use tokio::sync::watch;

use super::body::{Reader, Unread};
use super::health::Health;
use crate::admission::{self, Answer, BadReview, Route};
use crate::cluster::SharedCatalog;
use crate::metrics::Metrics;

/// How long a review waits for the first list. Well inside the webhook's own timeout.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);

struct Webhook {
    catalog: SharedCatalog,
    synced: watch::Receiver<bool>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    reader: Reader,
}

/// Why there is no answer. The API server then admits the object unchanged.
#[derive(Debug, thiserror::Error)]
enum Unanswered {
    #[error(transparent)]
    Unread(#[from] Unread),
    #[error("{0}")]
    Bad(BadReview),
    #[error("readygate has not listed the cluster yet")]
    NotSynced,
}

pub fn routes(
    catalog: SharedCatalog,
    synced: watch::Receiver<bool>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
) -> Router {
    let healthz = super::admin::healthz(health.clone());
    let reader = Reader::default();
    let pods = Arc::new(Webhook {
        catalog,
        synced,
        health,
        metrics,
        reader,
    });
    let services = pods.clone();
    Router::new()
        .route(
            "/mutate/pods",
            post(move |request| pods.handle(Route::Pods, "pods", request)),
        )
        .route(
            "/mutate/services",
            post(move |request| services.handle(Route::Services, "services", request)),
        )
        .route("/healthz", healthz)
        // Builds each handler's service now, and not for every request.
        .with_state(())
}

impl Webhook {
    async fn handle(
        self: Arc<Self>,
        route: Route,
        name: &'static str,
        request: Request,
    ) -> Response {
        let began = Instant::now();
        let version = request.version();
        let (outcome, mut response) = match self.answer(route, request).await {
            Ok(Answer { body, patched }) => (
                if patched { "patched" } else { "unchanged" },
                respond(StatusCode::OK, "application/json", body),
            ),
            Err(error) => {
                tracing::warn!(route = name, %error, "a review got no answer");
                let (outcome, status) = error.classify();
                let text = format!("{error}\n").into_bytes();
                (outcome, respond(status, "text/plain; charset=utf-8", text))
            }
        };
        // The API server does not retry a POST that meets a closing connection, so its
        // connections are ended between requests. HTTP/2 has GOAWAY for that.
        if self.health.is_shutting_down() && version < Version::HTTP_2 {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.metrics.admission(name, outcome, began.elapsed());
        response
    }

    async fn answer(&self, route: Route, request: Request) -> Result<Answer, Unanswered> {
        let review = self.reader.read(request.into_body()).await?;
        if !*self.synced.borrow() {
            let mut synced = self.synced.clone();
            let waited =
                tokio::time::timeout(SYNC_TIMEOUT, synced.wait_for(|synced| *synced)).await;
            if !matches!(waited, Ok(Ok(_))) {
                return Err(Unanswered::NotSynced);
            }
        }
        admission::review(route, &review.bytes, &self.catalog.read()).map_err(Unanswered::Bad)
    }
}

impl Unanswered {
    fn classify(&self) -> (&'static str, StatusCode) {
        match self {
            Self::Unread(Unread::TooLarge) => ("too_large", StatusCode::PAYLOAD_TOO_LARGE),
            Self::Unread(Unread::TooSlow) => ("too_slow", StatusCode::REQUEST_TIMEOUT),
            Self::Unread(Unread::Broken) | Self::Bad(_) => ("malformed", StatusCode::BAD_REQUEST),
            Self::NotSynced => ("not_synced", StatusCode::SERVICE_UNAVAILABLE),
        }
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: Vec<u8>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
