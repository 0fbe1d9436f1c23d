//! The HTTPS routes: HTTP around [`admission::review`], which decides.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode, Version};
use axum::response::Response;
use axum::routing::post;
use bytes::Bytes;
use tokio::sync::watch;

use super::body::{Reader, Unread};
use super::health::Health;
use super::inquiry::Inquiries;
use crate::app::admission::{self, Answer, BadReview, Followup, Route};
use crate::app::cluster::SharedCatalog;
use crate::app::metrics::Metrics;

/// How long a review waits for the first list. Well inside the webhook's own timeout.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);

struct Webhook {
    catalog: SharedCatalog,
    synced: watch::Receiver<bool>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    reader: Reader,
    inquiries: Arc<Inquiries>,
}

/// One of the webhook configuration's webhooks.
#[derive(Clone, Copy)]
struct Hook {
    route: Route,
    /// Its `route` in the metrics.
    name: &'static str,
    /// Its `failurePolicy` is `Fail`, so the API server refuses an object that gets no answer.
    required: bool,
}

/// Why a review was not decided.
#[derive(Debug, thiserror::Error)]
enum Undecided {
    #[error(transparent)]
    Unread(#[from] Unread),
    /// With the review.
    #[error("{0}")]
    Bad(BadReview, Bytes),
    #[error("readygate has not listed the cluster yet")]
    NotSynced,
}

pub fn routes(
    catalog: SharedCatalog,
    synced: watch::Receiver<bool>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    inquiries: Inquiries,
) -> Router {
    let healthz = super::admin::healthz(health.clone());
    let webhook = Arc::new(Webhook {
        catalog,
        synced,
        health,
        metrics,
        reader: Reader::default(),
        inquiries: Arc::new(inquiries),
    });
    let handler = |route, name, required| {
        let (webhook, hook) = (
            webhook.clone(),
            Hook {
                route,
                name,
                required,
            },
        );
        post(move |request| webhook.handle(hook, request))
    };
    Router::new()
        .route("/mutate/pods", handler(Route::Pods, "pods", false))
        .route("/mutate/required-pods", handler(Route::Pods, "pods", true))
        .route(
            "/mutate/services",
            handler(Route::Services, "services", false),
        )
        .route("/healthz", healthz)
        // Builds each handler's service now, and not for every request.
        .with_state(())
}

impl Webhook {
    async fn handle(self: Arc<Self>, hook: Hook, request: Request) -> Response {
        let began = Instant::now();
        let version = request.version();
        let (outcome, mut response) = match self.answer(hook, request.into_body()).await {
            Ok(Answer { body, patched }) => (
                if patched { "patched" } else { "unchanged" },
                respond(StatusCode::OK, "application/json", body),
            ),
            Err(error) => {
                tracing::warn!(route = hook.name, %error, "a review was not decided");
                (error.classify().0, error.into_response(hook))
            }
        };
        // The API server does not retry a POST that meets a closing connection, so its
        // connections are ended between requests. HTTP/2 has GOAWAY for that.
        if self.health.is_shutting_down() && version < Version::HTTP_2 {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.metrics.admission(hook.name, outcome, began.elapsed());
        response
    }

    async fn answer(&self, hook: Hook, body: Body) -> Result<Answer, Undecided> {
        // Before the body is read: a whole review counts against no budget, so it must not wait.
        if !*self.synced.borrow() {
            let mut synced = self.synced.clone();
            let waited =
                tokio::time::timeout(SYNC_TIMEOUT, synced.wait_for(|synced| *synced)).await;
            if !matches!(waited, Ok(Ok(_))) {
                return Err(Undecided::NotSynced);
            }
        }
        let review = self.reader.read(body, hook.required).await?;
        let followup = match hook.route {
            Route::Pods => None,
            Route::Services => Followup::read(&review.bytes, &self.catalog.read()),
        };
        if let Some(followup) = followup {
            drop(review);
            // Boxed, so that a pod's review does not pay for the size of this future.
            let answer = Box::pin(self.follow_up(followup)).await;
            return answer.map_err(|error| Undecided::Bad(error, Bytes::new()));
        }
        admission::review(hook.route, &review.bytes, &self.catalog.read())
            .map_err(|error| Undecided::Bad(error, review.bytes))
    }

    async fn follow_up(&self, review: Followup) -> Result<Answer, BadReview> {
        let service = review.service.clone();
        if review.is_inquiry {
            let reply = self.inquiries.reply(service.key.clone()).await;
            return review.answer_inquiry(&reply);
        }
        let lookups = &self.inquiries.lookups;
        let warning = lookups.read(move |index| admission::unprotected_pods(&service, index));
        review.answer_with_warning(warning.await.flatten())
    }
}

impl Undecided {
    /// A pod that no replica could ever read is let in. One that another try may gate is not.
    fn into_response(self, hook: Hook) -> Response {
        let opening: &[u8] = match &self {
            Self::Unread(Unread::TooLarge(opening)) => opening,
            Self::Bad(_, review) => review,
            _ => &[],
        };
        let why = self.to_string();
        if hook.required
            && let Some(answer) = admission::admit_unread(opening, &why)
        {
            return respond(StatusCode::OK, "application/json", answer.body);
        }
        let text = format!("{why}\n").into_bytes();
        respond(self.classify().1, "text/plain; charset=utf-8", text)
    }

    fn classify(&self) -> (&'static str, StatusCode) {
        match self {
            Self::Unread(Unread::TooLarge(_)) => ("too_large", StatusCode::PAYLOAD_TOO_LARGE),
            Self::Unread(Unread::TooSlow) => ("too_slow", StatusCode::REQUEST_TIMEOUT),
            Self::Unread(Unread::Broken) | Self::Bad(..) => ("malformed", StatusCode::BAD_REQUEST),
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
