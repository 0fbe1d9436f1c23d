//! Tests on a real cluster, one module a behaviour. `lab/test` runs them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod support;

mod bad_reviews;
mod blue_green;
mod dead_nodes;
mod gate_table;
mod harness;
mod injection;
mod late_readiness;
mod probe;
mod released;
mod rollout;
mod termination;
mod tolerance;
