//! The harness. It runs on the lab's node, and panics with a diagnostic when a step fails.

#![allow(dead_code, unused_imports)]

mod balancers;
pub mod cloud;
mod cluster;
pub mod commands;
pub mod drain;
pub mod example;
pub mod faults;
pub mod install;
pub mod lab;
pub mod mistake;
pub mod outside;
pub mod process;
mod traffic;
mod turn;
pub mod wait;

pub use balancers::*;
pub use cluster::*;
pub use traffic::*;

pub use haproxy::Haproxy;
pub use lab::{Lab, NODE_IP, unique_address, unique_port};
pub use load::Load;
pub use mistake::Mistake;
pub use namespace::Namespace;
pub use paper::PaperNode;
pub use pod::{Condition, Pod};
pub use process::{Output, Process, kubectl, readygate};
pub use serde_json::{Value, json};
pub use server::{Reply, Request, Server};
pub use wait::{eventually, seconds, stays, wait_for, wait_until};
pub use workload::{Workload, service};
