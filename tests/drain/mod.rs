//! How a pod leaves.

mod hook_alone;
mod hook_doubts;
mod hook_drain;
mod hook_fit;
mod hook_pods;
mod hook_traffic;
mod image_volume;
mod only_replica;
mod successors;
mod termination;
