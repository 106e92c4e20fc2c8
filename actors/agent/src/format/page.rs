//! What a page holds once opened: whole records, pieces of large ones, and perhaps a commit mark.

use std::{collections::BTreeMap, mem, sync::Arc};

use hsm_proto::{Record, SecretPath, Summary, Value, Version, wire::record::v1 as wire};
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint, encoded_len_varint},
};
use zeroize::{Zeroize, Zeroizing};

use super::{
    Malformed,
    commit_mark::{CommitMark, WireCommitMark},
    digest,
};

/// The most that a piece's fields take beside its path and data.
const PIECE_FIELD_BYTES: usize = 56;

/// A run of the bytes of a record too large for one page.
#[derive(Debug, PartialEq)]
pub struct Piece {
    whole: Whole,
    offset: usize,
    data: Value,
}

/// Pieces join only where all of this is equal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Whole {
    path: SecretPath,
    version: Version,
    digest: [u8; 8],
    length: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    Record(Record),
    Piece(Arc<Piece>),
}

/// A whole record. It shares its bytes with the pages' items, so that they are in memory once.
#[derive(Debug, Clone)]
pub enum Held {
    Record(Record),
    Pieces(Arc<Pieces>),
}

/// Pieces that were found to join, and what their record said of itself.
#[derive(Debug)]
pub struct Pieces {
    /// By offset.
    pieces: Vec<Arc<Piece>>,
    summary: Summary,
    content_bytes: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct Body {
    pub items: Vec<Item>,
    pub mark: Option<CommitMark>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct WireBody {
    #[prost(bytes = "vec", repeated, tag = "1")]
    records: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "2")]
    pieces: Vec<WirePiece>,
    #[prost(message, optional, tag = "3")]
    mark: Option<WireCommitMark>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct WirePiece {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(message, optional, tag = "2")]
    version: Option<wire::Version>,
    #[prost(bytes = "vec", tag = "3")]
    digest: Vec<u8>,
    #[prost(uint32, tag = "4")]
    length: u32,
    #[prost(uint32, tag = "5")]
    offset: u32,
    #[prost(bytes = "vec", tag = "6")]
    data: Vec<u8>,
}

impl Drop for WireBody {
    fn drop(&mut self) {
        self.records.zeroize();
        self.pieces.iter_mut().for_each(|piece| piece.data.zeroize());
    }
}

impl Item {
    pub fn path(&self) -> &SecretPath {
        match self {
            Self::Record(record) => record.path(),
            Self::Piece(piece) => &piece.whole.path,
        }
    }

    /// The most that it adds to a page.
    pub fn stored_len(&self) -> usize {
        match self {
            Self::Record(record) => field_len(record.encoded().len()),
            Self::Piece(piece) => piece.data.len() + self.path().as_str().len() + PIECE_FIELD_BYTES,
        }
    }

    /// How many pages of `room` bytes its whole record takes.
    pub fn pages_spanned(&self, room: usize) -> usize {
        let length = match self {
            Self::Record(record) => record.encoded().len(),
            Self::Piece(piece) => piece.whole.length,
        };
        if field_len(length) <= room { 1 } else { length.div_ceil(self.piece_room(room)) }
    }

    fn piece_room(&self, room: usize) -> usize {
        room.saturating_sub(self.path().as_str().len() + PIECE_FIELD_BYTES).max(1)
    }

    /// Itself, or its pieces if it takes more than `room`.
    pub fn cut(self, room: usize) -> Vec<Self> {
        if self.stored_len() <= room {
            return vec![self];
        }
        let (whole, start, data) = match &self {
            Self::Piece(piece) => (piece.whole.clone(), piece.offset, piece.data.expose()),
            Self::Record(record) => (Whole::of(record), 0, record.encoded().expose()),
        };
        let size = self.piece_room(room);
        let piece = |(index, data)| Piece {
            whole: whole.clone(),
            offset: start + index * size,
            data: Value::new(data),
        };
        data.chunks(size).enumerate().map(piece).map(|piece| Self::Piece(Arc::new(piece))).collect()
    }
}

fn field_len(length: usize) -> usize {
    1 + encoded_len_varint(length as u64) + length
}

impl Whole {
    fn of(record: &Record) -> Self {
        let bytes = record.encoded().expose();
        Self {
            path: record.path().clone(),
            version: record.version(),
            digest: digest(&[bytes]),
            length: bytes.len(),
        }
    }

    fn join(&self, mut pieces: Vec<Arc<Piece>>) -> Option<Held> {
        pieces.sort_by_key(|piece| piece.offset);
        let record = Record::decode(&concatenate(&pieces)).ok().filter(|record| Self::of(record) == *self)?;
        let (summary, content_bytes) = (record.summary(), record.content_bytes());
        Some(Held::Pieces(Arc::new(Pieces { pieces, summary, content_bytes })))
    }
}

/// Up to the first gap. Pieces may repeat or overlap, as when pages of two commits are salvaged together.
fn concatenate(by_offset: &[Arc<Piece>]) -> Zeroizing<Vec<u8>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(by_offset.iter().map(|piece| piece.data.len()).sum()));
    for piece in by_offset {
        let Some(known) = bytes.len().checked_sub(piece.offset) else { break };
        bytes.extend_from_slice(piece.data.expose().get(known..).unwrap_or_default());
    }
    bytes
}

impl Held {
    pub fn summary(&self) -> Summary {
        match self {
            Self::Record(record) => record.summary(),
            Self::Pieces(joined) => joined.summary.clone(),
        }
    }

    pub fn version(&self) -> Version {
        match self {
            Self::Record(record) => record.version(),
            Self::Pieces(joined) => joined.summary.version,
        }
    }

    pub fn content_bytes(&self) -> usize {
        match self {
            Self::Record(record) => record.content_bytes(),
            Self::Pieces(joined) => joined.content_bytes,
        }
    }

    /// A copy of the stored form.
    pub fn encoded(&self) -> Zeroizing<Vec<u8>> {
        match self {
            Self::Record(record) => Zeroizing::new(record.encoded().expose().to_vec()),
            Self::Pieces(joined) => concatenate(&joined.pieces),
        }
    }

    pub fn record(&self) -> Result<Record, Malformed> {
        match self {
            Self::Record(record) => Ok(record.clone()),
            Self::Pieces(_) => Record::decode(&self.encoded()).map_err(|_| Malformed),
        }
    }
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Record(own), Self::Record(other)) if std::ptr::eq(own.encoded(), other.encoded()) => true,
            (Self::Pieces(own), Self::Pieces(other)) if Arc::ptr_eq(own, other) => true,
            _ => self.version() == other.version() && self.encoded() == other.encoded(),
        }
    }
}

impl Body {
    pub fn encode(items: &[Item], mark: Option<&CommitMark>) -> Value {
        let mut body =
            WireBody { records: Vec::new(), pieces: Vec::new(), mark: mark.map(CommitMark::to_wire) };
        let mut records = Vec::with_capacity(items.len());
        for item in items {
            match item {
                Item::Record(record) => records.push(record.encoded().expose()),
                // A record is at most a few mebibytes.
                Item::Piece(piece) => body.pieces.push(WirePiece {
                    path: piece.whole.path.to_string(),
                    version: Some(piece.whole.version.into()),
                    digest: piece.whole.digest.to_vec(),
                    length: piece.whole.length as u32,
                    offset: piece.offset as u32,
                    data: piece.data.expose().to_vec(),
                }),
            }
        }
        // The records are written from where they are: a copy of each would have to be zeroed too.
        let length = records.iter().map(|record| field_len(record.len())).sum::<usize>() + body.encoded_len();
        let mut bytes = Vec::with_capacity(length);
        for record in records {
            encode_key(1, WireType::LengthDelimited, &mut bytes);
            encode_varint(record.len() as u64, &mut bytes);
            bytes.extend_from_slice(record);
        }
        body.encode_raw(&mut bytes);
        Value::new(bytes)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut body = WireBody::decode(bytes).map_err(|_| Malformed)?;
        let mut items = Vec::with_capacity(body.records.len() + body.pieces.len());
        for record in &body.records {
            items.push(Item::Record(Record::decode(record).map_err(|_| Malformed)?));
        }
        for piece in &mut body.pieces {
            let whole = Whole {
                path: piece.path.parse().map_err(|_| Malformed)?,
                version: piece.version.ok_or(Malformed)?.into(),
                digest: piece.digest.as_slice().try_into().map_err(|_| Malformed)?,
                length: piece.length as usize,
            };
            let data = Value::new(mem::take(&mut piece.data));
            items.push(Item::Piece(Arc::new(Piece { whole, offset: piece.offset as usize, data })));
        }
        Ok(Self { items, mark: body.mark.as_ref().map(CommitMark::from_wire).transpose()? })
    }
}

/// The highest whole version of each path. `None` is a path of which only some pieces remain.
pub fn assemble<'a>(items: impl IntoIterator<Item = &'a Item>) -> BTreeMap<SecretPath, Option<Held>> {
    let mut paths = BTreeMap::<SecretPath, Option<Held>>::new();
    let mut offer = |path: &SecretPath, record: Option<Held>| {
        let held = paths.entry(path.clone()).or_default();
        if record.as_ref().map(Held::version) > held.as_ref().map(Held::version) {
            *held = record;
        }
    };
    let mut pieces = BTreeMap::<&Whole, Vec<Arc<Piece>>>::new();
    for item in items {
        match item {
            Item::Record(record) => offer(record.path(), Some(Held::Record(record.clone()))),
            Item::Piece(piece) => pieces.entry(&piece.whole).or_default().push(piece.clone()),
        }
    }
    pieces.into_iter().for_each(|(whole, pieces)| offer(&whole.path, whole.join(pieces)));
    paths
}

#[cfg(test)]
mod tests {
    use hsm_proto::{Content, VersionVector};

    use super::*;

    fn record(path: &str, clock: u64, value: Vec<u8>) -> Record {
        let content = Content::new([("k".parse().unwrap(), Value::new(value))]);
        Record::new(
            path.parse().unwrap(),
            Version { clock, write_id: u64::MAX },
            VersionVector::default(),
            Some(content),
        )
    }

    fn only(items: &[Item]) -> Option<Record> {
        assemble(items).into_values().next().unwrap().map(|held| held.record().unwrap())
    }

    #[test]
    fn no_piece_outgrows_its_room() {
        for (path, room) in [("p".repeat(512), 800), ("p".into(), 1626), ("p".repeat(200), 60_000)] {
            let whole = record(&path, u64::MAX, vec![1; 1 << 20]);
            let pieces = Item::Record(whole.clone()).cut(room);
            assert_eq!(pieces.len(), pieces[0].pages_spanned(room));
            for piece in pieces.chunks(1) {
                let bytes = Body::encode(piece, None);
                assert!(bytes.len() <= piece[0].stored_len() && piece[0].stored_len() <= room);
                assert_eq!(Body::decode(bytes.expose()).unwrap().items, piece);
            }
            assert_eq!(only(&pieces), Some(whole));
        }
    }

    #[test]
    fn pieces_join_only_within_one_version_and_encoding() {
        let cut = |clock, byte| Item::Record(record("p", clock, vec![byte; 3000])).cut(1000);
        let (old, new, same_version) = (cut(1, 1), cut(2, 2), cut(1, 3));
        assert_eq!(only(&[&old[..2], &new[2..]].concat()), None);
        assert_eq!(only(&[&old[..2], &same_version[2..]].concat()), None);
        assert_eq!(only(&[&old[..], &new[1..]].concat()).unwrap().version().clock, 1);
        assert_eq!(only(&[&new[..], &old[..]].concat()).unwrap().version().clock, 2);
    }

    #[test]
    fn pieces_cut_again_or_repeated_still_join() {
        let whole = record("p", 1, (0..3000).map(|n| n as u8).collect());
        let pieces = Item::Record(whole.clone()).cut(1000);
        let smaller = pieces.iter().flat_map(|piece| piece.clone().cut(300));
        assert_eq!(only(&smaller.chain(pieces[1..3].iter().cloned()).collect::<Vec<_>>()), Some(whole));
    }
}
