//! Tests on a real cluster, one module a behaviour. `lab/test` runs them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod support;

mod api_outage;
mod bad_reviews;
mod balancer_faults;
mod blue_green;
mod certificates;
mod dead_nodes;
mod failover;
mod gate_table;
mod groups;
mod harness;
mod injection;
mod late_readiness;
mod probe;
mod released;
mod rollout;
mod serving;
mod shared_pools;
mod termination;
mod tolerance;
mod upgrade;
