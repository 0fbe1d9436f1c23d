//! The two calls to Compute Engine: paced, paged, and bounded in time and size.

use std::error::Error;
use std::net::SocketAddr;
use tokio::time::Instant;

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use http::{Extensions, HeaderMap};
use reqwest::{Client, RequestBuilder};
use serde_json::json;
use tokio::time::timeout;
use url::Url;

use super::reply::{self, GcpError, Location, Page};
use crate::app::api::balancer::{GcpAuth, GcpSpec};
use crate::app::balancer::buffer::Buffer;
use crate::app::balancer::call::{self, LARGEST_REPLY, quote};
use crate::app::balancer::cloud::credentials::CredentialCache;
use crate::app::balancer::cloud::rate_limit::RateLimit;
use crate::app::balancer::cloud::{ATTEMPTS, DEADLINE, causes};
use crate::app::balancer::fair::Caller;
use crate::app::model::pool::listing::Health;

const ENDPOINT: &str = "https://compute.googleapis.com";
const SCOPE: &str = "https://www.googleapis.com/auth/compute.readonly";
/// GKE's own controllers draw on the same quota of the project.
const CALLS_A_SECOND: f64 = 20.0;
/// At 500 endpoints a page, more than a group can hold.
const MAX_PAGES: usize = 50;

const LIST_ENDPOINTS: &str = "networkEndpointGroups.listNetworkEndpoints";
const LIST_GROUPS: &str = "networkEndpointGroups.aggregatedList";

/// Compute Engine in one project.
pub struct Compute {
    spec: GcpSpec,
    client: Result<Client, GcpError>,
    credentials: CredentialCache<Result<Credentials, GcpError>>,
    limit: RateLimit,
}

impl Compute {
    pub fn new(spec: &GcpSpec) -> Self {
        let mut client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(crate::app::balancer::USER_AGENT);
        // The system's roots are loaded only where they are needed, as an image may have none.
        if (spec.endpoint.as_ref()).is_some_and(|url| url.starts_with("http://")) {
            client = client.tls_certs_only([]);
        }
        let no_tls = |error| GcpError::Other(format!("cannot set up TLS: {}", call::cause(&error)));
        Self {
            spec: spec.clone(),
            client: client.build().map_err(no_tls),
            credentials: CredentialCache::default(),
            limit: RateLimit::new(CALLS_A_SECOND),
        }
    }

    /// The cheapest call that proves the endpoint, the credentials and the project.
    pub async fn ping(&self) -> Result<(), GcpError> {
        let url = self.url(&["aggregated", "networkEndpointGroups"])?;
        let request = |client: &Client| client.get(url.clone()).query(&[("maxResults", "1")]);
        reply::locations(
            &self.call(LIST_GROUPS, &Caller::default(), request).await?,
            "",
        )
        .map(drop)
    }

    /// Where the groups called `name` are.
    pub async fn locations(&self, name: &str, caller: &Caller) -> Result<Vec<Location>, GcpError> {
        let url = self.url(&["aggregated", "networkEndpointGroups"])?;
        let filter = [("filter", format!("name = {name:?}"))];
        let request = |client: &Client| client.get(url.clone()).query(&filter);
        let parse = |body: &[u8]| reply::locations(body, name);
        self.pages(LIST_GROUPS, caller, request, parse).await
    }

    /// Every endpoint of a group in one zone.
    pub async fn endpoints(
        &self,
        zone: &str,
        name: &str,
        caller: &Caller,
    ) -> Result<Vec<(SocketAddr, Health)>, GcpError> {
        let groups = "networkEndpointGroups";
        let url = self.url(&["zones", zone, groups, name, "listNetworkEndpoints"])?;
        let body = json!({"healthStatus": "SHOW"});
        let request = |client: &Client| client.post(url.clone()).json(&body);
        self.pages(LIST_ENDPOINTS, caller, request, reply::endpoints)
            .await
    }

    fn url(&self, path: &[&str]) -> Result<Url, GcpError> {
        let endpoint = self.spec.endpoint.as_deref().unwrap_or(ENDPOINT);
        let bad = || GcpError::Other(format!("the endpoint {endpoint:?} is not a URL"));
        let mut url = Url::parse(endpoint).map_err(|_| bad())?;
        (url.path_segments_mut().map_err(|()| bad())?)
            .pop_if_empty()
            .extend(["compute", "v1", "projects", &self.spec.project])
            .extend(path);
        Ok(url)
    }

    async fn pages<T>(
        &self,
        method: &'static str,
        caller: &Caller,
        request: impl Fn(&Client) -> RequestBuilder,
        parse: impl Fn(&[u8]) -> Result<Page<T>, GcpError>,
    ) -> Result<Vec<T>, GcpError> {
        let (mut items, mut token, mut size) = (Vec::new(), None, 0);
        for _ in 0..MAX_PAGES {
            let request = |client: &Client| request(client).query(&[("pageToken", &token)]);
            let body = self.call(method, caller, request).await?;
            size += body.len();
            if size > LARGEST_REPLY {
                return Err(oversized(method));
            }
            let page = parse(&body)?;
            items.extend(page.items);
            token = page.next;
            if token.is_none() {
                return Ok(items);
            }
        }
        Err(GcpError::Other(format!(
            "the reply to {method} has over {MAX_PAGES} pages"
        )))
    }

    async fn call(
        &self,
        method: &'static str,
        caller: &Caller,
        request: impl Fn(&Client) -> RequestBuilder,
    ) -> Result<Buffer, GcpError> {
        let client = self.client.as_ref().map_err(GcpError::clone)?;
        for _ in 0..ATTEMPTS {
            let turn = self.limit.turn(caller).await;
            let outcome = self.attempt(method, request(client)).await;
            match outcome {
                Err(GcpError::Throttled(_)) => {
                    self.limit.throttled(turn);
                    continue;
                }
                Err(GcpError::Credentials(_)) => self.credentials.invalidate(Instant::now()),
                _ => self.limit.accepted(),
            }
            return outcome;
        }
        Err(GcpError::Throttled(method))
    }

    async fn attempt(
        &self,
        method: &'static str,
        request: RequestBuilder,
    ) -> Result<Buffer, GcpError> {
        let (began, seconds) = (Instant::now(), DEADLINE.as_secs());
        let late = |_| GcpError::Credentials(format!("no Google credentials within {seconds} s"));
        let headers = timeout(DEADLINE, self.headers()).await.map_err(late)??;
        let left = DEADLINE.saturating_sub(began.elapsed());
        let slow = |_| GcpError::Outage(format!("no answer to {method} within {seconds} s"));
        let exchange = exchange(method, request.headers(headers));
        timeout(left, exchange).await.map_err(slow)?
    }

    async fn headers(&self) -> Result<HeaderMap, GcpError> {
        if self.spec.auth == Some(GcpAuth::None) {
            return Ok(HeaderMap::new());
        }
        let load = async {
            let credentials = Builder::default().with_scopes([SCOPE]).build();
            credentials.map_err(|error| no_credentials(&error))
        };
        let credentials = self.credentials.get(load).await?;
        match credentials.headers(Extensions::new()).await {
            Ok(CacheableResource::New { data, .. }) => Ok(data),
            Ok(CacheableResource::NotModified) => Err(GcpError::Credentials(
                "the Google credentials gave no token".into(),
            )),
            Err(error) => Err(no_credentials(&error)),
        }
    }
}

async fn exchange(method: &'static str, request: RequestBuilder) -> Result<Buffer, GcpError> {
    let lost = |error| GcpError::Outage(format!("{method} failed: {}", call::cause(&error)));
    let mut reply = request.send().await.map_err(lost)?;
    let mut body = Buffer::default();
    while let Some(chunk) = reply.chunk().await.map_err(lost)? {
        body.push(&chunk).await.map_err(|_| oversized(method))?;
    }
    match reply.status().as_u16() {
        200 => Ok(body),
        status => Err(reply::error(method, status, &body)),
    }
}

fn oversized(method: &str) -> GcpError {
    let limit = LARGEST_REPLY >> 20;
    GcpError::Other(format!("the reply to {method} is over {limit} MiB"))
}

/// The library puts its advice first and the cause last, and each of them may be the useful one.
fn no_credentials(error: &(dyn Error + 'static)) -> GcpError {
    let mut words: Vec<String> = Vec::new();
    for cause in causes(error).map(ToString::to_string) {
        if !words.iter().any(|earlier| earlier.contains(&cause)) {
            words.push(cause);
        }
    }
    words.reverse();
    let words = quote(&words.join("; "));
    GcpError::Credentials(format!("cannot get Google credentials: {words}"))
}
