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
    pub warnings: Vec<String>,
}

/// A problem as the webhook words it.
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

    /// The API server drops a warning that has a control character.
    pub fn warn(&mut self, warning: &str) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(as_warning(warning)),
            MAX_WARNINGS => self
                .warnings
                .push("there are more problems than these".into()),
            _ => {}
        }
    }
}
