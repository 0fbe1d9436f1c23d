//! Tests on three real workers. `make test-nodes` runs them.

mod dead;
mod drains;
mod local;
mod workers;
