//! The released Rust names.

pub use crate::app::{
    admission, api, balancer, cli, clock, cluster, controller, fence, install, metrics, server,
    wire,
};

pub mod model {
    pub use crate::app::model::gate::pacing;
    pub use crate::app::model::pool::balancer;
    pub use crate::app::model::pool::listing;
    pub use crate::app::model::pool::pool_name;
    pub use crate::app::model::pool::record;
    pub use crate::app::model::pool::target;
    pub use crate::app::model::pool::verdict;
    pub use crate::app::model::settings::annotations;
    pub use crate::app::model::settings::catalog;
    pub use crate::app::model::settings::discovery;
    pub use crate::app::model::settings::plan;
    pub use crate::app::model::{duration, early, gate, group, key, labels, names, pod, service};
}
