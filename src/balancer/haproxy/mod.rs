//! The `haproxy` kind: a backend, through the Runtime API.

mod backend;
mod backup;
mod connections;
mod digest;
mod ids;
mod options;
pub mod parse;
mod session;
mod steps;
mod watcher;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;

use self::backend::Outcome;
use self::connections::{Connections, retry_stale};
use self::options::ServerOptions;
use self::watcher::Watcher;
use super::call::malformed;
use super::endpoint::{Connect, Endpoints};
use super::fair::Caller;
use super::{Answer, Call, Instance, Order, Pool};
use crate::app::api::balancer::{HaproxySpec, Kind, Mode};
use crate::app::fence::Fence;
use crate::app::model::pool::listing::{Failure, Listing};
use crate::app::model::pool::pool_name;

/// How often a backend is looked at while nobody waits for it, or while it does not exist.
const IDLE_PERIOD: Duration = Duration::from_secs(2);
/// How often a backend is read while a server drains or HAProxy refuses one.
const UNSETTLED_PERIOD: Duration = Duration::from_secs(1);
/// A backend is read in full at least this often, as its digest misses such things as a status code.
const FULL_READ: Duration = Duration::from_secs(60);

pub(super) fn endpoints(spec: &HaproxySpec, mode: Mode) -> Endpoints {
    Endpoints::listed(&spec.addresses, |address| {
        let (host, port) = split_address(address)
            .ok_or("the address must be HOST:PORT, with an IPv6 address in brackets")?;
        let options = ServerOptions::parse(spec.server_options.as_deref().unwrap_or("check"))?;
        let name = host.clone();
        let connect: Connect = Box::new(move |pinned, _| {
            let host = pinned.map_or(host.clone(), |address| address.to_string());
            Ok(Arc::new(Haproxy {
                watcher: watcher_of(host, port),
                mode,
                server_options: options.clone(),
            }))
        });
        Ok((Some(name), connect))
    })
}

fn split_address(address: &str) -> Option<(String, u16)> {
    if let Ok(address) = address.parse::<SocketAddr>() {
        return Some((address.ip().to_string(), address.port()));
    }
    let (host, port) = address.split_once(':')?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (!host.is_empty() && host.chars().all(allowed)).then_some((host.into(), port.parse().ok()?))
}

/// All the Balancers that name one address share its watcher, and so its connections.
fn watcher_of(host: String, port: u16) -> Arc<Watcher> {
    static ALL: Mutex<BTreeMap<(String, u16), Weak<Watcher>>> = Mutex::new(BTreeMap::new());
    let mut all = ALL.lock();
    all.retain(|_, watcher| watcher.strong_count() > 0);
    let known = all.entry((host.clone(), port)).or_default();
    let watcher = known.upgrade();
    let watcher = watcher.unwrap_or_else(|| Watcher::new(Connections::new(host, port)).into());
    *known = Arc::downgrade(&watcher);
    watcher
}

/// One HAProxy, as one Balancer uses it.
struct Haproxy {
    watcher: Arc<Watcher>,
    mode: Mode,
    server_options: ServerOptions,
}

impl Haproxy {
    /// The answer, with a future for when the next call is worth making.
    fn answer(&self, outcome: Outcome, call: &Call<'_>) -> Answer {
        let Outcome {
            result,
            seen,
            is_settled,
        } = outcome;
        let (watcher, exists) = (self.watcher.clone(), seen.digest.is_some());
        let period = call.awaited_every.filter(|_| exists).unwrap_or(IDLE_PERIOD);
        let latest = match is_settled {
            true => FULL_READ.max(period),
            false => period.min(UNSETTLED_PERIOD),
        };
        let changed = async move {
            tokio::select! {
                () = watcher.changed(seen, period) => {}
                () = tokio::time::sleep(latest), if exists => {}
            }
        };
        Answer {
            result,
            changed: Some(changed.boxed()),
        }
    }
}

#[async_trait]
impl Instance for Haproxy {
    async fn ping(&self) -> Result<(), Failure> {
        let connections = &self.watcher.connections;
        let level = retry_stale(|| async {
            let mut loan = connections.borrow(&Caller::default(), None).await?;
            loan.send_if_current(&["show cli level"]).await?;
            loan.reply().await
        })
        .await?;
        match (String::from_utf8_lossy(&level).trim(), self.mode) {
            ("admin", Mode::Register) if let Some(complaint) = &self.server_options.complaint => {
                Err(Failure::Unreachable(complaint.clone()))
            }
            ("admin", _) | ("operator" | "user", Mode::Observe) => Ok(()),
            (level @ ("operator" | "user"), Mode::Register) => Err(Failure::Unreachable(format!(
                "the socket has level {level}, and Register mode needs level admin"
            ))),
            (other, _) => Err(malformed(other)),
        }
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        self.poll(&Call::read(pool)).await.result
    }

    async fn converge(
        &self,
        pool: &Pool,
        order: &Order,
        fence: &Fence,
    ) -> Result<Listing, Failure> {
        self.poll(&Call::converge(pool, order, fence)).await.result
    }

    async fn has_backup(&self, call: &Call<'_>) -> Result<Option<bool>, Failure> {
        pool_name::check(Kind::Haproxy(&HaproxySpec::default()), &call.pool.name)
            .map_err(|accepted| Failure::UnknownPool(format!("expected {accepted}")))?;
        let connections = &self.watcher.connections;
        retry_stale(|| backup::exists(connections, call))
            .await
            .map(Some)
    }

    async fn poll(&self, call: &Call<'_>) -> Answer {
        if let Err(accepted) =
            pool_name::check(Kind::Haproxy(&HaproxySpec::default()), &call.pool.name)
        {
            return Err(Failure::UnknownPool(format!("expected {accepted}"))).into();
        }
        let connections = &self.watcher.connections;
        match retry_stale(|| backend::visit(connections, &self.server_options.text, call)).await {
            Ok(outcome) => self.answer(outcome, call),
            Err(failure) => Err(failure).into(),
        }
    }
}
