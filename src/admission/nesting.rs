//! A limit on how deep a review is nested.
//!
//! serde_json limits the depth of what it parses, but not of what it skips, which is most of a review.

/// A real pod is under 20 levels deep.
pub const LIMIT: i64 = 128;

pub fn is_too_deep(json: &[u8]) -> bool {
    may_be_too_deep(json) && depth_exceeds_limit(json)
}

/// Counts brackets a block at a time, which vectorises. Those in strings count too, so it can raise a
/// false alarm. A body that hides its depth that way costs nothing: skipping does not recurse.
fn may_be_too_deep(json: &[u8]) -> bool {
    let (blocks, tail) = json.as_chunks::<64>();
    let mut depth = 0;
    for block in blocks {
        // `[` and `{` differ only in one bit, as do `]` and `}`.
        let count = |bracket: u8| {
            i64::from(
                block
                    .iter()
                    .fold(0u8, |sum, byte| sum + u8::from(byte | 0x20 == bracket)),
            )
        };
        depth += count(b'{');
        if depth > LIMIT {
            return true;
        }
        depth = (depth - count(b'}')).max(0);
    }
    depth + tail.len() as i64 > LIMIT
}

fn depth_exceeds_limit(json: &[u8]) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        depth > LIMIT
    })
}
