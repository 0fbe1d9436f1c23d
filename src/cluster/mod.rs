//! The API server: watches into the slim index, and the writes that go back.

pub mod api;
pub mod client;
pub mod conditions;
pub mod events;
pub mod freshness;
pub mod groups;
pub(crate) mod hooked;
pub mod lease;
pub mod records;
pub mod watch;

use std::sync::Arc;

use crate::app::model::settings::catalog::Catalog;

/// The webhook's catalog. The watches write it directly, so a busy controller never makes it stale.
pub type SharedCatalog = Arc<parking_lot::RwLock<Catalog>>;
