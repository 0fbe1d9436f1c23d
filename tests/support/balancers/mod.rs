//! Real balancers on the node, and their Balancer objects.

pub mod haproxy;
pub mod ingress;
pub mod registrar;
pub mod targets;
