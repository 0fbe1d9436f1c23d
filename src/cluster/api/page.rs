//! Reads one page of a list as it arrives, and holds one item of it at a time.
//!
//! `limit` bounds a page by count only, and one item can be 9 MB of JSON. serde_json reads each
//! value; this file only steps over the punctuation between them.

use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt};
use kube::core::ListMeta;
use serde::de::{Error as _, IgnoredAny};

use super::Error;

pub(super) struct Page<R> {
    body: R,
    /// How long the body may be silent.
    patience: Duration,
    buffer: Vec<u8>,
    /// How much of the buffer has been read.
    position: usize,
    place: Place,
    /// Whole once the last item has been read: a custom resource's list has it after the items.
    pub metadata: ListMeta,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    AmongFields,
    AmongItems,
    End,
}

impl<R: AsyncBufRead + Unpin> Page<R> {
    pub fn new(body: R, patience: Duration) -> Self {
        Self {
            body,
            patience,
            buffer: Vec::new(),
            position: 0,
            place: Place::Start,
            metadata: ListMeta::default(),
        }
    }

    /// Moves to the next item, which [`value`](Self::value) then reads. False at the end of the page.
    pub async fn has_item(&mut self) -> Result<bool, Error> {
        while self.place != Place::End {
            self.place = match (self.place, self.peek().await?) {
                (Place::Start, b'{') | (Place::AmongItems, b']') => Place::AmongFields,
                (Place::AmongFields | Place::AmongItems, b',') => self.place,
                (Place::AmongFields, b'}') => Place::End,
                (Place::AmongFields, b'"') => {
                    self.field().await?;
                    continue;
                }
                (Place::AmongItems, _) => return Ok(true),
                _ => return Err(malformed("expected a list of objects")),
            };
            self.position += 1;
        }
        // Only a connection whose body was read to its end is used again.
        while self.fill().await? > 0 {
            self.position = self.buffer.len();
        }
        Ok(false)
    }

    /// Reads one field of the list, or steps into its items.
    async fn field(&mut self) -> Result<(), Error> {
        let name: String = serde_json::from_str(self.value().await?)?;
        if self.peek().await? != b':' {
            return Err(malformed("expected a colon"));
        }
        self.position += 1;
        match (&*name, self.peek().await?) {
            ("items", b'[') => {
                self.position += 1;
                self.place = Place::AmongItems;
            }
            ("metadata", _) => self.metadata = serde_json::from_str(self.value().await?)?,
            _ => {
                self.value().await?;
            }
        }
        Ok(())
    }

    /// The JSON of the next value.
    pub async fn value(&mut self) -> Result<&str, Error> {
        let length = loop {
            let rest = &self.buffer[self.position..];
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
            match values.next() {
                // Something always follows a value. Until it does, a number may have more digits.
                Some(Ok(_)) if values.byte_offset() < rest.len() => break values.byte_offset(),
                // A number that is cut after its sign or its point counts as invalid, not as short.
                Some(Err(error)) if !error.is_eof() && !ends_in_number(rest) => {
                    return Err(error.into());
                }
                _ => self.need_more().await?,
            }
        };
        let value = &self.buffer[self.position..][..length];
        self.position += length;
        std::str::from_utf8(value).map_err(malformed)
    }

    /// The next byte that is not white space.
    async fn peek(&mut self) -> Result<u8, Error> {
        loop {
            match self.buffer.get(self.position) {
                Some(byte) if byte.is_ascii_whitespace() => self.position += 1,
                Some(byte) => return Ok(*byte),
                None => self.need_more().await?,
            }
        }
    }

    async fn need_more(&mut self) -> Result<(), Error> {
        match self.fill().await? {
            0 => Err(malformed("the list was cut short")),
            _ => Ok(()),
        }
    }

    /// Drops what was read and doubles what is left, so that a large item is scanned a few times
    /// and not once for each packet. Returns how many bytes came.
    async fn fill(&mut self) -> Result<usize, Error> {
        self.buffer.drain(..self.position);
        self.position = 0;
        let before = self.buffer.len();
        while self.buffer.len() <= 2 * before {
            let arrived = tokio::time::timeout(self.patience, self.body.fill_buf()).await;
            let bytes = arrived
                .map_err(|_| Error::Timeout)?
                .map_err(kube::Error::ReadEvents)?;
            let length = bytes.len();
            if length == 0 {
                break;
            }
            self.buffer.extend_from_slice(bytes);
            self.body.consume_unpin(length);
        }
        Ok(self.buffer.len() - before)
    }
}

fn ends_in_number(json: &[u8]) -> bool {
    matches!(json.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E'))
}

fn malformed(why: impl std::fmt::Display) -> Error {
    serde_json::Error::custom(why).into()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::{TryStreamExt, stream};
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    /// The items and the `continue` token of a page that arrives `packet` bytes at a time.
    fn read(text: &str, packet: usize) -> Result<(Vec<Value>, Option<String>), Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build();
        runtime.unwrap().block_on(async {
            let body = stream::iter(text.as_bytes().chunks(packet).map(Ok)).into_async_read();
            let (mut page, mut items) = (Page::new(body, Duration::MAX), Vec::new());
            while page.has_item().await? {
                items.push(serde_json::from_str(page.value().await?)?);
            }
            Ok((items, page.metadata.continue_))
        })
    }

    fn any_list() -> impl Strategy<Value = (Vec<Value>, String)> {
        let item = (r#"(\\|"|\{|\}|\[|\]|,|:|items|é|\x01){0,12}"#, -40..40i8).prop_map(|(text, number)| {
            json!({"items": [text, null, true], "metadata": {"continue": f64::from(number) / 4.0}})
        });
        (prop::collection::vec(item, 0..5), any::<[bool; 2]>()).prop_map(
            |(items, [pretty, last])| {
                let metadata = r#""metadata": {"continue": "next"}"#;
                let list = if pretty {
                    format!("{:#}", json!(items))
                } else {
                    json!(items).to_string()
                };
                let text = if last {
                    format!(r#"{{"count":1234,"items":{list},{metadata}}}"#)
                } else {
                    format!(r#"{{{metadata},"kind":"items","items" : {list}}}"#)
                };
                (items, text)
            },
        )
    }

    proptest! {
        #![proptest_config(crate::app::fixtures::seeded())]

        #[test]
        fn a_page_reads_the_same_wherever_its_packets_end((items, text) in any_list(), packet in 1..80usize) {
            prop_assert_eq!(read(&text, packet).unwrap(), (items, Some("next".into())));
        }

        #[test]
        fn a_page_that_is_cut_short_is_an_error((_, text) in any_list(), at: prop::sample::Index) {
            prop_assert!(read(&text[..text.floor_char_boundary(at.index(text.len()))], 7).is_err());
        }
    }

    #[test]
    fn null_items_are_none_and_other_text_is_no_list() {
        assert_eq!(read(r#"{"items":null}"#, 3).unwrap(), (vec![], None));
        for text in ["<html>", "[]", r#"{"items"[]}"#, r#"{"items":[{]}"#] {
            assert!(read(text, 3).is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn no_more_than_two_items_are_ever_held() {
        let item = format!(r#"{{"value":"{}"}},"#, r"\u003c".repeat(20_000));
        let text = format!(r#"{{"items":[{}{{}}]}}"#, item.repeat(50));
        let (packet, fetched) = (4096, Cell::new(0));
        let packets = text.as_bytes().chunks(packet).map(|bytes| {
            fetched.set(fetched.get() + bytes.len());
            Ok(bytes)
        });
        let mut page = Page::new(stream::iter(packets).into_async_read(), Duration::MAX);
        let mut items = 0;
        while page.has_item().await.unwrap() {
            page.value().await.unwrap();
            items += 1;
            assert!(fetched.get() <= (items + 1) * item.len() + 2 * packet);
            assert!(page.buffer.len() <= 2 * item.len() + packet);
        }
        assert_eq!(items, 51);
    }
}
