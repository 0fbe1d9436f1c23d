//! Readiness gates and drain delays that follow the load balancer.
//!
//! The library exists for the binary, its tests and its benchmark; the supported interface is the
//! one in the manual. All that is public here comes from `legacy`.

#![warn(unnameable_types)]

mod legacy;
pub use legacy::*;

/// The program. Data flows one way: `cluster` watches into the `index`, `model` decides, and
/// `controller` writes.
///
/// The released names occupy the crate's root, so the folders of `src/` are mounted one level down.
#[path = "."]
mod app {
    pub mod admission;
    pub mod api;
    pub mod balancer;
    pub mod cli;
    pub mod clock;
    pub mod cluster;
    pub mod controller;
    pub mod fence;
    pub mod index;
    pub mod install;
    pub mod metrics;
    pub mod model;
    pub mod server;
    pub mod wire;

    #[cfg(test)]
    pub mod fixtures;
    #[cfg(test)]
    pub mod layers;
}
