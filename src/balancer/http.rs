//! The `http` kind: any balancer, through an adapter that lists a pool as JSON.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use url::Url;

use super::call::{json_object, quote};
use super::endpoint::Endpoints;
use super::web::{self, Fetch, Reply, Web};
use super::{Instance, Pool};
use crate::app::api::balancer::UrlsSpec;
use crate::app::model::pool::listing::{Failure, Listing, Remnant, State};

const PLACEHOLDER: &str = "{pool}";

/// An adapter has no other route, so a ping asks for this pool, and a 404 is a good answer.
const PING_POOL: &str = "readygate-ping";

#[derive(Deserialize)]
struct Targets {
    /// Required, but Go writes an empty slice as `null`.
    #[serde(deserialize_with = "Option::deserialize")]
    targets: Option<Vec<Target>>,
}

#[derive(Deserialize)]
struct Target {
    address: IpAddr,
    port: u16,
    state: TargetState,
    reason: Option<String>,
    /// Any other value is passed over: an adapter may have had a field of this name of its own.
    #[serde(default)]
    connections: serde_json::Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum TargetState {
    Healthy,
    Initial,
    Unhealthy,
    Draining,
    Unchecked,
}

/// Reads an adapter's reply. One bad target spoils all of it.
pub fn parse(body: &[u8]) -> Result<Listing, Failure> {
    let mut listing = Listing::default();
    for target in json_object::<Targets>(body)?.targets.unwrap_or_default() {
        let (state, name) = match target.state {
            TargetState::Healthy => (State::Healthy, "healthy"),
            TargetState::Initial => (State::Initial, "initial"),
            TargetState::Unhealthy => (State::Unhealthy, "unhealthy"),
            TargetState::Draining => (State::Draining, "draining"),
            TargetState::Unchecked => (State::Unchecked, "unchecked"),
        };
        let words = match quote(&target.reason.unwrap_or_default()).as_str() {
            "" if state == State::Healthy => String::new(),
            "" => name.to_owned(),
            reason => format!("{name}: {reason}"),
        };
        let address = SocketAddr::new(target.address, target.port);
        listing.add(address, state, words);
        if let (State::Draining, Some(connections)) = (state, target.connections.as_u64()) {
            listing.add_remnant(address, Remnant::counted(connections));
        }
    }
    Ok(listing)
}

/// Checks a URL with `{pool}` in it, and returns one of the URLs that it stands for.
fn check_template(template: &str) -> Result<Url, String> {
    let (one, other) = (fill(template, "1")?, fill(template, "2")?);
    if one == other || one.origin() != other.origin() {
        return Err("the URL must have {pool} in its path or query, and nowhere else".into());
    }
    Ok(one)
}

fn fill(template: &str, pool: &str) -> Result<Url, String> {
    web::parse_url(&template.replace(PLACEHOLDER, &web::escape(pool)))
}

pub(super) fn endpoints(spec: &UrlsSpec) -> Endpoints {
    web::endpoints(spec, Fetch::EachPool, check_template, |web, _, text| {
        Arc::new(Adapter {
            web,
            template: text.into(),
        })
    })
}

struct Adapter {
    web: Web,
    /// It has passed [`check_template`].
    template: String,
}

impl Adapter {
    async fn list(&self, pool: &str) -> Result<Option<Listing>, Failure> {
        let url = fill(&self.template, pool).map_err(Failure::Unreachable)?;
        match self.web.get(url).await? {
            Reply::Found(body) => parse(&body).map(Some),
            Reply::NotFound(_) => Ok(None),
        }
    }
}

#[async_trait]
impl Instance for Adapter {
    async fn ping(&self) -> Result<(), Failure> {
        self.list(PING_POOL).await.map(drop)
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        let unknown = || Failure::UnknownPool("the adapter has no such pool (HTTP 404)".into());
        self.list(&pool.name).await?.ok_or_else(unknown)
    }
}
