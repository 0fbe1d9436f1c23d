//! What an object gets: a JSON Patch, which is written out as it grows, and warnings.

use json_patch::jsonptr::Token;
use serde::{Serialize, Serializer};

use crate::model::names::one_line;

/// Enough for a gate and the drain of a few containers.
const USUAL_PATCH: usize = 768;

#[derive(Debug, Default)]
pub(super) struct Changes {
    /// A JSON list that lacks its closing bracket, or nothing.
    patch: Vec<u8>,
    /// Half a patch would fail the object, so none is sent.
    error: Option<serde_json::Error>,
    warnings: Vec<String>,
}

/// An object with one field. Unlike `json!`, it allocates nothing.
pub(super) struct Field<T>(pub &'static str, pub T);

#[derive(Serialize)]
struct Operation<T> {
    op: &'static str,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<T>,
}

/// A problem as the webhook words it.
pub fn as_warning(problem: &str) -> String {
    one_line(problem, 500)
}

impl Changes {
    /// It also overwrites a field, and needs only its parent to exist.
    pub fn add<const N: usize>(&mut self, tokens: [&str; N], value: impl Serialize) {
        self.push("add", &tokens, Some(value));
    }

    pub fn remove<const N: usize>(&mut self, tokens: [&str; N]) {
        self.push("remove", &tokens, None::<()>);
    }

    fn push(&mut self, op: &'static str, tokens: &[&str], value: Option<impl Serialize>) {
        let mut path = String::with_capacity(64);
        for &token in tokens {
            path.extend(["/", Token::new(token).encoded()]);
        }
        if self.patch.is_empty() {
            self.patch.reserve(USUAL_PATCH);
            self.patch.push(b'[');
        } else {
            self.patch.push(b',');
        }
        if let Err(error) = serde_json::to_writer(&mut self.patch, &Operation { op, path, value }) {
            self.error = Some(error);
        }
    }

    /// The API server drops a warning that has a control character.
    pub fn warn(&mut self, warning: &str) {
        self.warnings.push(as_warning(warning));
    }

    /// The patch, if there is one, and the warnings.
    pub fn finish(mut self) -> serde_json::Result<(Option<Vec<u8>>, Vec<String>)> {
        let patch = (!self.patch.is_empty()).then(|| {
            self.patch.push(b']');
            self.patch
        });
        self.error.map_or(Ok((patch, self.warnings)), Err)
    }
}

impl<T: Serialize> Serialize for Field<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(self.0, &self.1)])
    }
}
