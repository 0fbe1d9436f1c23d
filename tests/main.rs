//! Tests on a real cluster: a folder for each feature, and a file for each behaviour. `lab/test` runs them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod support;

mod balancers;
mod cli;
mod drain;
mod early;
mod faults;
mod gate;
mod group;
mod harness;
mod install;
mod nodes;
mod pool;
mod settings;
