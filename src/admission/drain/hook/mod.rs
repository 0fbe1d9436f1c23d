//! The termination gate's patch: the program's volume, each container's hook, and the time for it.
//!
//! The patch is the difference between the pod and what it should be. So a second call adds
//! nothing, and one that follows another webhook, or meets a copy of a pod, brings all hooks in line.

mod command;
mod spec;
mod timing;
mod volume;
mod windows;

use std::collections::BTreeMap;

use serde_json::json;

use self::spec::{Spec, Taker};
use self::timing::Grace;
use super::{annotate, grace, has_room, set_pre_stop};
use crate::app::admission::changes::Changes;
use crate::app::model::drain::hook::Range;
use crate::app::model::names::{DRAIN_ADDED, HOOK, OWN_GRACE, OWN_SLEEP};
use crate::app::model::service::{Port, PortRef};
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::wants::Wanted;
use crate::app::wire::json::Metadata;

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Each container's hook names each port, so these bound the patch.
const MAX_CONTAINERS: usize = 100;
const MAX_PORTS: usize = 100;
/// Room for all the annotations.
const MARK_BYTES: usize = 300;

/// A container that gets the hook, and the words of its own.
type Wrapped<'a> = (Taker<'a>, Vec<String>);

/// Adds the hook. If the pod cannot take it, changes nothing and says why.
pub fn add(
    changes: &mut Changes,
    review: &str,
    metadata: &Metadata<'_>,
    wanted: &Wanted<'_>,
    catalog: &Catalog,
) -> Result<(), String> {
    let image = (catalog.hook_image()).ok_or("readygate was started without --hook-image")?;
    let address = catalog.hook_address().ok_or(
        "readygate's Service has no ClusterIP with a port named hook, and --hook-addr names no IP",
    )?;
    let spec = Spec::read(review)?;
    check(&spec, metadata)?;
    let (ports, grace) = (ports(&spec, wanted)?, Grace::of(&spec, metadata));
    let mut wrapped = own_hooks(changes, &spec, &grace);
    if wrapped.is_empty() {
        return Ok(());
    }

    let slept = absorb_sleep(&mut wrapped, (&spec, metadata), &grace, &ports);
    let asked = Range {
        min: wanted.range.min.max(slept),
        max: wanted.range.max.max(slept),
    };
    let range = grace.fit(asked);
    if range != asked {
        changes.warn(&format!(
            "this pod gets a drain of {range} in place of {asked}: its grace period was lowered to {}s after readygate raised it",
            grace.now
        ));
    }
    let added = match grace.is_lowered() {
        true => grace.added,
        false => grace::raise(changes, grace.now, grace.added, range.max.cast_signed()),
    };

    let head = command::head(range, address, &ports);
    let kind = volume::present(&spec).unwrap_or(catalog.hook_volume());
    for (taker, own) in &wrapped {
        set_command(changes, taker, [&head[..], own].concat());
        volume::mount(changes, taker.at(), taker.container, kind);
    }
    keep_restarts_quick(changes, &spec, grace.own.min(grace.now));
    volume::add(changes, &spec, kind, image);

    let mut marks = vec![
        (HOOK, range.to_string()),
        (DRAIN_ADDED, added.to_string()),
        (OWN_GRACE, grace.own.to_string()),
    ];
    if slept > 0 || metadata.annotation(OWN_SLEEP).is_some() {
        marks.push((OWN_SLEEP, slept.to_string()));
    }
    let sole = volume::sole_container(&spec, kind);
    let sole = sole.filter(|_| metadata.annotation(DEFAULT_CONTAINER).is_none());
    marks.extend(sole.map(|name| (DEFAULT_CONTAINER, name.into())));
    annotate(changes, metadata, &marks);
    Ok(())
}

/// Warns of each container that is left out.
fn own_hooks<'a>(changes: &mut Changes, spec: &'a Spec<'_>, grace: &Grace) -> Vec<Wrapped<'a>> {
    let our_sleep = Some(grace.added).filter(|added| *added > 0 && !spec.has_hook());
    let mut wrapped = Vec::new();
    for taker in spec.takers() {
        let container = taker.container;
        if our_sleep.is_some() && container.sleep() == our_sleep && !taker.is_sidecar() {
            wrapped.push((taker, Vec::new()));
            continue;
        }
        match command::own_hook(container) {
            Ok(own) => wrapped.push((taker, own)),
            Err(what) => {
                let why = format!(", whose hook cannot run {what}");
                changes.warn_of_own_hook(&container.name, &why);
            }
        }
    }
    wrapped
}

/// A serving container's own sleep is there to do what the drain does. This takes it off every
/// sleep, which keeps their order, and returns its seconds. Of several it takes the shortest.
fn absorb_sleep(
    wrapped: &mut [Wrapped<'_>],
    (spec, metadata): (&Spec<'_>, &Metadata<'_>),
    grace: &Grace,
    ports: &BTreeMap<u16, bool>,
) -> u64 {
    let noted = metadata.annotation(OWN_SLEEP).filter(|_| spec.has_hook());
    let noted = noted.and_then(|seconds| timing::as_sleep(seconds.parse().ok()?));
    let serves = |taker: &Taker| {
        (spec.containers.len() == 1 && !taker.is_sidecar())
            || (taker.container.tcp_numbers()).any(|port| ports.contains_key(&port))
    };
    let serving = wrapped.iter().filter(|(taker, _)| serves(taker));
    let Some(slept) = noted.or(serving.filter_map(|(_, own)| grace.sleep_in(own)).min()) else {
        return 0;
    };
    for (taker, own) in wrapped {
        let is_done = noted.is_some() && command::is_ours(taker.container);
        if let Some(seconds) = grace.sleep_in(own).filter(|_| !is_done) {
            *own = command::sleep(seconds.saturating_sub(slept));
        }
    }
    slept
}

fn set_command(changes: &mut Changes, taker: &Taker<'_>, command: Vec<String>) {
    let words = taker.container.exec().unwrap_or_default().iter();
    if !words.map(|word| &**word).eq(command.iter().map(|it| &**it)) {
        let hook = json!({"exec": {"command": command}});
        set_pre_stop(
            changes,
            taker.at(),
            taker.container.lifecycle.is_some(),
            hook,
        );
    }
}

/// A probe with no grace period has the pod's, and a hung process would use up all that was added.
fn keep_restarts_quick(changes: &mut Changes, spec: &Spec<'_>, seconds: i64) {
    for running in spec.running() {
        let [list, position] = running.at();
        for probe in running.container.probes_without_grace() {
            let path = [
                "spec",
                list,
                position,
                probe,
                "terminationGracePeriodSeconds",
            ];
            changes.add(path, seconds);
        }
    }
}

/// How a container stands to the hook.
#[derive(Debug, PartialEq)]
pub enum Fitness {
    Hooked,
    Fit,
    Unfit,
}

/// Of each container of a pod. It is empty if the pod cannot be read.
pub fn fitness(review: &str, metadata: &Metadata<'_>) -> Vec<Fitness> {
    let spec = Spec::read(review).unwrap_or_default();
    let can_take = check(&spec, metadata).is_ok();
    let of = |container| match command::is_ours(container) {
        true => Fitness::Hooked,
        false if can_take && command::own_hook(container).is_ok() => Fitness::Fit,
        false => Fitness::Unfit,
    };
    spec.containers.iter().map(of).collect()
}

/// A port that the Services have now, and that the pod's hook was not told of, or not as opaque.
pub fn unwatched_port(review: &str, wanted: &Wanted<'_>) -> Option<u16> {
    let spec = Spec::read(review).ok()?;
    let hooked = spec.containers.iter().find(|one| command::is_ours(one))?;
    let mut ports = ports(&spec, wanted).ok()?.into_iter();
    let (port, _) = ports.find(|(port, opaque)| !command::watches(hooked, *port, *opaque))?;
    Some(port)
}

/// What the webhook would make of `range`, in a pod whose grace period somebody has lowered.
pub fn fitted(review: &str, metadata: &Metadata<'_>, range: Range) -> Range {
    let spec = metadata
        .annotation(OWN_GRACE)
        .and_then(|_| Spec::read(review).ok());
    spec.map_or(range, |spec| Grace::of(&spec, metadata).fit(range))
}

fn check(spec: &Spec<'_>, metadata: &Metadata<'_>) -> Result<(), String> {
    if spec.may_run_on_windows() {
        return Err("it may run on Windows".into());
    }
    if spec.takers().count() > MAX_CONTAINERS {
        return Err(format!("it has more than {MAX_CONTAINERS} containers"));
    }
    if !has_room(
        metadata,
        &[HOOK, DRAIN_ADDED, OWN_GRACE, OWN_SLEEP],
        MARK_BYTES,
    ) {
        return Err("its annotations are full".into());
    }
    volume::check(spec)
}

/// Each target port, and whether it is opaque.
fn ports(spec: &Spec<'_>, wanted: &Wanted<'_>) -> Result<BTreeMap<u16, bool>, String> {
    let (named, mut ports) = (spec.named_ports(), BTreeMap::new());
    for port in &wanted.ports {
        let number = match &port.target {
            PortRef::Number(number) => Some(*number),
            PortRef::Name(name) => named.get(&**name).copied(),
        };
        if let Some(number) = number {
            *ports.entry(number).or_default() |= is_opaque(port);
        }
    }
    if ports.len() > MAX_PORTS {
        return Err(format!("its Services have more than {MAX_PORTS} ports"));
    }
    Ok(ports)
}

/// Whether a port says that it carries TLS or HTTP/2, whose server also sends what is no answer.
fn is_opaque(port: &Port) -> bool {
    const WORDS: [&str; 7] = ["https", "tls", "wss", "grpc", "http2", "h2", "h2c"];
    let names = [Some(&port.name), port.app_protocol.as_ref()];
    let mut words = names
        .into_iter()
        .flatten()
        .flat_map(|name| name.split(['-', '/']));
    matches!(port.number, 443 | 8443)
        || words.any(|word| WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
}
