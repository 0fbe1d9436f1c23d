//! Tests on a real cluster, one module a behaviour. `lab/test` runs them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod support;

mod harness;
