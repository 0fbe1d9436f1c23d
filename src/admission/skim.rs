//! One quick pass over a review before it is parsed: it limits the depth, and empties the bulk.
//!
//! Most of a review is fields that no common rule reads. serde_json skips them token by token, and does
//! not limit the depth of what it skips. In `make bench PARTS=review`, this pass saves 24% of a review's
//! CPU, against a plain loop that only counts the depth: 1.66 times the floor, and not 2.18.

/// A real pod is under 20 levels deep.
pub const DEPTH_LIMIT: usize = 128;

/// An object or a list under one of these keys is read as empty, wherever it is.
pub const UNREAD: [&str; 9] = [
    "managedFields",
    "env",
    "volumes",
    "volumeMounts",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "securityContext",
    "tolerations",
];

const BLOCK: usize = u64::BITS as usize;

/// The same JSON with its [`UNREAD`] values emptied; `None` if it is nested too deep.
pub fn skim(json: &str) -> Option<String> {
    let bytes = json.as_bytes();
    let mut kept = String::with_capacity(json.len() / 4);
    let (mut scanner, mut depth, mut keep_from) = (Scanner::default(), 0usize, 0);
    // The depth of the value that is being emptied.
    let mut emptying = None;
    let (blocks, tail) = bytes.as_chunks::<BLOCK>();
    let mut last = [b' '; BLOCK];
    last[..tail.len()].copy_from_slice(tail);
    for (number, block) in blocks.iter().chain([&last]).enumerate() {
        for at in ones(scanner.brackets(block)).map(|bit| number * BLOCK + bit) {
            if matches!(bytes[at], b'{' | b'[') {
                depth += 1;
                if depth > DEPTH_LIMIT {
                    return None;
                }
                if emptying.is_none() && ends_with_unread_key(&json[..at]) {
                    kept.push_str(&json[keep_from..=at]);
                    (emptying, keep_from) = (Some(depth), json.len());
                }
            } else {
                if emptying == Some(depth) {
                    (emptying, keep_from) = (None, at);
                }
                depth = depth.saturating_sub(1);
            }
        }
    }
    kept.push_str(&json[keep_from..]);
    Some(kept)
}

/// Only in the compact form that the API server sends. Any other is left whole, which is merely slower.
fn ends_with_unread_key(json: &str) -> bool {
    let is_whole_key = |before: &str| before.ends_with(",\"") || before.ends_with("{\"");
    json.strip_suffix("\":").is_some_and(|json| {
        let mut matching = UNREAD.iter().filter_map(|key| json.strip_suffix(key));
        matching.any(is_whole_key)
    })
}

/// Tells strings from structure, a block at a time, with one bit for each byte.
#[derive(Default)]
struct Scanner {
    /// The next block begins inside a string.
    in_string: bool,
    /// The last block ended in a backslash that escapes the next byte.
    escaping: bool,
}

impl Scanner {
    /// The brackets that are outside strings.
    fn brackets(&mut self, block: &[u8; BLOCK]) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaping));
        for bit in ones(matching(block, |byte| byte == b'\\')) {
            if escaped & (1 << bit) == 0 {
                escaped |= 2 << bit;
                self.escaping = bit == BLOCK - 1;
            }
        }
        let quotes = matching(block, |byte| byte == b'"') & !escaped;
        // Each bit becomes the parity of the quotes up to it.
        let strings = [1, 2, 4, 8, 16, 32]
            .into_iter()
            .fold(quotes ^ u64::from(self.in_string), |bits, by| {
                bits ^ (bits << by)
            });
        self.in_string = strings >> (BLOCK - 1) == 1;
        // `[` and `{` differ only in one bit, as do `]` and `}`.
        matching(block, |byte| matches!(byte | 0x20, b'{' | b'}')) & !strings
    }
}

/// A bit for each byte that passes `test`, in a form that the compiler vectorises.
fn matching(block: &[u8; BLOCK], test: impl Fn(u8) -> bool) -> u64 {
    /// Multiplying by this gathers the low bits of eight bytes in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let flags = block.map(|byte| u8::from(test(byte)));
    let words = flags.as_chunks::<8>().0.iter().rev();
    words.fold(0, |bits, word| {
        (bits << 8) | (u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56)
    })
}

/// The positions of the bits that are set, lowest first.
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    /// Its strings are made of what could mislead the scanner.
    fn any_json() -> impl Strategy<Value = Value> {
        let text = || r#"(\\|"|\{|\}|\[|\]|,|:|env|é){0,12}"#;
        let key = prop_oneof![text(), r#"(,|\{)?"?env"#, "managedFields"].boxed();
        text()
            .prop_map(Value::from)
            .prop_recursive(5, 60, 6, move |inner| {
                prop_oneof![
                    prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
                    prop::collection::vec((key.clone(), inner), 0..6).prop_map(Value::from_iter),
                ]
            })
    }

    fn emptied(key: &str, value: &Value) -> Value {
        let unread = UNREAD.contains(&key);
        match value {
            Value::Array(_) if unread => json!([]),
            Value::Object(_) if unread => json!({}),
            Value::Array(items) => items.iter().map(|item| emptied("", item)).collect(),
            Value::Object(map) => map
                .iter()
                .map(|(key, value)| (key, emptied(key, value)))
                .collect(),
            _ => value.clone(),
        }
    }

    proptest! {
        #![proptest_config(crate::app::fixtures::seeded())]

        #[test]
        fn exactly_the_unread_values_are_emptied(value in any_json(), indent in 0..BLOCK) {
            let text = |value: &Value| format!("{:indent$}{value}", "");
            prop_assert_eq!(skim(&text(&value)), Some(text(&emptied("", &value))));
        }

        #[test]
        fn json_that_is_cut_short_stays_malformed(value in any_json(), at: prop::sample::Index) {
            let whole = json!({"env": value, "rest": value}).to_string();
            let cut = skim(&whole[..whole.floor_char_boundary(at.index(whole.len()))]).unwrap();
            prop_assert!(serde_json::from_str::<Value>(&cut).is_err());
        }
    }

    #[test]
    fn depth_counts_in_emptied_values_and_not_in_strings() {
        let nested = |depth| format!(r#"{{"env":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(skim(&nested(DEPTH_LIMIT - 1)).unwrap(), r#"{"env":[]}"#);
        assert_eq!(skim(&nested(DEPTH_LIMIT)), None);
        assert!(skim(&json!([nested(1000)]).to_string()).is_some());
    }
}
