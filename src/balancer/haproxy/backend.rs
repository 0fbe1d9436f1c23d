//! One attempt to list a backend and to bring it to its order, all on one worker.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::connections::{Abort, Connections, Loan, Worker};
use super::digest::Digest;
use super::parse::{self, Backend, Server};
use super::steps::{self, Step};
use super::watcher::Seen;
use crate::app::balancer::call::quote;
use crate::app::balancer::fair::Caller;
use crate::app::balancer::{Call, Order};
use crate::app::fence::Fence;
use crate::app::model::pool::listing::{Failure, Listing, State};

/// Servers to a round trip.
const BATCH: usize = 32;
/// How long one attempt may go on writing.
const WRITE_FOR: Duration = Duration::from_secs(10);

/// What the backend holds at the end.
pub struct Outcome {
    pub result: Result<Listing, Failure>,
    pub seen: Seen,
    /// There is no more to do: no drain to wait for, and no refused command to try again.
    pub is_settled: bool,
}

/// Lists the call's backend, after taking whichever steps towards its order can be taken now.
pub async fn visit(
    connections: &Connections,
    options: &str,
    call: &Call<'_>,
) -> Result<Outcome, Abort> {
    let (name, caller) = (call.pool.name.as_str(), call.caller());
    let mut loan = connections.borrow(&caller, None).await?;
    let mut writer = Writer {
        connections,
        caller: &caller,
        worker: loan.worker().clone(),
        backend: name,
        options,
        began: Instant::now(),
        refusals: BTreeMap::new(),
    };
    let mut replaced = call.replaced();
    // The second round enables what the first added. Statistics cost the most, so they come last.
    let (mut rounds, mut may_retire) = (2, true);
    loop {
        loan.send_if_current(&[&format!("show servers state {name}")])
            .await?;
        let (backend, digest) = {
            let reply = loan.reply().await?;
            let reply = String::from_utf8_lossy(&reply);
            (parse::backend_and_ids(&reply, name), Digest::of(&reply)?)
        };
        let seen = Seen {
            backend: name.into(),
            worker: writer.worker.clone(),
            digest,
        };
        let (backend, ids) = match backend {
            Err(unknown @ Failure::UnknownPool(_)) => {
                return Ok(Outcome {
                    result: Err(unknown),
                    seen,
                    is_settled: true,
                });
            }
            backend => backend?,
        };
        let Some((order, fence)) = call.order else {
            let servers = statistics(&mut loan, name, backend).await?;
            let listing = parse::listing(servers.iter());
            return Ok(Outcome {
                is_settled: !listing.awaits_connections(),
                result: Ok(listing),
                seen,
            });
        };

        let changes = writer.allowed(steps::changes(&backend.servers, ids, order, &replaced));
        if rounds > 0 && !changes.is_empty() {
            drop(loan);
            writer.take(&changes, fence).await?;
            (rounds, replaced) = (rounds - 1, BTreeSet::new());
        } else {
            let is_done = changes.is_empty();
            let servers = statistics(&mut loan, name, backend).await?;
            drop(loan);
            let retirements = writer.allowed(steps::retirements(&servers, order));
            if !may_retire || retirements.is_empty() {
                let listing = listing(&servers, order, &writer.refusals);
                let is_draining = order
                    .leave
                    .iter()
                    .any(|address| listing.get(*address).is_some());
                let is_settled = is_done && !is_draining && writer.refusals.is_empty();
                return Ok(Outcome {
                    result: Ok(listing),
                    seen,
                    is_settled,
                });
            }
            writer.take(&retirements, fence).await?;
            may_retire = false;
        }
        loan = connections.borrow(&caller, Some(&writer.worker)).await?;
    }
}

async fn statistics(
    loan: &mut Loan<'_>,
    name: &str,
    backend: Backend,
) -> Result<Vec<Server>, Abort> {
    let Some(id) = backend.id else {
        return Ok(Vec::new());
    };
    // By id, as the name would find a frontend of the same name first. 4 selects the servers.
    loan.send(&[&format!("show stat #{id} 4 -1")]).await?;
    let reply = loan.reply().await?;
    Ok(parse::servers(
        &String::from_utf8_lossy(&reply),
        name,
        backend,
    )?)
}

struct Writer<'a> {
    connections: &'a Connections,
    caller: &'a Caller,
    /// The one whose servers the steps were planned from.
    worker: Worker,
    backend: &'a str,
    options: &'a str,
    began: Instant,
    /// HAProxy's words, by the server's address.
    refusals: BTreeMap<SocketAddr, String>,
}

impl Writer<'_> {
    fn allowed<'s>(&self, mut steps: Vec<Step<'s>>) -> Vec<Step<'s>> {
        steps.retain(|step| !self.refusals.contains_key(&step.address()));
        // With this option, maintenance would cut the requests in flight.
        if self.options.contains("shutdown-sessions") {
            steps.retain(|step| !matches!(step, Step::Shut(_)));
        }
        steps
    }

    /// Each batch waits for a turn of its own, so a large pool holds up no other.
    async fn take(&mut self, steps: &[Step<'_>], fence: &Fence) -> Result<(), Abort> {
        for batch in steps.chunks(BATCH) {
            if self.began.elapsed() > WRITE_FOR {
                let words = format!("the backend's changes took over {WRITE_FOR:?}");
                return Err(Failure::Unreachable(words).into());
            }
            let mut commands = Vec::new();
            for step in batch {
                let lines = step.commands(self.backend, self.options);
                commands.extend(lines.into_iter().map(|line| (step.address(), line)));
            }
            let lines: Vec<&str> = commands.iter().map(|(_, line)| line.as_str()).collect();
            let mut loan = self
                .connections
                .borrow(self.caller, Some(&self.worker))
                .await?;
            fence
                .check()
                .map_err(|lapsed| Failure::Unreachable(lapsed.to_string()))?;
            loan.send(&lines).await?;
            for (address, command) in &commands {
                if let Some(words) =
                    refusal(command, &String::from_utf8_lossy(&loan.reply().await?))
                {
                    self.refusals.entry(*address).or_insert(words);
                }
            }
        }
        Ok(())
    }
}

fn refusal(command: &str, reply: &str) -> Option<String> {
    let done = ["New server registered", "Server deleted"];
    if reply.trim().is_empty() || done.iter().any(|done| reply.contains(done)) {
        return None;
    }
    let verb: Vec<&str> = command.splitn(3, ' ').take(2).collect();
    Some(format!(
        "`{}` was refused: {}",
        verb.join(" "),
        quote(reply)
    ))
}

/// The pool under an order, in which a leaving address stays until it is gone for good.
fn listing(servers: &[Server], order: &Order, refusals: &BTreeMap<SocketAddr, String>) -> Listing {
    let leaving = |address| order.leave.contains(&address) && !order.join.contains_key(&address);
    let staying = servers.iter().filter(|one| !leaving(one.settings.address));
    let mut listing = parse::listing(staying);
    for server in servers {
        let address = server.settings.address;
        if leaving(address) && !(steps::is_parked(server) && server.connections == 0) {
            let words = refusals.get(&address).map_or("DRAIN", String::as_str);
            listing.add(address, State::Draining, words);
            server.add_remnant_to(&mut listing);
        }
    }
    for (&address, words) in refusals {
        if !leaving(address) {
            listing.add(address, State::Refused, words);
        }
    }
    listing
}
