//! Google Cloud network endpoint groups. A pool is the groups of one name, one in each zone.

mod compute;
mod reply;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;

use self::compute::Compute;
use self::reply::{GcpError, Location};
use super::fair::Caller;
use super::{Answer, Call, Instance, Pool};
use crate::app::api::balancer::GcpSpec;
use crate::app::model::pool::listing::{Failure, Health, Listing, State};
use crate::app::model::settings::discovery::MAX_ZONES;

/// How soon a group in a new zone is noticed, when GKE does not report the zones.
const SEARCH_EVERY: Duration = Duration::from_secs(10);
/// How long a pool that nobody reads is remembered.
const MEMORY: Duration = Duration::from_secs(600);

/// The one instance of a `gcp` Balancer. Nothing is loaded or called before its first use.
pub fn connect(spec: &GcpSpec) -> Arc<dyn Instance> {
    Arc::new(Gcp {
        compute: Compute::new(spec),
        known: Mutex::default(),
    })
}

struct Gcp {
    compute: Compute,
    known: Mutex<HashMap<String, Known>>,
}

/// What earlier polls learned of a pool.
struct Known {
    used: Instant,
    searched: Option<Instant>,
    /// The addresses that each zone last listed.
    zones: BTreeMap<String, Vec<SocketAddr>>,
}

type ZoneAnswer = Result<Vec<(SocketAddr, Health)>, GcpError>;

#[async_trait]
impl Instance for Gcp {
    async fn ping(&self) -> Result<(), Failure> {
        self.compute.ping().await.map_err(failure)
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        self.poll(&Call::read(pool)).await.result
    }

    async fn poll(&self, call: &Call<'_>) -> Answer {
        self.list(call.pool, &call.caller()).await.into()
    }
}

impl Gcp {
    async fn list(&self, pool: &Pool, caller: &Caller) -> Result<Listing, Failure> {
        let name = &pool.name;
        let zones = if pool.zones.is_empty() {
            self.zones_of(name, caller).await.map_err(failure)?
        } else {
            pool.zones.clone()
        };
        let groups = zones
            .iter()
            .map(|zone| zone.split_once('/').unwrap_or((zone, name)));
        let groups: Vec<(&str, &str)> = groups.collect();
        if groups.len() > MAX_ZONES || !groups.iter().all(|(zone, _)| is_zone(zone)) {
            return Err(Failure::UnknownPool(format!(
                "network endpoint group {name} needs at most {MAX_ZONES} zones, named like us-central1-a"
            )));
        }
        let answers = join_all(
            groups
                .iter()
                .map(|(zone, name)| self.compute.endpoints(zone, name, caller)),
        )
        .await;
        let answers = zones.into_iter().zip(answers);
        self.recall(name, |known| merge(name, answers, &mut known.zones))
    }

    async fn zones_of(&self, name: &str, caller: &Caller) -> Result<BTreeSet<String>, GcpError> {
        let (mut zones, searched) = self.recall(name, |known| {
            // Another subnet's group was allowed for the Service that discovered it, not for this one.
            let zones = known.zones.keys().filter(|zone| is_zone(zone));
            (zones.cloned().collect::<BTreeSet<_>>(), known.searched)
        });
        if !zones.is_empty() && searched.is_some_and(|at| at.elapsed() < SEARCH_EVERY) {
            return Ok(zones);
        }
        let found = self.compute.locations(name, caller).await;
        let mut doubt = None;
        match found {
            Ok(found) => {
                for location in found {
                    match location {
                        Location::In(zone) => drop(zones.insert(zone)),
                        Location::Incomplete => {
                            doubt = Some(GcpError::Outage(
                                "Google could not search every zone".into(),
                            ));
                        }
                    }
                }
            }
            Err(error @ GcpError::Outage(_)) => doubt = Some(error),
            Err(error) => return Err(error),
        }
        self.recall(name, |known| known.searched = Some(Instant::now()));
        // One zone's outage can fail the search, and must not hold the pods of the others.
        doubt.filter(|_| zones.is_empty()).map_or(Ok(zones), Err)
    }

    fn recall<T>(&self, name: &str, with: impl FnOnce(&mut Known) -> T) -> T {
        let now = Instant::now();
        let mut all = self.known.lock();
        all.retain(|_, known| now < known.used + MEMORY);
        let known = all.entry(name.to_owned()).or_insert_with(|| Known {
            used: now,
            searched: None,
            zones: BTreeMap::new(),
        });
        known.used = now;
        with(known)
    }
}

/// Joins the zones' answers, and updates the addresses that each zone is `known` to hold.
///
/// When a zone is down, the pods that replace its own start in the others, and they must not wait
/// for it. So the listing stands as long as some zone reports health.
fn merge(
    name: &str,
    answers: impl IntoIterator<Item = (String, ZoneAnswer)>,
    known: &mut BTreeMap<String, Vec<SocketAddr>>,
) -> Result<Listing, Failure> {
    let (mut listing, mut zones, mut down) = (Listing::default(), BTreeMap::new(), Vec::new());
    for (zone, answer) in answers {
        match answer {
            Ok(endpoints) => {
                zones.insert(zone, endpoints.iter().map(|(a, _)| *a).collect());
                for (address, health) in endpoints {
                    listing.add(address, health.state, health.words);
                }
            }
            Err(GcpError::NotFound(_)) => {}
            Err(GcpError::Outage(words)) => down.push((format!("zone {zone}: {words}"), zone)),
            Err(error) => return Err(failure(error)),
        }
    }
    let reported = listing.iter().any(|(_, h)| h.state != State::Unreported);
    if let Some((words, _)) = down.first().filter(|_| !reported) {
        return Err(Failure::Unreachable(words.clone()));
    }
    for (words, zone) in down {
        let addresses = known.remove(&zone).unwrap_or_default();
        for &address in &addresses {
            if listing.get(address).is_none() {
                listing.add(address, State::Initial, &words);
            }
        }
        zones.insert(zone, addresses);
    }
    *known = zones;
    if known.is_empty() {
        return Err(Failure::UnknownPool(format!(
            "network endpoint group {name} was not found in any zone of the project"
        )));
    }
    Ok(listing)
}

fn failure(error: GcpError) -> Failure {
    match error {
        GcpError::Throttled(_) => Failure::Throttled(error.to_string()),
        _ => Failure::Unreachable(error.to_string()),
    }
}

fn is_zone(zone: &str) -> bool {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&zone.len()) && zone.bytes().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(port: u16) -> SocketAddr {
        SocketAddr::from(([10, 0, 0, 1], port))
    }

    fn holds(port: u16, state: State) -> ZoneAnswer {
        let words = String::new();
        Ok(vec![(pod(port), Health { state, words })])
    }

    fn zones(a: ZoneAnswer, b: ZoneAnswer) -> [(String, ZoneAnswer); 2] {
        [("a".into(), a), ("b".into(), b)]
    }

    fn down() -> ZoneAnswer {
        Err(GcpError::Outage("HTTP 503".into()))
    }

    #[test]
    fn a_zone_that_is_down_holds_only_its_own_pods() {
        let mut known = BTreeMap::new();
        let up = |port| holds(port, State::Healthy);
        merge("web", zones(up(1), up(2)), &mut known).unwrap();
        for _ in 0..2 {
            let listing = merge("web", zones(up(1), down()), &mut known).unwrap();
            assert_eq!(listing.get(pod(1)).unwrap().state, State::Healthy);
            let held = listing.get(pod(2)).unwrap();
            assert_eq!(
                (held.state, &*held.words),
                (State::Initial, "zone b: HTTP 503")
            );
        }
    }

    #[test]
    fn a_part_of_a_group_never_shows_that_it_checks_nothing() {
        let answers = zones(holds(1, State::Unreported), down());
        assert_eq!(
            merge("web", answers, &mut BTreeMap::new()),
            Err(Failure::Unreachable("zone b: HTTP 503".into()))
        );
    }

    #[test]
    fn a_group_is_unknown_only_when_no_zone_has_it() {
        let mut known = BTreeMap::new();
        let gone = || Err(GcpError::NotFound(String::new()));
        assert!(merge("web", zones(Ok(Vec::new()), gone()), &mut known).is_ok());
        assert_eq!(known.keys().collect::<Vec<_>>(), ["a"]);
        let unsure = merge("web", zones(down(), gone()), &mut known);
        assert!(matches!(unsure, Err(Failure::Unreachable(_))));
        let unknown = merge("web", zones(gone(), gone()), &mut known);
        assert!(matches!(unknown, Err(Failure::UnknownPool(_))));
    }
}
