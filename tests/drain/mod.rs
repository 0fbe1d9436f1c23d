//! How a pod leaves.

mod hook_doubts;
mod hook_drain;
mod hook_pods;
mod only_replica;
mod termination;
