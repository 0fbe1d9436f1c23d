//! What the Compute Engine API says, in readygate's terms.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::app::balancer::call::{json_object, quote};
use crate::app::model::pool::listing::{Health, State};

/// A failed call. The words name the cause, and are the same at the next call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GcpError {
    #[error("{0}")]
    Credentials(String),
    #[error("Google throttles {0}")]
    Throttled(&'static str),
    #[error("{0}")]
    NotFound(String),
    /// A server's error or no answer at all, which may be one zone's alone.
    #[error("{0}")]
    Outage(String),
    #[error("the reply from Google is malformed")]
    Malformed,
    #[error("{0}")]
    Other(String),
}

/// One page of a list.
#[derive(Debug, PartialEq, Eq)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

/// What an aggregated list says about where a group is.
#[derive(Debug, PartialEq, Eq)]
pub enum Location {
    In(String),
    /// Some zone did not answer, so the group may be there too.
    Incomplete,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct List<T> {
    kind: Option<String>,
    error: Option<IgnoredAny>,
    #[serde(default)]
    items: T,
    #[serde(default)]
    unreachables: Vec<IgnoredAny>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    network_endpoint: Endpoint,
    #[serde(default)]
    healths: Vec<Check>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint {
    ip_address: Option<IpAddr>,
    ipv6_address: Option<IpAddr>,
    port: Option<u16>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Check {
    backend_service: Option<BackendService>,
    health_state: Option<String>,
    ipv6_health_state: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BackendService {
    #[serde(default)]
    backend_service: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    #[serde(default)]
    network_endpoint_groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    name: String,
}

#[derive(Deserialize)]
struct Refusal {
    error: Status,
}

#[derive(Deserialize)]
struct Status {
    message: String,
    #[serde(default)]
    errors: Vec<Detail>,
}

#[derive(Deserialize)]
struct Detail {
    #[serde(default)]
    reason: String,
}

/// A page of `listNetworkEndpoints`. A dual-stack endpoint is listed under both of its addresses.
pub fn endpoints(body: &[u8]) -> Result<Page<(SocketAddr, Health)>, GcpError> {
    let list = list::<Vec<Item>>(body, "compute#networkEndpointGroupsListNetworkEndpoints")?;
    let mut items = Vec::new();
    for item in list.items {
        let (endpoint, health) = (item.network_endpoint, judge(&item.healths));
        let Some(port) = endpoint.port else { continue };
        for ip in endpoint.ip_address.into_iter().chain(endpoint.ipv6_address) {
            items.push((SocketAddr::new(ip, port), health.clone()));
        }
    }
    let next = list.next_page_token;
    Ok(Page { items, next })
}

/// A page of `aggregatedList`, as far as it concerns the zonal groups called `name`.
pub fn locations(body: &[u8], name: &str) -> Result<Page<Location>, GcpError> {
    let list = list::<BTreeMap<String, Scope>>(body, "compute#networkEndpointGroupAggregatedList")?;
    let zones = list.items.iter().filter_map(|(scope, held)| {
        let zone = scope.strip_prefix("zones/")?;
        let here = held.network_endpoint_groups.iter().any(|g| g.name == name);
        here.then(|| Location::In(zone.to_owned()))
    });
    let incomplete = (!list.unreachables.is_empty()).then_some(Location::Incomplete);
    Ok(Page {
        items: zones.chain(incomplete).collect(),
        next: list.next_page_token,
    })
}

/// Sorts a reply to `method` whose status is not 200.
pub fn error(method: &'static str, status: u16, body: &[u8]) -> GcpError {
    let said = serde_json::from_slice::<Refusal>(body).map(|refusal| refusal.error);
    let over_quota = |said: &Status| {
        said.errors.iter().any(|detail| {
            matches!(
                detail.reason.as_str(),
                "rateLimitExceeded" | "userRateLimitExceeded" | "quotaExceeded"
            )
        })
    };
    match (status, said) {
        (401, _) => GcpError::Credentials(
            "the Google credentials are missing, expired or invalid (HTTP 401)".into(),
        ),
        (429, _) => GcpError::Throttled(method),
        (403, Ok(said)) if over_quota(&said) => GcpError::Throttled(method),
        (403, Ok(said)) => {
            GcpError::Other(format!("Google denied {method}: {}", quote(&said.message)))
        }
        (404, Ok(said)) => GcpError::NotFound(quote(&said.message)),
        // The message of a server's error carries a trace id.
        (500.., _) => GcpError::Outage(format!("{method} answered HTTP {status}")),
        (_, Ok(said)) => GcpError::Other(format!("{method} failed: {}", quote(&said.message))),
        (_, Err(_)) => GcpError::Other(format!("{method} answered HTTP {status}")),
    }
}

fn list<T: DeserializeOwned + Default>(body: &[u8], kind: &str) -> Result<List<T>, GcpError> {
    let mut list: List<T> = json_object(body).map_err(|_| GcpError::Malformed)?;
    if list.error.is_some() || list.kind.as_ref().is_some_and(|k| k != kind) {
        return Err(GcpError::Malformed);
    }
    list.next_page_token.take_if(|token| token.is_empty());
    Ok(list)
}

/// As in GKE, one backend service that finds either address healthy is enough. A backend service
/// checks the family that it sends traffic to, which need not be the Service's first.
fn judge(checks: &[Check]) -> Health {
    let mut verdicts = BTreeSet::new();
    for check in checks {
        let Some(service) = &check.backend_service else {
            continue;
        };
        let name = service.backend_service.rsplit('/').next();
        let name = name.unwrap_or_default();
        let states = [&check.health_state, &check.ipv6_health_state];
        verdicts.extend(states.into_iter().flatten().map(|s| (s.as_str(), name)));
        if states == [&None, &None] {
            verdicts.insert(("UNKNOWN", name));
        }
    }
    let any = |state| verdicts.iter().any(|(said, _)| *said == state);
    let state = if verdicts.is_empty() {
        let words = "no backend service reports its health".into();
        let state = State::Unreported;
        return Health { state, words };
    } else if any("HEALTHY") {
        verdicts.retain(|(said, _)| *said == "HEALTHY");
        State::Healthy
    } else if any("UNHEALTHY") {
        State::Unhealthy
    } else if any("DRAINING") {
        State::Draining
    } else {
        State::Initial
    };
    let words: Vec<String> = (verdicts.iter())
        .map(|(said, name)| format!("{said} in backend service {name}"))
        .collect();
    let words = quote(&words.join(", "));
    Health { state, words }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn by(service: &str, field: &str, state: &str) -> Value {
        let link = format!("https://www.googleapis.com/compute/v1/x/backendServices/{service}");
        json!({"backendService": {"backendService": link}, field: state})
    }

    fn listed(endpoint: Value, healths: Value) -> Vec<(SocketAddr, Health)> {
        let body = json!({"items": [{"networkEndpoint": endpoint, "healths": healths}]});
        endpoints(body.to_string().as_bytes()).unwrap().items
    }

    #[test]
    fn the_best_word_of_any_backend_service_stands() {
        let v4 = |service, state| by(service, "healthState", state);
        for (healths, state) in [
            (json!([]), State::Unreported),
            (json!([{"healthState": "HEALTHY"}]), State::Unreported),
            (json!([{"backendService": {}}]), State::Initial),
            (json!([v4("a", "UNKNOWN")]), State::Initial),
            (json!([v4("a", "OF_THE_FUTURE")]), State::Initial),
            (json!([v4("a", "DRAINING")]), State::Draining),
            (
                json!([v4("a", "UNKNOWN"), v4("b", "UNHEALTHY")]),
                State::Unhealthy,
            ),
            (
                json!([v4("a", "UNHEALTHY"), v4("b", "HEALTHY")]),
                State::Healthy,
            ),
        ] {
            let endpoint = json!({"ipAddress": "10.0.0.1", "port": 80});
            let listed = listed(endpoint, healths.clone());
            assert_eq!(listed[0].1.state, state, "{healths}");
        }
    }

    #[test]
    fn a_dual_stack_endpoint_is_healthy_by_either_address() {
        let endpoint = json!({"ipAddress": "10.0.0.1", "ipv6Address": "fd20:0:0::1", "port": 80});
        let health = Health {
            state: State::Healthy,
            words: "HEALTHY in backend service web".into(),
        };
        assert_eq!(
            listed(endpoint, json!([by("web", "ipv6HealthState", "HEALTHY")])),
            ["10.0.0.1:80", "[fd20::1]:80"].map(|a| (a.parse().unwrap(), health.clone()))
        );
    }

    #[test]
    fn what_is_not_a_list_of_endpoints_is_malformed() {
        for body in [
            "",
            "[null, null, [], [], null]",
            "<html>",
            r#"{"items": ["#,
            r#"{"kind": "compute#operation"}"#,
            r#"{"error": {"code": 500}}"#,
            r#"{"items": [{}]}"#,
            r#"{"items": [{"networkEndpoint": {"ipAddress": "10.0.0", "port": 80}}]}"#,
            r#"{"items": [{"networkEndpoint": {"ipAddress": "10.0.0.1", "port": 65616}}]}"#,
        ] {
            assert_eq!(
                endpoints(body.as_bytes()),
                Err(GcpError::Malformed),
                "{body}"
            );
        }
    }

    #[test]
    fn only_zonal_groups_of_the_very_name_count() {
        let holds = |name| json!({"networkEndpointGroups": [{"name": name}]});
        let body = json!({"unreachables": ["zones/d"], "nextPageToken": "", "items": {
            "zones/a": holds("web"), "zones/b": holds("web-2"), "regions/r": holds("web"),
            "zones/c": {"warning": {"code": "NO_RESULTS_ON_PAGE"}},
        }});
        let items = vec![Location::In("a".into()), Location::Incomplete];
        assert_eq!(
            locations(body.to_string().as_bytes(), "web"),
            Ok(Page { items, next: None })
        );
    }

    #[test]
    fn a_quota_is_told_from_a_denial_and_a_group_from_a_wrong_url() {
        let said = |status, reason| {
            let body = json!({"error": {"message": "no", "errors": [{"reason": reason}]}});
            error("list", status, body.to_string().as_bytes())
        };
        assert_eq!(said(403, "rateLimitExceeded"), GcpError::Throttled("list"));
        assert_eq!(said(403, "forbidden").to_string(), "Google denied list: no");
        assert_eq!(said(404, "notFound"), GcpError::NotFound("no".into()));
        assert_eq!(
            error("list", 404, b"Not Found"),
            GcpError::Other("list answered HTTP 404".into())
        );
        assert_eq!(
            said(503, "backendError"),
            GcpError::Outage("list answered HTTP 503".into())
        );
    }
}
