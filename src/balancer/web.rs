//! The HTTP client of the kinds that have `urls`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, StatusCode, redirect};
use url::Url;

use super::buffer::Buffer;
use super::call::{DEADLINE, cause, late};
use super::endpoint::{Connect, Endpoints, Secret};
use super::fair::FairQueue;
use super::{Answer, Call, Instance, Pool};
use crate::app::api::balancer::UrlsSpec;
use crate::app::model::pool::listing::{Failure, Listing};

/// Requests at once to one instance.
const REQUESTS: usize = 16;
const REQUESTS_A_NAMESPACE: usize = 12;

/// How a kind reads its pools.
#[derive(Clone, Copy)]
pub enum Fetch {
    /// With a request for each. They then take turns.
    EachPool,
    /// With one request for all.
    Shared,
}

/// The endpoints of a kind that has `urls`. It is the only way to a [`Web`], so none lacks its Secret.
///
/// `parse` checks an entry, and `client` is given the entry both parsed and as it was written.
pub fn endpoints(
    spec: &UrlsSpec,
    fetch: Fetch,
    parse: fn(&str) -> Result<Url, String>,
    client: fn(Web, Url, &str) -> Arc<dyn Instance>,
) -> Endpoints {
    let endpoints = Endpoints::listed(&spec.urls, |text| {
        let (url, text) = (parse(text)?, text.to_owned());
        let host = url.domain().map(String::from);
        let connect: Connect = Box::new(move |pinned, secret| {
            let web = Web::new(&url, pinned, secret.as_ref()?)?;
            let client = client(web, url.clone(), &text);
            Ok(match fetch {
                Fetch::EachPool => Arc::new(Queued {
                    client,
                    queue: FairQueue::new(REQUESTS, REQUESTS_A_NAMESPACE),
                }),
                Fetch::Shared => client,
            })
        });
        Ok((host, connect))
    });
    Endpoints {
        secret_name: spec.secret_ref.as_ref().map(|secret| secret.name.clone()),
        ..endpoints
    }
}

/// A client whose polls wait for their turn.
struct Queued {
    client: Arc<dyn Instance>,
    queue: FairQueue,
}

#[async_trait]
impl Instance for Queued {
    async fn ping(&self) -> Result<(), Failure> {
        self.client.ping().await
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        self.poll(&Call::read(pool)).await.result
    }

    async fn poll(&self, call: &Call<'_>) -> Answer {
        let _slot = self.queue.slot(&call.caller()).await;
        self.client.poll(call).await
    }
}

/// Makes text one path segment or one query value.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Parses an entry of `urls`. The error does not repeat it.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("not a URL: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        Err("the URL must start with http:// or https://".into())
    } else if !url.username().is_empty() || url.password().is_some() {
        Err("the URL holds credentials: put them in a Secret and name it in secretRef".into())
    } else if url.fragment().is_some() {
        Err("the URL has a #fragment, which is never sent".into())
    } else {
        Ok(url)
    }
}

/// `base`, with an escaped `path` added to its own.
pub fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// A whole answer.
#[derive(Debug)]
pub enum Reply {
    Found(Buffer),
    NotFound(Buffer),
}

impl Reply {
    /// The body of a route that `api` always has.
    pub fn of(self, api: &str) -> Result<Buffer, Failure> {
        match self {
            Self::Found(body) => Ok(body),
            Self::NotFound(_) => Err(not_the_api(api)),
        }
    }
}

pub fn not_the_api(api: &str) -> Failure {
    Failure::Unreachable(format!("HTTP 404 Not Found: the URL is not {api}"))
}

/// Calls one instance.
#[derive(Debug)]
pub struct Web(Client);

impl Web {
    /// With `pinned`, it connects there, and still uses the URL's host for TLS and `Host`.
    fn new(url: &Url, pinned: Option<IpAddr>, secret: &Secret) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.extend(authorization(secret)?.map(|value| (AUTHORIZATION, value)));
        let mut builder = Client::builder()
            .user_agent(super::USER_AGENT)
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .no_proxy();
        if let (Some(name), Some(address)) = (url.domain(), pinned) {
            builder = builder.resolve(name, SocketAddr::new(address, 0));
        }
        // The system's roots are loaded only where they are needed, as an image may have none.
        builder = match (url.scheme(), secret.get("ca.crt")) {
            ("http", _) => builder.tls_certs_only([]),
            (_, Some(pem)) => builder.tls_certs_only(roots(pem)?),
            (_, None) => builder,
        };
        builder.build().map(Self).map_err(|error| {
            let cause = cause(&error);
            format!("cannot set up TLS: {cause}; secretRef can supply a ca.crt")
        })
    }

    /// Any status but 200 and 404 is a failure.
    pub async fn get(&self, url: Url) -> Result<Reply, Failure> {
        let exchange = async {
            let mut response = self.0.get(url).send().await.map_err(broken)?;
            let status = response.status();
            let reply = match status {
                StatusCode::OK => Reply::Found,
                StatusCode::NOT_FOUND => Reply::NotFound,
                _ => return Err(refusal(status)),
            };
            let mut body = Buffer::default();
            while let Some(chunk) = response.chunk().await.map_err(broken)? {
                body.push(&chunk).await?;
            }
            Ok(reply(body))
        };
        tokio::time::timeout(DEADLINE, exchange)
            .await
            .map_err(|_| late())?
    }
}

fn broken(error: reqwest::Error) -> Failure {
    Failure::Unreachable(cause(&error.without_url()))
}

fn refusal(status: StatusCode) -> Failure {
    let advice = match status.as_u16() {
        300..=399 => ": redirects are not followed",
        401 | 403 => ": check the Balancer's secretRef",
        _ => "",
    };
    let words = format!("HTTP {status}{advice}");
    match status {
        StatusCode::TOO_MANY_REQUESTS => Failure::Throttled(words),
        _ => Failure::Unreachable(words),
    }
}

fn roots(pem: &[u8]) -> Result<Vec<Certificate>, String> {
    Certificate::from_pem_bundle(pem)
        .ok()
        .filter(|roots| !roots.is_empty())
        .ok_or_else(|| "the Secret's ca.crt holds no PEM certificate".into())
}

fn authorization(secret: &Secret) -> Result<Option<HeaderValue>, String> {
    // A value made with `--from-file` or `echo` ends in a newline that nobody means.
    let field = |key: &str| {
        let value = secret.get(key)?.as_slice();
        let value = value.strip_suffix(b"\n").unwrap_or(value);
        Some(value.strip_suffix(b"\r").unwrap_or(value))
    };
    let value = match (field("token"), field("username"), field("password")) {
        (None, None, None) if secret.is_empty() || secret.contains_key("ca.crt") => {
            return Ok(None);
        }
        (Some(token), None, None) if !token.is_empty() => [b"Bearer ", token].concat(),
        (None, Some(username), Some(password)) => {
            let pair = BASE64_STANDARD.encode([username, b":", password].concat());
            format!("Basic {pair}").into_bytes()
        }
        _ => {
            return Err(
                "the Secret must hold either a token, or a username and a password, \
                or only ca.crt"
                    .into(),
            );
        }
    };
    let mut value = HeaderValue::from_bytes(&value)
        .map_err(|_| "the Secret's token has a character that a header cannot carry")?;
    value.set_sensitive(true);
    Ok(Some(value))
}
