//! The custom resources of `readygate.io/v1alpha1`. Their CRDs are generated from these types.

pub mod balancer;
pub mod group;
