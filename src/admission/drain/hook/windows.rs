//! Whether a pod asks for Windows nodes, where the hook cannot run.

use serde::Deserialize;

use crate::app::wire::json::{Pairs, Text, or_default};

/// Only Windows nodes have it.
const BUILD: &str = "node.kubernetes.io/windows-build";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Affinity<'a> {
    #[serde(deserialize_with = "or_default")]
    node_affinity: NodeAffinity<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct NodeAffinity<'a> {
    #[serde(deserialize_with = "or_default")]
    required_during_scheduling_ignored_during_execution: Required<'a>,
    #[serde(deserialize_with = "or_default")]
    preferred_during_scheduling_ignored_during_execution: Vec<Preferred<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Required<'a> {
    #[serde(deserialize_with = "or_default")]
    node_selector_terms: Vec<Term<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Preferred<'a> {
    #[serde(deserialize_with = "or_default")]
    preference: Term<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Term<'a> {
    #[serde(deserialize_with = "or_default")]
    match_expressions: Vec<Expression<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Expression<'a> {
    key: Text<'a>,
    operator: Text<'a>,
    #[serde(deserialize_with = "or_default")]
    values: Vec<Text<'a>>,
}

/// One term that leads there is enough: the sleep works on both systems.
pub fn is_asked_for(os: Option<&str>, selector: &Pairs<'_>, affinity: &Affinity<'_>) -> bool {
    let selected = selector.iter().find(|(key, _)| is_os(key));
    if let Some(os) = os.or(selected.map(|(_, os)| os)) {
        return os == "windows";
    }
    let node = &affinity.node_affinity;
    let required = &node.required_during_scheduling_ignored_during_execution;
    let preferred = &node.preferred_during_scheduling_ignored_during_execution;
    let terms =
        (required.node_selector_terms.iter()).chain(preferred.iter().map(|it| &it.preference));
    let mut expressions = terms.flat_map(|term| &term.match_expressions);
    selector.iter().any(|(key, _)| key == BUILD) || expressions.any(Expression::leads_to_windows)
}

/// With or without `beta.`.
fn is_os(key: &str) -> bool {
    key.ends_with("kubernetes.io/os")
}

impl Expression<'_> {
    fn leads_to_windows(&self) -> bool {
        let lists = |os: &str| self.values.iter().any(|value| &**value == os);
        match &*self.operator {
            "In" if is_os(&self.key) => lists("windows"),
            "NotIn" if is_os(&self.key) => lists("linux"),
            "In" | "Exists" => &*self.key == BUILD,
            _ => false,
        }
    }
}
