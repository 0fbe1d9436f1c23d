//! What an object gets: a JSON Patch, and warnings.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use serde_json::Value;

use crate::app::model::names::one_line;

/// An object can hold thousands of mistakes, and each warning is longer than its cause.
const MAX_WARNINGS: usize = 10;

/// Enough for a gate and the drain of a few containers.
const USUAL_OPERATIONS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Changes {
    pub patch: Patch,
    pub warnings: Vec<Warning>,
}

#[derive(Debug)]
pub(super) struct Warning {
    pub text: String,
    pub is_about_own_hook: bool,
}

/// A problem as the webhook words it. The API server drops a warning that has a control character.
pub fn as_warning(problem: &str) -> String {
    one_line(problem, 500)
}

impl Changes {
    /// It also overwrites a field, and needs only its parent to exist.
    pub fn add<const N: usize>(&mut self, tokens: [&str; N], value: impl Into<Value>) {
        self.push(PatchOperation::Add(AddOperation {
            path: PointerBuf::from_tokens(tokens),
            value: value.into(),
        }));
    }

    pub fn remove<const N: usize>(&mut self, tokens: [&str; N]) {
        self.push(PatchOperation::Remove(RemoveOperation {
            path: PointerBuf::from_tokens(tokens),
        }));
    }

    fn push(&mut self, operation: PatchOperation) {
        if self.patch.is_empty() {
            self.patch.0.reserve(USUAL_OPERATIONS);
        }
        self.patch.0.push(operation);
    }

    pub fn warn(&mut self, warning: &str) {
        self.note(warning, false);
    }

    /// `rest` ends the sentence.
    pub fn warn_of_own_hook(&mut self, container: &str, rest: &str) {
        let what = "keeps its own preStop hook and gets no drain from readygate";
        self.note(&format!("container {container:?} {what}{rest}"), true);
    }

    fn note(&mut self, warning: &str, is_about_own_hook: bool) {
        let (text, is_about_own_hook) = match self.warnings.len() {
            ..MAX_WARNINGS => (as_warning(warning), is_about_own_hook),
            MAX_WARNINGS => ("there are more problems than these".into(), false),
            _ => return,
        };
        self.warnings.push(Warning {
            text,
            is_about_own_hook,
        });
    }
}
