//! What a bundle of history holds once its parts are opened and joined.

use hsm_proto::{HistoryEntry, Retention, Value, wire::record::v1 as wire};
use prost::Message;
use zeroize::{Zeroize, Zeroizing};

#[derive(Message)]
#[prost(skip_debug)]
struct WireBundle {
    #[prost(bytes = "vec", repeated, tag = "1")]
    entries: Vec<Vec<u8>>,
    /// Last, and always there, so that a bundle without its last part is none.
    #[prost(message, optional, tag = "2")]
    retention: Option<wire::Retention>,
}

impl Drop for WireBundle {
    fn drop(&mut self) {
        self.entries.zeroize();
    }
}

pub fn encode(entries: &[HistoryEntry], retention: Retention) -> Value {
    let entries = entries.iter().map(|entry| entry.encoded().to_vec()).collect();
    Value::new(WireBundle { entries, retention: Some(retention.into()) }.encode_to_vec())
}

pub fn decode(parts: &[Value]) -> Option<(Vec<HistoryEntry>, Retention)> {
    let joined = Zeroizing::new(Vec::from_iter(parts.iter().map(Value::expose)).concat());
    let bundle = WireBundle::decode(joined.as_slice()).ok()?;
    let entries = bundle.entries.iter().map(|bytes| HistoryEntry::decode(bytes).ok());
    Some((entries.collect::<Option<_>>()?, bundle.retention?.into()))
}
