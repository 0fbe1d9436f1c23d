//! What readygate knows and how it decides. No I/O and no clock: every rule is handed `now`.

pub mod listing;
pub mod pool_name;
