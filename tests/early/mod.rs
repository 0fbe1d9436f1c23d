//! Early endpoints, which show a balancer the pods that are not Ready yet.

mod slices;
