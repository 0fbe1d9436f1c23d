//! A balancer's pools: what they list, and what readygate puts into them.

pub mod balancer;
pub mod census;
pub mod contents;
pub mod kind;
pub mod listing;
pub mod order;
pub mod pool_name;
pub mod record;
pub mod registration;
pub mod target;
#[cfg(test)]
mod tests;
pub mod verdict;
