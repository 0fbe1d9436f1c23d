//! Pods that become Ready together.

mod members;
