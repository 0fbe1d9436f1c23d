//! A local Compute Engine API. A request or reply that departs from Google's description fails the test.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::discovery_document::{Call, DOCUMENT, check, check_request, kind};
use crate::support::{Reply, Request, Server};

pub const PROJECT: &str = "example-project";
/// So small that every test pages.
const PAGE: usize = 2;

type Objection = Box<dyn Fn(&Request) -> Option<Reply> + Send>;

#[derive(Default)]
struct Project {
    /// By zone and name.
    groups: BTreeMap<(String, String), Vec<Value>>,
    objection: Option<Objection>,
    violations: Vec<String>,
}

pub struct Compute {
    pub server: Server,
    project: Arc<Mutex<Project>>,
}

impl Compute {
    pub fn start() -> Self {
        LazyLock::force(&DOCUMENT);
        let project = Arc::<Mutex<Project>>::default();
        let shared = project.clone();
        let server = Server::start(move |request| shared.lock().answer(request));
        Self { server, project }
    }

    /// A Balancer's spec that sends no credentials.
    pub fn spec(&self) -> Value {
        json!({"gcp": {"project": PROJECT, "endpoint": self.server.url(), "auth": "None"}})
    }

    /// Creates or replaces a group in one zone.
    pub fn set(&self, zone: &str, name: &str, endpoints: impl IntoIterator<Item = Value>) {
        let groups = &mut self.project.lock().groups;
        groups.insert((zone.into(), name.into()), endpoints.into_iter().collect());
    }

    /// From now on, a reply from `objection` stands in for the usual one.
    pub fn object(&self, objection: impl Fn(&Request) -> Option<Reply> + Send + 'static) {
        self.project.lock().objection = Some(Box::new(objection));
    }
}

impl Drop for Compute {
    fn drop(&mut self) {
        let violations = std::mem::take(&mut self.project.lock().violations);
        println!("--- departures from the discovery document: {violations:#?}");
        assert!(violations.is_empty() || thread::panicking());
    }
}

/// An endpoint, with the word of one backend service for each of `states`.
pub fn endpoint(address: SocketAddr, states: &[&str]) -> Value {
    let endpoint = json!({"instance": "node", "ipAddress": address.ip(), "port": address.port()});
    let health = |(state, n): (&&str, u8)| {
        let service = link(&format!("global/backendServices/backend-{n}"));
        json!({"backendService": {"backendService": service}, "healthState": state})
    };
    let healths: Vec<Value> = states.iter().zip(1..).map(health).collect();
    match healths[..] {
        [] => json!({"networkEndpoint": endpoint}),
        _ => json!({"networkEndpoint": endpoint, "healths": healths}),
    }
}

pub fn link(path: &str) -> String {
    format!("https://www.googleapis.com/compute/v1/projects/{PROJECT}/{path}")
}

/// The discovery document does not describe errors.
pub fn error(code: u16, reason: &str, message: &str) -> Reply {
    let errors = json!([{"domain": "global", "reason": reason, "message": message}]);
    Reply::json(
        code,
        &json!({"error": {"code": code, "message": message, "errors": errors}}),
    )
}

impl Project {
    fn answer(&mut self, request: &Request) -> Reply {
        if let Some(reply) = self.objection.as_ref().and_then(|object| object(request)) {
            return reply;
        }
        self.checked(request).unwrap_or_else(|why| {
            self.violations
                .push(format!("{} {}: {why}", request.method, request.path));
            error(400, "invalid", &why)
        })
    }

    fn checked(&self, request: &Request) -> Result<Reply, String> {
        let call = check_request(request)?;
        let reply = match call.method["id"].as_str().unwrap() {
            _ if call.parameters["project"] != PROJECT => None,
            "compute.networkEndpointGroups.listNetworkEndpoints" => self.endpoints(&call),
            "compute.networkEndpointGroups.aggregatedList" => Some(self.groups(&call)),
            other => return Err(format!("{other} is not among the documented rights")),
        };
        let Some(mut reply) = reply else {
            return Ok(error(404, "notFound", "The resource was not found"));
        };
        reply["kind"] = kind(call.method).clone();
        check(&reply, &call.method["response"])?;
        Ok(Reply::json(200, &reply))
    }

    fn endpoints(&self, call: &Call) -> Option<Value> {
        let text = |name| call.parameters[name].as_str().unwrap().to_owned();
        let all = self
            .groups
            .get(&(text("zone"), text("networkEndpointGroup")))?;
        Some(page(call, all, |endpoints| {
            let shown = |endpoint: &Value| match call.body["healthStatus"].as_str() {
                Some("SHOW") => endpoint.clone(),
                _ => json!({"networkEndpoint": endpoint["networkEndpoint"]}),
            };
            endpoints.iter().map(shown).collect()
        }))
    }

    fn groups(&self, call: &Call) -> Value {
        let filter = call.parameters["filter"].as_str();
        let wanted = |name| filter.is_none_or(|filter| filter == format!("name = \"{name}\""));
        let all: Vec<_> = self
            .groups
            .keys()
            .filter(|(_, name)| wanted(name))
            .collect();
        page(call, &all, |groups| {
            let scope = |(zone, name): &&(String, String)| {
                (
                    format!("zones/{zone}"),
                    json!({"networkEndpointGroups": [{"name": name}]}),
                )
            };
            groups.iter().map(scope).collect()
        })
    }
}

/// The token has characters that a query must escape.
fn page<T>(call: &Call, all: &[T], items: impl Fn(&[T]) -> Value) -> Value {
    let token = call.parameters["pageToken"].as_str();
    let number = token.map_or(0, |token| token.trim_end_matches("+&=").parse().unwrap());
    let mut reply = json!({});
    if let Some(page) = all.chunks(PAGE).nth(number) {
        reply["items"] = items(page);
    }
    if all.chunks(PAGE).nth(number + 1).is_some() {
        reply["nextPageToken"] = json!(format!("{}+&=", number + 1));
    }
    reply
}
