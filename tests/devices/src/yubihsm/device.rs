//! The commands that Yubico's module sends for opaque objects and P-256 keys.

use std::{collections::BTreeMap, sync::LazyLock};

use super::{
    YUBIHSM_PIN,
    channel::{Channel, frame, long_term_keys},
};
use crate::curve;

const OPAQUE: u8 = 1;
const ASYMMETRIC_KEY: u8 = 3;
const OPAQUE_DATA: u8 = 30;
const P256: u8 = 12;
const KEY_ID: [u8; 2] = [0, 2];
const SESSIONS: u8 = 16;
/// One of the 256 is the authentication key.
const OBJECTS: usize = 255;
const STORAGE_PAGES: usize = 1024;
const STORAGE_PAGE_BYTES: usize = 126;
const LOG_ENTRIES: u8 = 62;
/// Before firmware 2.4.
const MESSAGE_BYTES: usize = 2048;

static KEYS: LazyLock<[u8; 32]> = LazyLock::new(|| long_term_keys(&YUBIHSM_PIN[4..]));

/// With its bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capability {
    GetOpaque = 0,
    PutOpaque = 1,
    GenerateAsymmetricKey = 4,
    DeriveEcdh = 11,
    GetPseudoRandom = 19,
    DeleteOpaque = 39,
    DeleteAsymmetricKey = 41,
}

#[derive(Debug, Clone, Copy)]
enum Error {
    InvalidCommand = 1,
    InvalidData = 2,
    InvalidSession = 3,
    AuthenticationFailed = 4,
    StorageFailed = 7,
    WrongLength = 8,
    InsufficientPermissions = 9,
    LogFull = 10,
    ObjectNotFound = 11,
}

type Reply = Result<Vec<u8>, Error>;

fn framed(command: u8, reply: Reply) -> Vec<u8> {
    reply.map_or_else(|error| frame(0x7f, &[error as u8]), |data| frame(command | 0x80, &data))
}

#[derive(Clone)]
struct Object {
    label: Vec<u8>,
    capabilities: Vec<u8>,
    algorithm: u8,
    content: Vec<u8>,
    /// In a domain that the authentication key lacks.
    is_hidden: bool,
}

#[derive(Clone, Default)]
pub struct Device {
    /// By id and type.
    objects: BTreeMap<([u8; 2], u8), Object>,
    last_id: u16,
    sessions: BTreeMap<u8, Channel>,
    last_session: u8,
    /// What the authentication key may not do.
    pub lacks: Option<Capability>,
    /// With forced audit, how many more commands the log takes.
    pub log_room: Option<u8>,
    /// So many more writes are carried out, and the device is pulled before the last is answered.
    pub writes_left: Option<usize>,
    pub logins: usize,
    pub serial: u32,
}

impl Device {
    pub(super) fn is_present(&self) -> bool {
        self.writes_left != Some(0)
    }

    pub fn replug(&mut self) {
        self.sessions.clear();
        self.writes_left = None;
    }

    /// Of the objects that the authentication key sees.
    pub fn labels(&self) -> Vec<String> {
        let labels = self.objects.values().filter(|object| !object.is_hidden).map(|object| &object.label);
        labels.map(|label| String::from_utf8_lossy(label).trim_end_matches('\0').into()).collect()
    }

    /// Stores another application's opaque object, and says whether there was room.
    pub fn plant(&mut self, label: &str, content: &[u8], is_hidden: bool) -> bool {
        let mut label = Vec::from(label);
        label.resize(40, 0);
        let object = Object {
            label,
            capabilities: vec![0; 8],
            algorithm: OPAQUE_DATA,
            content: content.into(),
            is_hidden,
        };
        self.store(OPAQUE, object).is_ok()
    }

    /// `None` while the device is away.
    pub(super) fn exchange(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let reply = self.is_present().then(|| self.receive(message))?;
        self.is_present().then(|| reply.unwrap_or_else(|error| framed(0, Err(error))))
    }

    fn receive(&mut self, message: &[u8]) -> Reply {
        match *message {
            _ if message.len() > MESSAGE_BYTES => Err(Error::WrongLength),
            [0x06, _, _, ref page @ ..] => Ok(framed(0x06, Ok(self.about(page)))),
            [0x03, _, _, high, low, ref challenge @ ..] => {
                self.logins += 1;
                if [high, low] != KEY_ID {
                    return Err(Error::ObjectNotFound);
                }
                // The oldest session makes way, as on a device where it would have timed out.
                self.last_session = (self.last_session + 1) % SESSIONS;
                let (channel, proof) = Channel::open(&KEYS, challenge);
                self.sessions.insert(self.last_session, channel);
                Ok(frame(0x83, &[&[self.last_session], &proof[..]].concat()))
            }
            [command @ (0x04 | 0x05), _, _, session, ..] => {
                let mut channel = self.sessions.remove(&session).ok_or(Error::InvalidSession)?;
                let sealed = channel.authenticate(message).ok_or(Error::AuthenticationFailed)?;
                let reply = match command {
                    0x04 => frame(0x84, &[]),
                    _ => channel.converse(session, sealed, |inner| {
                        framed(inner[0], self.execute(inner[0], &inner[3..]))
                    }),
                };
                self.sessions.insert(session, channel);
                Ok(reply)
            }
            _ => Err(Error::InvalidCommand),
        }
    }

    fn about(&self, page: &[u8]) -> Vec<u8> {
        match page {
            [1] => b"78CLUFX5000P".into(),
            _ => [&[2, 3, 1][..], &self.serial.to_be_bytes(), &[LOG_ENTRIES, 0], &Vec::from_iter(1..48)]
                .concat(),
        }
    }

    fn need(&self, capability: Capability) -> Result<(), Error> {
        if self.lacks == Some(capability) { Err(Error::InsufficientPermissions) } else { Ok(()) }
    }

    fn object(&self, id: &[u8], kind: u8) -> Result<&Object, Error> {
        let id = id.first_chunk().ok_or(Error::WrongLength)?;
        self.objects.get(&(*id, kind)).filter(|object| !object.is_hidden).ok_or(Error::ObjectNotFound)
    }

    fn execute(&mut self, command: u8, data: &[u8]) -> Reply {
        use Capability::*;
        const CLOSE_SESSION: u8 = 0x40;
        if let Some(room) = self.log_room.as_mut().filter(|_| command != CLOSE_SESSION) {
            *room = room.checked_sub(1).ok_or(Error::LogFull)?;
        }
        if let (0x42 | 0x46 | 0x58, Some(left)) = (command, &mut self.writes_left) {
            *left -= 1;
        }
        // Id, label, domains, capabilities and algorithm.
        let new = |content| Object {
            label: data[2..42].into(),
            capabilities: data[44..52].into(),
            algorithm: data[52],
            content,
            is_hidden: false,
        };
        match command {
            0x06 => Ok(self.about(data)),
            CLOSE_SESSION => Ok(Vec::new()),
            0x42 => self.need(PutOpaque).and_then(|()| self.store(OPAQUE, new(data[53..].into()))),
            0x43 => self.need(GetOpaque).and_then(|()| Ok(self.object(data, OPAQUE)?.content.clone())),
            0x46 => self
                .need(GenerateAsymmetricKey)
                .and_then(|()| self.store(ASYMMETRIC_KEY, new(curve::new_key()))),
            0x48 => self.list(data),
            0x4e => {
                let Object { label, capabilities, algorithm, content, .. } = self.object(data, data[2])?;
                let (length, domains) = ((content.len() as u16).to_be_bytes(), [0, 1]);
                Ok([
                    capabilities,
                    &data[..2],
                    &length,
                    &domains,
                    &[data[2], *algorithm, 0, 1],
                    label,
                    &[0; 8],
                ]
                .concat())
            }
            0x51 => self
                .need(GetPseudoRandom)
                .map(|()| curve::random(usize::from(data[0]) << 8 | usize::from(data[1]))),
            0x54 => {
                Ok([&[P256], &curve::public_point(&self.object(data, ASYMMETRIC_KEY)?.content)[1..]].concat())
            }
            0x57 => {
                self.need(DeriveEcdh)?;
                let key = self.object(data, ASYMMETRIC_KEY)?;
                if u64::from_be_bytes(key.capabilities[..].try_into().unwrap()) >> DeriveEcdh as u8 & 1 == 0 {
                    return Err(Error::InsufficientPermissions);
                }
                curve::agree(&key.content, &data[2..]).ok_or(Error::InvalidData)
            }
            0x58 => {
                self.need(if data[2] == OPAQUE { DeleteOpaque } else { DeleteAsymmetricKey })?;
                self.object(data, data[2])?;
                self.objects.remove(&([data[0], data[1]], data[2]));
                Ok(Vec::new())
            }
            _ => Err(Error::InvalidCommand),
        }
    }

    fn store(&mut self, kind: u8, object: Object) -> Reply {
        let pages = self
            .objects
            .values()
            .chain([&object])
            .map(|object| object.content.len().div_ceil(STORAGE_PAGE_BYTES));
        if self.objects.len() >= OBJECTS || pages.sum::<usize>() > STORAGE_PAGES {
            return Err(Error::StorageFailed);
        }
        self.last_id += 1;
        self.objects.insert((self.last_id.to_be_bytes(), kind), object);
        Ok(self.last_id.to_be_bytes().into())
    }

    fn list(&self, mut filters: &[u8]) -> Reply {
        let mut found: Vec<_> = self.objects.iter().filter(|(_, object)| !object.is_hidden).collect();
        while let Some((filter, rest)) = filters.split_first() {
            let length = [2, 1, 2, 8, 1, 40].get(usize::from(*filter) - 1).ok_or(Error::InvalidData)?;
            let (wanted, rest) = rest.split_at(*length);
            found.retain(|((id, kind), object)| match filter {
                1 => id == wanted,
                2 => [*kind] == wanted,
                5 => [object.algorithm] == wanted,
                6 => object.label == wanted,
                _ => true,
            });
            filters = rest;
        }
        Ok(found.into_iter().flat_map(|(([high, low], kind), _)| [*high, *low, *kind, 0]).collect())
    }
}
