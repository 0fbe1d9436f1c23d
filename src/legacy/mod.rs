//! The released Rust names, and nothing else. `public.txt` lists them.
//!
//! An item that is unchanged is re-exported. A type that had to change is copied here in its released
//! shape, and its functions convert and call the program's own.

#[macro_use]
mod convert;

mod calls;
mod catalog;
mod early;
mod engine;
mod events;
mod gate;
mod index;
mod json;
mod plan;
mod pod;
mod record;
mod run;
mod service;
#[cfg(test)]
mod tests;

pub use crate::app::{api, balancer, cli, clock, fence, install, metrics};

pub mod admission {
    pub use super::run::review;
    pub use crate::app::admission::{Answer, BadReview, Route};
}

pub mod cluster {
    pub use super::catalog::SharedCatalog;
    pub use crate::app::cluster::{api, client, lease};

    pub mod conditions {
        pub use crate::app::clock::in_seconds;
        pub use crate::legacy::calls::{confirm_release, patch, write_gates as write};
    }

    pub mod events {
        pub use crate::legacy::events::{Event, Recorder, record_all};
    }

    pub mod freshness {
        pub use crate::legacy::calls::verify;
        pub use crate::legacy::index::beliefs;
    }

    pub mod groups {
        pub use crate::app::model::group::object::{differs_in_body, owners};
        pub use crate::legacy::calls::{wanted_group as wanted, write_group as write};
    }

    pub mod index {
        pub use crate::app::index::{Links, Seen};
        pub use crate::legacy::index::{Change, Index};
    }

    pub mod records {
        pub use crate::app::wire::record::LABEL;
        pub use crate::legacy::record::{StoredRecord, load, save};
    }

    pub mod watch {
        pub use crate::legacy::run::{News, start};
    }

    pub mod write {
        pub use crate::legacy::engine::{Outcome, Write, Writer};
    }
}

pub mod controller {
    pub use super::run::{Setup, control as run};
    pub use crate::app::controller::protocol::Subject;

    pub mod desk {
        pub use crate::legacy::engine::{Action, Message};
    }

    pub mod engine {
        pub use crate::app::controller::engine::Census;
        pub use crate::legacy::engine::Engine;
    }

    pub mod polls {
        pub use crate::app::controller::protocol::{Demand, PollId, Report};
    }
}

pub mod model {
    pub use crate::app::model::gate::pacing;
    pub use crate::app::model::pool::{balancer, listing, pool_name, verdict};
    pub use crate::app::model::settings::discovery;
    pub use crate::app::model::{duration, key, labels, names};

    pub mod annotations {
        pub use crate::app::model::settings::annotations::{Choice, Pools, Scope, problem};
        pub use crate::legacy::service::Annotations;
    }

    pub mod catalog {
        pub use crate::app::model::settings::discovery::Cloud;
        pub use crate::app::model::settings::wants::Wants;
        pub use crate::legacy::catalog::{Catalog, Settings};
    }

    pub mod early {
        pub use crate::app::model::early::{Endpoint, Shape, SlicePort, Wanted};
        pub use crate::legacy::early::{Edit, Slice, edits, source, wanted};
    }

    pub mod gate {
        pub use crate::app::model::gate::{Decision, PATIENCE, Reason, Stopwatch};
        pub use crate::legacy::gate::{Facts, confirms, decide, screen, waiting_since};
    }

    pub mod group {
        pub use crate::app::model::group::Tally;
        pub use crate::legacy::gate::decide_group as decide;
        pub use crate::legacy::pod::Membership;
    }

    pub mod plan {
        pub use crate::app::model::settings::plan::{Fault, Judge, Missing, Route};
        pub use crate::legacy::plan::{Plan, namespace_problems};
    }

    pub mod pod {
        pub use crate::app::model::pod::{Condition, Gate, NamedPort, Phase};
        pub use crate::legacy::pod::Pod;
    }

    pub mod record {
        pub use crate::app::model::pool::record::{Entry, OVERLAP, PoolId, Stage};
        pub use crate::legacy::record::{Claim, Present, Record, StoredRecord};
    }

    pub mod service {
        pub use crate::app::model::service::{Family, Port, PortRef, Protocol};
        pub use crate::legacy::service::{Namespace, Node, Service};
    }

    pub mod target {
        pub use crate::app::model::pool::target::spare_the_last;
        pub use crate::legacy::service::is_fit;
    }
}

pub mod server {
    pub use super::run::{Options, serve as run};
    pub use crate::app::server::Address;
}

pub mod wire {
    pub use crate::app::wire::{NetworkEndpointGroup, Resource, TargetGroupBinding, Wire};

    pub mod json {
        pub use crate::app::wire::json::{
            Condition, NumberOrName, Pairs, ReadinessGate, Text, or_default,
        };
        pub use crate::legacy::json::{Metadata, Object, Owner};
    }

    pub mod slice {
        pub use crate::legacy::early::encode;
    }
}
