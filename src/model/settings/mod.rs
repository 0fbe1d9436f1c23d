//! What users and administrators wrote, and what a Service asks for as a result.

pub mod annotations;
pub mod catalog;
pub mod discovery;
pub mod plan;
pub mod probing;
mod selector_index;
#[cfg(test)]
mod tests;
