//! Which pods are in a balancer's pool, and who put them there.

mod blue_green;
mod ipv6;
mod mistakes;
mod records;
mod shared_pools;
mod stranded;
