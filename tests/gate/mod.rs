//! When a new pod becomes Ready.

mod late_readiness;
mod probe;
mod reasons;
mod released;
mod rollout;
mod tolerance;
