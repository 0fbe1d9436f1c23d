//! The balancers' pools: reading them, filling them, and saying whether their Balancers answer.

pub mod nudges;
pub mod polls;
pub mod reachable;
pub mod register;
