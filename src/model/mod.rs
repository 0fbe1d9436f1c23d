//! What readygate knows and how it decides. No I/O and no clock: every rule is handed `now`.

// The features.
pub mod drain;
pub mod early;
pub mod gate;
pub mod group;
pub mod pool;
pub mod settings;

// What they all work with.
pub mod duration;
pub mod key;
pub mod labels;
pub mod links;
pub mod names;
pub mod pod;
pub mod service;
pub mod transport;
pub mod turns;
