//! Each kind of balancer, and the Balancer object.

mod aws_faults;
mod aws_observe;
mod aws_register;
mod balancer_instances;
mod balancer_schema;
mod cluster_dns;
mod gateway_api;
mod gcp;
mod haproxy_client;
mod haproxy_connections;
mod haproxy_setup;
mod ingress;
