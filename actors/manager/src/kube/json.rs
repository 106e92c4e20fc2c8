//! Reads a reply one JSON value at a time, so that a list of large objects is never held whole.

use futures::{AsyncBufRead, AsyncBufReadExt};
use serde_json::value::RawValue;

use crate::kube::ApiError;

/// Several times what etcd takes. Only a hub that is no API server sends more.
const MAX_VALUE_BYTES: usize = 16 << 20;
/// Up to here it costs little to parse an unfinished value again at each chunk.
const SHORT_BYTES: usize = 32 << 10;

pub struct Reader<R> {
    body: R,
    /// What has arrived and is not taken yet begins at `taken`.
    buffer: Vec<u8>,
    taken: usize,
}

impl<R: AsyncBufRead + Unpin> Reader<R> {
    pub fn new(body: R) -> Self {
        Self { body, buffer: Vec::new(), taken: 0 }
    }

    /// Takes `mark`, such as a bracket or a comma, if it comes next.
    pub async fn takes(&mut self, mark: u8) -> Result<bool, ApiError> {
        let found = self.peek().await? == Some(mark);
        self.taken += usize::from(found);
        Ok(found)
    }

    pub async fn expect(&mut self, mark: u8) -> Result<(), ApiError> {
        self.takes(mark).await?.then_some(()).ok_or(ApiError::Unparsable)
    }

    pub async fn is_at_end(&mut self) -> Result<bool, ApiError> {
        Ok(self.peek().await?.is_none())
    }

    /// Gives the text of the next value to `take`. It must not be a number or a boolean, whose end cannot be told.
    pub async fn value<T>(&mut self, take: impl FnOnce(&str) -> T) -> Result<T, ApiError> {
        loop {
            // A chunk can end inside a number, as after the sign of -1, which the parser would call malformed.
            let end =
                self.rest().iter().rposition(|byte| !b"-+.eE".contains(byte)).map_or(0, |last| last + 1);
            let mut values =
                serde_json::Deserializer::from_slice(&self.rest()[..end]).into_iter::<&RawValue>();
            match values.next() {
                Some(Ok(value)) => {
                    let result = take(value.get());
                    self.taken += values.byte_offset();
                    return Ok(result);
                }
                Some(Err(error)) if !error.is_eof() => return Err(ApiError::Unparsable),
                _ => {}
            }
            if self.rest().len() > MAX_VALUE_BYTES {
                return Err(ApiError::Unparsable);
            }
            if !self.fill_for_another_try().await? {
                return Err(ApiError::Unreachable("its reply was cut short".into()));
            }
        }
    }

    /// Reads until the unfinished value has doubled or a line has ended, as each event of a watch does. Trying at
    /// every chunk would take quadratic time. Says whether more came.
    async fn fill_for_another_try(&mut self) -> Result<bool, ApiError> {
        let tried = self.rest().len();
        loop {
            let before = self.rest().len();
            let has_more = self.fill().await?;
            let (length, new) = (self.rest().len(), self.rest().get(before..).unwrap_or_default());
            if !has_more || tried < SHORT_BYTES || length >= 2 * tried || new.contains(&b'\n') {
                return Ok(length > tried);
            }
        }
    }

    fn rest(&self) -> &[u8] {
        self.buffer.get(self.taken..).unwrap_or_default()
    }

    async fn peek(&mut self) -> Result<Option<u8>, ApiError> {
        loop {
            self.taken += self.rest().len() - self.rest().trim_ascii_start().len();
            if !self.rest().is_empty() || !self.fill().await? {
                return Ok(self.rest().first().copied());
            }
        }
    }

    /// Says whether more came.
    async fn fill(&mut self) -> Result<bool, ApiError> {
        // A watch waits here for minutes, and must not keep the room of its largest object meanwhile.
        self.buffer.drain(..std::mem::take(&mut self.taken));
        if self.buffer.is_empty() {
            self.buffer = Vec::new();
        }
        let chunk = self.body.fill_buf().await.map_err(|error| ApiError::Unreachable(error.to_string()))?;
        self.buffer.extend_from_slice(chunk);
        let length = chunk.len();
        self.body.consume_unpin(length);
        Ok(length > 0)
    }
}

#[cfg(test)]
mod tests {
    use futures::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_value_is_read_wherever_a_chunk_ends() {
        let text =
            r#"{"a": -1, "b": [0.5, -2.5e-3, 1E+2, true, false, null], "c": "é\n\u00e9\ud83d\ude00 e.-"}"#;
        for at in 0..=text.len() {
            let (first, second) = text.as_bytes().split_at(at);
            let mut reader = Reader::new(first.chain(second));
            assert_eq!(reader.value(str::to_owned).await.as_deref(), Ok(text), "cut at {at}");
        }
        assert_eq!(Reader::new(&b"{\"a\": -x}"[..]).value(str::len).await, Err(ApiError::Unparsable));
    }
}
