//! The `traefik` kind: one HTTP service, from Traefik's API.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use url::{Host, Url};

use super::call::{json_object, quote};
use super::endpoint::Endpoints;
use super::web::{self, Fetch, Reply, Web};
use super::{Instance, Pool};
use crate::app::api::balancer::UrlsSpec;
use crate::app::model::pool::listing::{Failure, Listing, State};

const API: &str = "Traefik's API";
/// The first release that reads EndpointSlices, as major and minor.
const OLDEST: (u32, u32) = (3, 1);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Service {
    status: String,
    #[serde(default)]
    error: Vec<String>,
    load_balancer: Option<LoadBalancer>,
    /// By URL. Traefik fills it in when a router starts to use the service.
    #[serde(default)]
    server_status: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct LoadBalancer {
    servers: Option<Vec<Server>>,
}

#[derive(Deserialize)]
struct Server {
    #[serde(default)]
    url: String,
    weight: Option<i64>,
    /// A terminating endpoint, kept only for its sticky sessions.
    #[serde(default)]
    fenced: bool,
}

#[derive(Deserialize)]
struct Problem {
    message: String,
}

#[derive(Deserialize)]
struct Version {
    #[serde(rename = "Version")]
    text: String,
}

impl Version {
    /// A build with no number, such as `dev`, is taken to be new.
    fn is_too_old(&self) -> bool {
        let mut numbers = self.text.trim_start_matches('v').split('.').map(str::parse);
        matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST)
    }
}

/// Reads the reply to `/api/http/services/NAME@PROVIDER`.
pub fn parse(body: &[u8]) -> Result<Listing, Failure> {
    let service: Service = json_object(body)?;
    let Some(balancer) = &service.load_balancer else {
        return Err(Failure::UnknownPool(
            "this Traefik service has no servers of its own: name the one that it forwards to"
                .into(),
        ));
    };
    let mut listing = Listing::default();
    for server in balancer.servers.iter().flatten() {
        if let Some(address) = address_of(&server.url) {
            let (state, words) = judge(&service, server);
            listing.add(address, state, quote(&words));
        }
    }
    Ok(listing)
}

fn judge(service: &Service, server: &Server) -> (State, String) {
    if service.status == "disabled" {
        let errors = service.error.join("; ");
        return (State::Unhealthy, format!("service disabled: {errors}"));
    }
    match service.server_status.get(&server.url).map(String::as_str) {
        _ if server.fenced => (State::Draining, "fenced".into()),
        Some("UP") if server.weight == Some(0) => (State::Unhealthy, "UP, with weight 0".into()),
        Some("UP") => (State::Healthy, "UP".into()),
        Some(other) => (State::Unhealthy, other.into()),
        None => (State::Initial, "no router uses the service".into()),
    }
}

/// `None` for a server that has a name and so is no pod.
fn address_of(url: &str) -> Option<SocketAddr> {
    let url = Url::parse(url).ok()?;
    let ip = match url.host()? {
        Host::Ipv4(ip) => ip.into(),
        Host::Ipv6(ip) => ip.into(),
        // Under a scheme that it does not know, such as h2c, the parser leaves the host as text.
        Host::Domain(text) => text.parse().ok()?,
    };
    let port = url.port_or_known_default().unwrap_or(80);
    Some(SocketAddr::new(ip, port))
}

/// Reads a 404. Traefik also sends one when its API is off, which says nothing about the pool.
pub fn parse_not_found(body: &[u8]) -> Failure {
    match json_object::<Problem>(body) {
        Ok(problem) if problem.message.starts_with("service not found") => Failure::UnknownPool(
            "Traefik has no such service; it drops one that has no endpoints".into(),
        ),
        _ => web::not_the_api(API),
    }
}

pub(super) fn endpoints(spec: &UrlsSpec) -> Endpoints {
    web::endpoints(spec, Fetch::EachPool, web::parse_url, |web, base, _| {
        Arc::new(Traefik { web, base })
    })
}

struct Traefik {
    web: Web,
    base: Url,
}

#[async_trait]
impl Instance for Traefik {
    async fn ping(&self) -> Result<(), Failure> {
        let reply = self.web.get(web::below(&self.base, "api/version")).await?;
        let version: Version = json_object(&reply.of(API)?)?;
        if version.is_too_old() {
            let (found, (major, minor)) = (quote(&version.text), OLDEST);
            return Err(Failure::Unreachable(format!(
                "Traefik {found} is too old: before {major}.{minor} it reads no EndpointSlices, so a route to early endpoints has no servers"
            )));
        }
        Ok(())
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        let name = web::escape(&pool.name);
        let url = web::below(&self.base, &format!("api/http/services/{name}"));
        match self.web.get(url).await? {
            Reply::Found(body) => parse(&body),
            Reply::NotFound(body) => Err(parse_not_found(&body)),
        }
    }
}
