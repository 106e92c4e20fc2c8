//! The SmartCard-HSM applet, as far as OpenSC uses it for PINs, data objects and P-256 keys.
//!
//! The Pico's answers are those of its firmware's emulator. The SmartCard-HSM's own applet is closed, so its
//! differences come from OpenSC's source and the vendor's figures.

use super::{
    encoding::{Command, certificate_request, data_descriptor, field, label_in, number, tagged},
    files::{self, CERTIFICATE, DESCRIPTOR, FileId, Files, KEY, KEY_DESCRIPTOR, Limits, VALUE},
    instruction::*,
};
use crate::curve;

const APPLET: &[u8] = b"\xe8\x2b\x06\x01\x04\x01\x81\xc3\x1f\x02\x01";
const USER: u8 = 0x81;
const OFFICER: u8 = 0x88;
/// The most that a SmartCard-HSM takes or gives in one exchange.
const EXCHANGE_BYTES: usize = 1232;
/// What a Pico itself writes of a new key: an empty label, and the id "1".
const BARE_KEY: &str = "a01a30020c0030080401310303072080a10a30083002040002020100";
/// Of a Pico's two device certificates, of which OpenSC reads the first.
const DEVICE_CERTIFICATES_BYTES: usize = 798;

const OK: u16 = 0x9000;
const END_OF_FILE: u16 = 0x6282;
const MEMORY_FAILURE: u16 = 0x6581;
const WRONG_LENGTH: u16 = 0x6700;
const NOT_LOGGED_IN: u16 = 0x6982;
const BLOCKED: u16 = 0x6983;
const INVALID_DATA: u16 = 0x6984;
const NO_FILE: u16 = 0x6a82;
const NO_ROOM: u16 = 0x6a84;
const NO_SUCH_PIN: u16 = 0x6a88;
const WRONG_PARAMETERS: u16 = 0x6b00;
const UNKNOWN_INSTRUCTION: u16 = 0x6d00;

/// The data of a success, or another status.
type Reply = Result<Vec<u8>, u16>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Model {
    Pico,
    /// With the last digit of its serial.
    SmartCardHsm(u8),
}

#[derive(Debug, Clone)]
struct Pin {
    value: Vec<u8>,
    tries: u16,
    most_tries: u16,
    is_verified: bool,
}

impl Pin {
    fn new(value: &[u8], tries: u16) -> Self {
        Self { value: value.into(), tries, most_tries: tries, is_verified: false }
    }

    fn state(&self) -> Reply {
        match self.tries {
            _ if self.is_verified => Ok(Vec::new()),
            0 => Err(BLOCKED),
            tries => Err(0x63c0 | tries),
        }
    }

    fn verify(&mut self, given: &[u8]) -> Reply {
        self.is_verified = self.tries > 0 && given == self.value;
        self.tries = if self.is_verified { self.most_tries } else { self.tries.saturating_sub(1) };
        self.state()
    }

    /// Verifies the PIN at the start of `data`, and gives the rest.
    fn verify_start<'a>(&mut self, data: &'a [u8]) -> Result<&'a [u8], u16> {
        let (given, rest) = data.split_at(self.value.len().min(data.len()));
        self.verify(given).map(|_| rest)
    }
}

/// A clone is a snapshot.
#[derive(Debug, Clone)]
pub struct Chip {
    model: Model,
    files: Files,
    /// The user's and the officer's.
    pins: Option<[Pin; 2]>,
    selected: Option<FileId>,
    /// What did not fit the last reply.
    rest: Vec<u8>,
}

impl Chip {
    pub(super) fn blank(model: Model) -> Self {
        let limits = match model {
            Model::Pico => Limits { files: 256, file_bytes: 4032, total_bytes: 1 << 20 },
            Model::SmartCardHsm(_) => Limits { files: 1024, file_bytes: 32_767, total_bytes: 76_000 },
        };
        Self { model, files: Files::new(limits), pins: None, selected: None, rest: Vec::new() }
    }

    pub(super) fn initialize(&mut self, pin: &[u8], so_pin: &[u8]) {
        self.files = Files::new(self.files.limits);
        self.pins = Some([Pin::new(pin, 3), Pin::new(so_pin, 15)]);
    }

    /// Power was lost.
    pub(super) fn reset(&mut self) {
        self.log_out();
        if self.is_pico() {
            self.files.forget_empty();
        }
    }

    fn log_out(&mut self) {
        self.pins.iter_mut().flatten().for_each(|pin| pin.is_verified = false);
        self.selected = None;
    }

    fn is_pico(&self) -> bool {
        self.model == Model::Pico
    }

    pub(super) fn respond(&mut self, command: &[u8], truncates: bool) -> Vec<u8> {
        let Some(command) = Command::parse(command) else { return WRONG_LENGTH.to_be_bytes().into() };
        let (mut data, mut status) = match self.execute(&command, truncates) {
            Ok(data) => (data, OK),
            Err(status) => (Vec::new(), status),
        };
        if !self.is_pico() && command.instruction == READ && status == OK {
            status = if data.len() < command.expected.min(EXCHANGE_BYTES) { END_OF_FILE } else { OK };
            data.truncate(command.expected.min(EXCHANGE_BYTES));
        }
        self.rest = data.split_off(command.expected.min(data.len()));
        if !self.rest.is_empty() {
            status = 0x6100 | u8::try_from(self.rest.len()).map_or(0, u16::from);
        }
        data.extend(status.to_be_bytes());
        data
    }

    fn execute(&mut self, command: &Command, truncates: bool) -> Reply {
        let Command { instruction, parameters, data, expected } = *command;
        if !self.is_pico() && data.len() > EXCHANGE_BYTES {
            return Err(WRONG_LENGTH);
        }
        match instruction {
            SELECT => self.select(data),
            READ => self.read(parameters, data),
            GET_RESPONSE => Ok(std::mem::take(&mut self.rest)),
            LIST => Ok(self.list()),
            RANDOM => Ok(curve::random(expected)),
            VERIFY if data.is_empty() => self.pin(parameters[1])?.state(),
            VERIFY => self.pin(parameters[1])?.verify(data),
            CHANGE_PIN => {
                let pin = self.pin(parameters[1])?;
                pin.value = pin.verify_start(data)?.into();
                Ok(Vec::new())
            }
            UNBLOCK => {
                let new = self.pin(OFFICER)?.verify_start(data)?;
                let user = self.pin(USER)?;
                *user = Pin::new(if new.is_empty() { &user.value } else { new }, user.most_tries);
                Ok(Vec::new())
            }
            INITIALIZE => {
                let (pin, so_pin) = field(data, 0x81).zip(field(data, 0x82)).ok_or(INVALID_DATA)?;
                // A Pico wipes itself for anyone.
                if !self.is_pico() && self.pins.is_some() {
                    self.pin(OFFICER)?.verify(so_pin)?;
                }
                self.initialize(pin, so_pin);
                Ok(Vec::new())
            }
            KEY_DOMAIN => self.pins.as_ref().map(|_| vec![0; 10]).ok_or(WRONG_PARAMETERS),
            UPDATE | DELETE | GENERATE_KEY | AGREE if !self.is_logged_in() => Err(NOT_LOGGED_IN),
            UPDATE => self.update(parameters, data, truncates),
            DELETE => self.files.delete(data.try_into().or(Err(WRONG_LENGTH))?).then(Vec::new).ok_or(NO_FILE),
            GENERATE_KEY => self.generate_key(parameters[0], data),
            AGREE => {
                let key = self.files.get([KEY, parameters[0]]).ok_or(NO_FILE)?;
                let secret = curve::agree(key, data).ok_or(INVALID_DATA)?;
                // The point's first coordinate; a SmartCard-HSM adds the second, which OpenSC drops.
                Ok([&[4], &secret[..], &[0; 32][..if self.is_pico() { 0 } else { 32 }]].concat())
            }
            _ => Err(UNKNOWN_INSTRUCTION),
        }
    }

    fn pin(&mut self, reference: u8) -> Result<&mut Pin, u16> {
        match (reference, &mut self.pins) {
            (USER, Some([pin, _])) | (OFFICER, Some([_, pin])) => Ok(pin),
            _ => Err(NO_SUCH_PIN),
        }
    }

    fn is_logged_in(&self) -> bool {
        self.pins.as_ref().is_some_and(|[user, _]| user.is_verified)
    }

    fn holder(&self) -> String {
        match self.model {
            Model::Pico => "ESPICOHSMTR00001".into(),
            Model::SmartCardHsm(digit) => format!("DENK010000{digit}00000"),
        }
    }

    fn content(&self, id: FileId) -> Result<Vec<u8>, u16> {
        let (name, is_new): (&[u8], _) = (b"Pico-HSM", self.is_pico() && self.pins.is_none());
        Ok(match id {
            [0x2f, 0x00] if self.is_pico() => {
                tagged(0x61, &[&tagged(0x4f, &[APPLET]), &tagged(0x50, &[name])])
            }
            [0x2f, 0x02] if is_new => Vec::new(),
            [0x2f, 0x02] => {
                let holder = self.holder();
                let mut first =
                    certificate_request(&holder, &holder, b"\x06\x0a\x04\0\x7f\0\x07\x02\x02\x02\x02\x03");
                first.resize(DEVICE_CERTIFICATES_BYTES, 0);
                first
            }
            [0x2f, 0x03] if self.is_pico() => {
                let names =
                    [tagged(0x04, &[&[0; 8]]), tagged(0x0c, &[b"Pol Henarejos"]), tagged(0x80, &[name])];
                tagged(0x30, &[b"\x02\x01\x06", &names.concat(), b"\x03\x02\x04\x30"])
            }
            [0x50, 0x31] if self.is_pico() => Vec::new(),
            _ => self.files.get(id).ok_or(NO_FILE)?.into(),
        })
    }

    fn select(&mut self, name: &[u8]) -> Reply {
        let describe = |size: usize, id: &[u8], more: &[u8]| {
            let size = tagged(0x81, &[&(size as u16).to_be_bytes()]);
            Ok(tagged(0x62, &[&size, b"\x82\x01\x01", &tagged(0x83, &[id]), more]))
        };
        if name == APPLET {
            self.log_out();
            let version = if self.is_pico() { [0xff, 6, 6] } else { [0, 3, 5] };
            let about = tagged(0x85, &[&[0, self.pins.is_some().into()], &version]);
            return describe(
                0,
                &[0, 0],
                &[&tagged(0x84, &[&APPLET[1..], b"\x26"]), &b"\x8a\x01\x05"[..], &about].concat(),
            );
        }
        let id = name.try_into().or(Err(NO_FILE))?;
        let size = self.content(id)?.len();
        self.selected = Some(id);
        describe(size, &id, b"\x8a\x01\x05")
    }

    /// The file that a command names; zeros name the selected one.
    fn target(&mut self, parameters: FileId) -> Result<FileId, u16> {
        if parameters == [0, 0] {
            return self.selected.ok_or(NO_FILE);
        }
        // ISO 7816-4 has naming a file select it, which a Pico's read does not.
        if !self.is_pico() {
            self.selected = Some(parameters);
        }
        Ok(parameters)
    }

    fn read(&mut self, parameters: FileId, data: &[u8]) -> Reply {
        let id = self.target(parameters)?;
        let content = self.content(id)?;
        if id[0] == KEY || (id[0] == VALUE && !self.is_logged_in()) {
            return Err(NOT_LOGGED_IN);
        }
        content.get(number(field(data, 0x54).ok_or(INVALID_DATA)?)..).map(Vec::from).ok_or(END_OF_FILE)
    }

    fn update(&mut self, parameters: FileId, data: &[u8], truncates: bool) -> Reply {
        let (offset, bytes) = field(data, 0x54).map(number).zip(field(data, 0x53)).ok_or(INVALID_DATA)?;
        let bytes = &bytes[..bytes.len() >> usize::from(truncates)];
        let id = self.target(parameters)?;
        let old = self.files.get(id).unwrap_or_default();
        if bytes.is_empty() && offset == 0 {
            self.selected = Some(id);
            let has_room = self.files.put(id, old.into());
            // A Pico without a place for the file fails only when it is to be filled.
            self.selected = self.selected.filter(|_| has_room);
            return (has_room || self.is_pico()).then(Vec::new).ok_or(NO_ROOM);
        }
        if self.is_pico() && offset > 0 && old.is_empty() {
            return Err(INVALID_DATA);
        }
        // A Pico cuts a file off where the write ends.
        let tail = old.get(offset + bytes.len()..).filter(|_| !self.is_pico()).unwrap_or_default();
        let mut content = old.to_vec();
        content.resize(offset, 0);
        content.extend([bytes, tail].concat());
        self.store(id, content)
    }

    fn store(&mut self, id: FileId, content: Vec<u8>) -> Reply {
        self.files.put(id, content).then(Vec::new).ok_or(if self.is_pico() {
            MEMORY_FAILURE
        } else {
            NO_ROOM
        })
    }

    fn list(&self) -> Vec<u8> {
        if !self.is_pico() {
            return [[0x2f, 0x02], [KEY, 0]].into_iter().chain(self.files.ids()).flatten().collect();
        }
        let kinds = [KEY, KEY_DESCRIPTOR, files::CERTIFICATE_DESCRIPTOR, DESCRIPTOR];
        let by_kind = kinds.into_iter().flat_map(|kind| self.files.ids().filter(move |id| id[0] == kind));
        [[KEY_DESCRIPTOR, 0], [KEY, 0]].into_iter().chain(by_kind).flatten().collect()
    }

    fn generate_key(&mut self, id: u8, data: &[u8]) -> Reply {
        // The curve's parameters end with its cofactor, before which the point belongs.
        let (curve, cofactor) =
            field(data, 0x7f49).and_then(<[u8]>::split_last_chunk::<3>).ok_or(INVALID_DATA)?;
        let key = curve::new_key();
        let public_key = [curve, &tagged(0x86, &[&curve::public_point(&key)]), cofactor].concat();
        let request = certificate_request(&self.holder(), "UTCA00001", &public_key);
        self.store([KEY, id], key)?;
        if self.is_pico() {
            self.store([KEY_DESCRIPTOR, id], hex::decode(BARE_KEY).unwrap())?;
            self.store([CERTIFICATE, id], request.clone())?;
        }
        Ok(request)
    }
}

/// What a test can see and do behind OpenSC's back.
impl Chip {
    /// The labels of the data objects.
    pub fn labels(&self) -> Vec<String> {
        self.objects().map(|(_, label)| label).collect()
    }

    fn objects(&self) -> impl Iterator<Item = (u8, String)> {
        let descriptors = self.files.ids().filter(|id| id[0] == DESCRIPTOR);
        descriptors.filter_map(|id| Some((id[1], label_in(self.files.get(id)?)?)))
    }

    /// How many keys, key descriptors, certificates and descriptors there are. A value without a descriptor does
    /// not count, since the next object takes its place.
    pub fn files_held(&self) -> usize {
        self.files.ids().filter(|id| id[0] != VALUE).count()
    }

    /// Stores a private data object as another program would, and says whether there was room.
    pub fn plant(&mut self, label: &str, application: &str, value: &[u8]) -> bool {
        let id = (0..=u8::MAX).find(|id| self.files.get([DESCRIPTOR, *id]).is_none()).unwrap();
        let descriptor = data_descriptor(label, application, u16::from_be_bytes([VALUE, id]));
        let is_stored =
            self.files.put([VALUE, id], value.into()) && self.files.put([DESCRIPTOR, id], descriptor);
        if !is_stored {
            self.files.delete([VALUE, id]);
        }
        is_stored
    }

    pub fn erase(&mut self, label: &str) {
        let (id, _) = self.objects().find(|(_, own)| own == label).unwrap();
        assert!(self.files.delete([DESCRIPTOR, id]));
        self.files.delete([VALUE, id]);
    }

    /// Tries of the user PIN; `None` for a blank card.
    pub fn tries_left(&self) -> Option<u16> {
        self.pins.as_ref().map(|[user, _]| user.tries)
    }

    pub fn set_tries_left(&mut self, tries: u16) {
        self.pin(USER).unwrap().tries = tries;
    }

    /// As a program would that has logged in and is still running.
    pub fn log_in(&mut self) {
        self.log_out();
        self.pin(USER).unwrap().is_verified = true;
    }
}
