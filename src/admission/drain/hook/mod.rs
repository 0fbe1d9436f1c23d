//! The termination gate's patch: a volume, an init container that fills it, and each container's hook.
//!
//! The patch is the difference between the pod and what it should be. So a second call adds
//! nothing, and one that follows another webhook, or meets a copy of a pod, brings all hooks in line.

mod command;
mod spec;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use self::command::{FOLDER, NAME};
use self::spec::{Container, Spec};
use super::grace::{self, DEFAULT_GRACE};
use super::{annotate, has_room, set_pre_stop};
use crate::app::admission::changes::Changes;
use crate::app::model::names::{DRAIN_ADDED, HOOK};
use crate::app::model::service::{Port, PortRef};
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::wants::Wanted;
use crate::app::wire::json::Metadata;

/// Where the program is in readygate's image.
const ORIGINAL: &str = "/readygate-hook";
/// Each container's hook names each port, so these bound the patch.
const MAX_CONTAINERS: usize = 100;
const MAX_PORTS: usize = 100;
/// Room for both annotations.
const MARK_BYTES: usize = 100;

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
    let head = command::head(wanted.range, address, &ports(&spec, wanted)?);

    let marked = grace::marked(metadata);
    let has_hook = spec.containers.iter().any(command::is_ours);
    let is_our_sleep =
        |container: &Container| !has_hook && marked.is_some() && container.sleep() == marked;
    let added = marked.filter(|_| has_hook || spec.containers.iter().any(is_our_sleep));

    let mut is_hooked = false;
    for (position, container) in spec.containers.iter().enumerate() {
        let own = match is_our_sleep(container) {
            true => Ok(Vec::new()),
            false => command::own_hook(container),
        };
        match own {
            Ok(own) => {
                let command = [&head[..], &own].concat();
                add_to_container(changes, &position.to_string(), container, command);
                is_hooked = true;
            }
            Err(what) => {
                let why = format!(", whose hook cannot run {what}");
                changes.warn_of_own_hook(&container.name, &why);
            }
        }
    }
    if is_hooked {
        add_installer(changes, &spec, image);
        let grace = (spec.termination_grace_period_seconds).unwrap_or(DEFAULT_GRACE);
        let max = wanted.range.max.try_into().unwrap_or_default();
        let added = grace::raise(changes, grace, added.unwrap_or(0), max).to_string();
        let marks = [(HOOK, wanted.range.to_string()), (DRAIN_ADDED, added)];
        annotate(changes, metadata, &marks);
    }
    Ok(())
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

fn check(spec: &Spec<'_>, metadata: &Metadata<'_>) -> Result<(), String> {
    if spec.is_for_windows() {
        return Err("it runs on Windows".into());
    }
    if spec.containers.len() > MAX_CONTAINERS {
        return Err(format!("it has more than {MAX_CONTAINERS} containers"));
    }
    if !has_room(metadata, &[HOOK, DRAIN_ADDED], MARK_BYTES) {
        return Err("its annotations are full".into());
    }
    let is_name_taken = match spec.init_container(NAME) {
        Some((_, installer)) => installer.program() != Some(ORIGINAL),
        None => spec.has_volume(NAME),
    };
    if is_name_taken || (spec.containers.iter()).any(|container| &*container.name == NAME) {
        return Err(format!("the name {NAME} is in use"));
    }
    let mounts = spec.containers.iter().flat_map(Container::mounts);
    let mut foreign = mounts.filter(|mount| !mount.is(NAME, FOLDER));
    if foreign.any(|mount| mount.is_within(FOLDER)) {
        return Err(format!("the path {FOLDER} is in use"));
    }
    Ok(())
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

fn add_to_container(
    changes: &mut Changes,
    position: &str,
    container: &Container<'_>,
    command: Vec<String>,
) {
    let words = container.exec().unwrap_or_default().iter();
    if !words.map(|word| &**word).eq(command.iter().map(|it| &**it)) {
        let hook = json!({"exec": {"command": command}});
        let at = ["containers", position];
        set_pre_stop(changes, at, container.lifecycle.is_some(), hook);
    }
    if !container.mounts().any(|mount| mount.is(NAME, FOLDER)) {
        // Read-only, or one container could choose what another runs.
        let mount = json!({"name": NAME, "mountPath": FOLDER, "readOnly": true});
        match container.volume_mounts {
            Some(_) => changes.add(["spec", "containers", position, "volumeMounts", "-"], mount),
            None => changes.add(["spec", "containers", position, "volumeMounts"], [mount]),
        }
    }
}

/// An init container that asks for what one of the pod's containers does fits every quota,
/// LimitRange and QoS class that the pod fits.
fn add_installer(changes: &mut Changes, spec: &Spec<'_>, image: &str) {
    let Some(first) = spec.containers.first() else {
        return;
    };
    if !spec.has_volume(NAME) {
        let volume = json!({"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}});
        append(changes, "volumes", spec.volumes.is_some(), volume);
    }
    if let Some((position, installer)) = spec.init_container(NAME) {
        // A later webhook may have resized the containers.
        let resources = installer.resources();
        if (spec.containers.iter()).all(|container| container.resources() != resources) {
            let path = ["spec", "initContainers", &position.to_string(), "resources"];
            changes.add(path, first.resources());
        }
        return;
    }
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let mut security = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    json_patch::merge(&mut security, &json!(first.security_context));
    let installer = json!({
        "name": NAME,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [ORIGINAL, "install", FOLDER, "$(POD_UID)", "$(POD_IP)"],
        "env": [field("POD_UID", "metadata.uid"), field("POD_IP", "status.podIP")],
        "resources": first.resources(),
        "securityContext": security,
        "volumeMounts": [{"name": NAME, "mountPath": FOLDER}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let exists = spec.init_containers.is_some();
    append(changes, "initContainers", exists, installer);
}

fn append(changes: &mut Changes, list: &str, exists: bool, item: Value) {
    match exists {
        true => changes.add(["spec", list, "-"], item),
        false => changes.add(["spec", list], [item]),
    }
}
