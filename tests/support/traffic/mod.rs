//! Clients, servers, and what stands between them.

pub mod http;
pub mod kinds;
pub mod load;
pub mod relay;
pub mod server;
