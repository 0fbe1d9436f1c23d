//! The cluster, and the objects in it.

pub mod api;
pub mod kubeconfig;
pub mod namespace;
pub mod paper;
pub mod pod;
pub mod second_cluster;
pub mod watch;
pub mod workload;
