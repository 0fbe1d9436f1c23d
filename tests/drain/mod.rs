//! How a pod leaves.

mod hook_alone;
mod hook_doubts;
mod hook_drain;
mod hook_pods;
mod hook_traffic;
mod only_replica;
mod successors;
mod termination;
