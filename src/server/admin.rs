//! The plain HTTP routes, for the kubelet and Prometheus.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::RawQuery;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get};

use super::health::Health;
use crate::app::cluster::watch::Staleness;
use crate::app::fence::Fence;
use crate::app::metrics::{self, Metrics};

pub fn routes(
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    fence: Fence,
    staleness: Staleness,
) -> Router {
    let scrape = move || async move {
        metrics.leader(fence.check().is_ok());
        metrics.stale_watches(&staleness.stale());
        ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.encode())
    };
    Router::new()
        .route("/healthz", healthz(health.clone()))
        .route(
            "/readyz",
            get(move |RawQuery(query)| async move { health.readiness().render(query.as_deref()) }),
        )
        .route("/metrics", get(scrape))
}

/// Served on both ports.
pub fn healthz(health: Arc<Health>) -> MethodRouter {
    get(
        move |RawQuery(query)| async move { health.liveness(Instant::now()).render(query.as_deref()) },
    )
}
