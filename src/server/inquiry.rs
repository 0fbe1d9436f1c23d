//! Answers `check` and `status`: reads a Service's pools now, and holds them against its Ready pods.
//!
//! Any replica does this, and only reads. Anybody who reaches the webhook can ask, so the work is bounded:
//! only the stored Service counts, few inquiries run at once, and each Balancer's calls are spaced.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::app::balancer::fleet::{Fleet, Member};
use crate::app::balancer::{self, Call};
use crate::app::clock;
use crate::app::cluster::SharedCatalog;
use crate::app::cluster::api::Api;
use crate::app::controller::lookups::Lookups;
use crate::app::index::Index;
use crate::app::install::NAME;
use crate::app::model::key::{Key, Name};
use crate::app::model::names::one_line;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::contents::{Found, RegisteredPort};
use crate::app::model::pool::listing::Failure;
use crate::app::model::pool::record::PoolId;
use crate::app::model::pool::verdict::{Finding, Question, Reading, Readings, Verdict};
use crate::app::model::service::{Port, Protocol};
use crate::app::model::settings::plan::{Judge, Plan, Route};
use crate::app::wire::findings::{Findings, MAX_LACKING, Pool, PoolState, Reply};

const AT_ONCE: usize = 8;
const POOLS_AT_ONCE: usize = 8;
/// Inside the webhook's timeout of 5 s.
const DEADLINE: Duration = Duration::from_secs(4);
/// An inquiry that would have to wait longer for its Balancer is told to ask again.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// The time between two pools of one Balancer. A cloud's rate limit is needed for the gates.
const GAP: Duration = Duration::from_millis(20);
const CLOUD_GAP: Duration = Duration::from_millis(250);

pub struct Inquiries {
    api: Api,
    /// readygate's own namespace.
    home: Name,
    catalog: SharedCatalog,
    pub lookups: Lookups,
    /// Balancers' replies are not parsed on the webhook's thread.
    runtime: Handle,
    running: Arc<Semaphore>,
    /// When each Balancer may next be called.
    turns: Mutex<HashMap<Name, Instant>>,
}

/// What a pool should list.
#[derive(Default)]
struct Expected {
    zones: BTreeSet<String>,
    /// For each Ready pod and each of its ports, the addresses at which it may be listed.
    pods: BTreeMap<Name, Vec<Vec<SocketAddr>>>,
}

impl Inquiries {
    pub fn new(client: kube::Client, home: &str, catalog: SharedCatalog, lookups: Lookups) -> Self {
        Self {
            api: Api::new(client, None),
            home: home.into(),
            catalog,
            lookups,
            runtime: Handle::current(),
            running: Arc::new(Semaphore::new(AT_ONCE)),
            turns: Mutex::default(),
        }
    }

    pub async fn reply(self: &Arc<Self>, service: Key) -> Reply {
        let Ok(permit) = self.running.clone().try_acquire_owned() else {
            return Reply::Busy;
        };
        let this = self.clone();
        let task = self.runtime.spawn(async move {
            let _permit = permit;
            this.findings(&service, Instant::now() + DEADLINE).await
        });
        match task.await {
            Ok(Some(findings)) => Reply::Findings(findings),
            _ => Reply::Busy,
        }
    }

    /// `None` if it cannot be done just now.
    async fn findings(&self, service: &Key, deadline: Instant) -> Option<Findings> {
        let (mut findings, plan, registered) = {
            let catalog = self.catalog.read();
            let plan = Plan::new(&catalog, catalog.service(service)?);
            let ids = plan
                .fault()
                .and(catalog.registration(service))
                .into_iter()
                .flatten();
            let registered =
                ids.filter_map(|id| Some((id.clone(), catalog.balancer(&id.balancer)?.clone())));
            let registered: Vec<_> = registered.collect();
            (Findings::of(&plan, &catalog), plan, registered)
        };
        let plans = timeout_at(deadline, self.as_registered(&plan, registered));
        for plan in plans.await.ok()?.into_iter().chain([plan]) {
            let Judge::Pools { balancer, .. } = plan.judge.clone() else {
                continue;
            };
            let pools = plan.pools().collect::<BTreeSet<_>>().len();
            sleep_until(self.turn(&balancer, pools, Instant::now())?).await;
            let expected = self.lookups.read(move |index| expected(&plan, index));
            let expected = expected.await?;
            let members = timeout_at(deadline, self.connect(&balancer)).await.ok()?;
            let reader = PoolReader {
                balancer: &balancer,
                members: &members,
                namespace: &service.namespace,
                deadline,
            };
            let reads = stream::iter(expected).map(|(name, expected)| reader.pool(name, expected));
            let pools: Vec<_> = reads.buffered(POOLS_AT_ONCE).collect().await;
            findings.pools.extend(pools);
        }
        findings.has_leader = timeout_at(deadline, self.has_leader()).await.ok().flatten();
        Some(findings)
    }

    /// A misconfigured Service stays in the pools that it is registered in. This is a plan for each of
    /// their Balancers, with the ports that the records name.
    async fn as_registered(&self, plan: &Plan, pools: Vec<(PoolId, Arc<Balancer>)>) -> Vec<Plan> {
        let mut routes = BTreeMap::<Name, (Arc<Balancer>, Vec<Route>)>::new();
        for (id, balancer) in pools {
            let key = Key::new(self.home.clone(), id.record_name());
            let Ok(Some(Some(found))) = self.api.get::<Found>(&key).await else {
                continue;
            };
            let ports = found.contents.registrations.get(&plan.service.key);
            let route = |port: &RegisteredPort| Route {
                port: Port {
                    name: Name::default(),
                    number: 0,
                    protocol: match port {
                        RegisteredPort::Known(port) => port.protocol,
                        RegisteredPort::Presumed(_) => Protocol::default(),
                    },
                    app_protocol: None,
                    target: port.target(),
                },
                pool: id.pool.clone(),
                zones: BTreeSet::new(),
                binding: None,
            };
            let (_, routes) = routes
                .entry(id.balancer.clone())
                .or_insert((balancer, Vec::new()));
            routes.extend(ports.into_iter().flatten().map(route));
        }
        let plan = |(balancer, routes)| Plan {
            judge: Judge::Pools { balancer, routes },
            ..plan.clone()
        };
        routes.into_values().map(plan).collect()
    }

    /// When so many pools of a Balancer may be read, unless that is too long from now.
    fn turn(&self, balancer: &Balancer, pools: usize, now: Instant) -> Option<Instant> {
        let mut turns = self.turns.lock();
        turns.retain(|_, next| *next > now);
        let next = turns.entry(balancer.key.name.clone()).or_insert(now);
        let turn = Some(*next).filter(|turn| *turn <= now + LONGEST_WAIT)?;
        let gap = if balancer.is_cloud() { CLOUD_GAP } else { GAP };
        *next += gap * u32::try_from(pools).ok()?;
        Some(turn)
    }

    async fn connect(&self, balancer: &Balancer) -> Vec<Member> {
        let mut fleet = Fleet::new(balancer.spec.clone());
        let secret = match fleet.secret_name() {
            None => Ok(BTreeMap::new()),
            Some(name) => {
                let key = Key::new(self.home.clone(), name);
                match self.api.get::<Secret>(&key).await {
                    Ok(data) => data.ok_or_else(|| format!("Secret {key} does not exist")),
                    Err(error) => Err(format!("cannot read Secret {key}: {error}")),
                }
            }
        };
        fleet.refresh(secret).await.unwrap_or_default()
    }

    async fn has_leader(&self) -> Option<bool> {
        let key = Key::new(self.home.clone(), NAME);
        let lease = self.api.get_whole::<Lease>(&key).await.ok()?;
        let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
        let lasts = spec.lease_duration_seconds.unwrap_or_default();
        let lasts = Duration::from_secs(lasts.unsigned_abs().into());
        let is_fresh = (spec.renew_time)
            .is_some_and(|renewed| clock::between(renewed.0, Timestamp::now()) < lasts);
        Some(is_fresh && spec.holder_identity.is_some_and(|name| !name.is_empty()))
    }
}

fn expected(plan: &Plan, index: &Index) -> BTreeMap<Name, Expected> {
    let ready: Vec<_> = (index.selected(&plan.service))
        .filter(|pod| index.serves(&plan.service, pod))
        .collect();
    let mut pools = BTreeMap::<Name, Expected>::new();
    for (id, route) in plan.routes() {
        let pool = pools.entry(id.pool).or_default();
        pool.zones.extend(route.zones.iter().cloned());
        for pod in &ready {
            let addresses = plan.addresses(pod, route.port.target_on(pod));
            if !addresses.is_empty() {
                let ports = pool.pods.entry(pod.key.name.clone()).or_default();
                ports.push(addresses);
            }
        }
    }
    pools
}

/// One look at some pools of a Balancer.
struct PoolReader<'a> {
    balancer: &'a Balancer,
    members: &'a [Member],
    namespace: &'a Name,
    deadline: Instant,
}

impl PoolReader<'_> {
    async fn pool(&self, name: Name, expected: Expected) -> Pool {
        let pool = balancer::Pool {
            name: name.to_string(),
            zones: expected.zones,
        };
        let mut call = Call::read(&pool);
        call.namespace = self.namespace.clone();
        let answers = self.members.iter().map(|member| self.ask(member, &call));
        let (readings, backups): (Readings, Vec<_>) = join_all(answers).await.into_iter().unzip();
        let mut pool = judge(name, self.balancer, &readings, &expected.pods);
        pool.has_backup = backups.into_iter().flatten().min();
        pool
    }

    async fn ask(
        &self,
        member: &Member,
        call: &Call<'_>,
    ) -> ((Name, Option<Arc<Reading>>), Option<bool>) {
        let answer = async {
            let listing = member.instance.poll(call).await.result?;
            Ok((listing, member.instance.has_backup(call).await?))
        };
        let answer = timeout_at(self.deadline, answer).await;
        let answer = answer.unwrap_or(Err(Failure::Unreachable("no answer in time".into())));
        let has_backup = answer.as_ref().ok().and_then(|answer| answer.1);
        let reading = Reading::new(None, clock::now(), answer.map(|answer| answer.0));
        let label = member.label.as_str().into();
        ((label, Some(Arc::new(reading))), has_backup)
    }
}

/// By the rules of a gate: a pod counts as healthy if its gate would open now.
fn judge(
    name: Name,
    balancer: &Balancer,
    readings: &Readings,
    pods: &BTreeMap<Name, Vec<Vec<SocketAddr>>>,
) -> Pool {
    let title = format!("pool {name} of Balancer {}", balancer.key);
    let verdict = |address: &SocketAddr| {
        let question = Question {
            pool: &title,
            address: *address,
            since: Timestamp::MIN,
            min_instances: balancer.spec.min_instances,
        };
        Verdict::of(readings, question)
    };
    let of_port = |addresses: &Vec<_>| addresses.iter().map(verdict).reduce(Verdict::or);
    let (mut verdicts, mut lacking) = (Vec::new(), Vec::new());
    for (pod, ports) in pods {
        let verdict = ports.iter().filter_map(of_port).reduce(Verdict::and);
        if !verdict.as_ref().is_some_and(Verdict::is_good) && lacking.len() < MAX_LACKING {
            lacking.push(pod.clone());
        }
        verdicts.extend(verdict);
    }
    let healthy = verdicts.iter().filter(|verdict| verdict.is_good()).count();
    let worst = verdicts.into_iter().max_by_key(|verdict| verdict.finding);
    let needed = balancer.spec.min_instances;
    let worst =
        worst.unwrap_or_else(|| Verdict::about(None, readings, &title, Timestamp::MIN, needed));
    let state = match worst.finding {
        Finding::UnknownPool | Finding::PartlyUnknownPool => PoolState::Unknown,
        Finding::Unreachable | Finding::Pending => PoolState::Unreachable,
        _ if pods.is_empty() => PoolState::NoPods,
        Finding::NotListed | Finding::Unhealthy => PoolState::Lacking,
        Finding::Initial => PoolState::Checking,
        Finding::Healthy | Finding::Unchecked => PoolState::Serving,
    };
    Pool {
        name,
        state,
        ready: pods.len(),
        healthy,
        message: match state {
            PoolState::Serving | PoolState::NoPods => String::new(),
            _ => one_line(&worst.message, 500),
        },
        has_backup: None,
        lacking,
    }
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use serde_json::json;

    use super::*;
    use crate::app::fixtures::{self, address, read, with};
    use crate::app::model::pool::listing::{Listing, State};

    #[test]
    fn a_pool_is_as_good_as_the_worst_verdict_on_a_ready_pod() {
        let balancer = read::<Balancer>(&fixtures::balancer());
        let judged = |result: Result<&[State], Failure>, pods: u8| {
            let listing = result.map(|states| {
                let mut listing = Listing::default();
                for (number, state) in (0..).zip(states) {
                    listing.add(address(number), *state, "");
                }
                listing
            });
            let reading = Reading::new(None, clock::now(), listing);
            let readings = vec![("lb".into(), Some(Arc::new(reading)))];
            let pods =
                (0..pods).map(|number| (number.to_string().into(), vec![vec![address(number)]]));
            let pool = judge("web".into(), &balancer, &readings, &pods.collect());
            let unhealthy = (pool.healthy..pool.ready).map(|number| Name::from(number.to_string()));
            assert_eq!(pool.lacking, Vec::from_iter(unhealthy));
            (pool.state, pool.healthy)
        };
        use {PoolState::*, State::*};
        assert_eq!(judged(Ok(&[Healthy, Unchecked]), 2), (Serving, 2));
        assert_eq!(judged(Ok(&[Healthy, Initial]), 2), (Checking, 1));
        assert_eq!(judged(Ok(&[Healthy, Draining]), 2), (Lacking, 1));
        assert_eq!(judged(Ok(&[Healthy]), 2), (Lacking, 1));
        assert_eq!(judged(Ok(&[Healthy]), 0), (NoPods, 0));
        for pods in [0, 2] {
            let failing = |failure: fn(String) -> Failure| judged(Err(failure("no".into())), pods);
            assert_eq!(failing(Failure::UnknownPool), (Unknown, 0));
            assert_eq!(failing(Failure::Throttled), (Unreachable, 0));
        }
    }

    #[tokio::test]
    async fn a_flood_of_inquiries_takes_only_a_little_of_a_clouds_rate_limit() {
        let client = kube::Client::new(Router::new(), "default");
        let inquiries = Inquiries::new(client, NAME, SharedCatalog::default(), Lookups::new().0);
        let aws = json!({"spec": {"haproxy": null, "aws": {"region": "eu-west-1"}}});
        let cloud = read::<Balancer>(&with(fixtures::balancer(), aws));
        let began = Instant::now();
        let times = (0..10_000).map(|millisecond| began + Duration::from_millis(millisecond));
        let turns = times.filter_map(|now| inquiries.turn(&cloud, 2, now));
        assert_eq!(turns.count(), 21);
    }
}
