//! Something around readygate fails or misbehaves.

mod api_outage;
mod bad_reviews;
mod balancer_faults;
mod failover;
mod large_objects;
mod neighbours;
mod slow_watches;
