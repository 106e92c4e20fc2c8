//! A smart card on vpcd's wire: it counts exchanges, and suffers what a test arranges.

mod chip;
mod encoding;
mod files;

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

pub use self::chip::{Chip, Model};
use self::instruction::*;

pub const CARD_PIN: &str = "648219";
pub const CARD_SO_PIN: &str = "3537363231383830";

const ATR: [u8; 24] =
    *b"\x3b\xfe\x18\x00\x00\x81\x31\xfe\x45\x80\x31\x81\x54HSM1\x73\x80\x21\x40\x81\x07\xfa";
/// Of vpcd's one-byte messages, the others switch the power or reset the card.
const ASK_ATR: u8 = 4;

/// A command's second byte.
pub mod instruction {
    pub const VERIFY: u8 = 0x20;
    pub const CHANGE_PIN: u8 = 0x24;
    pub const UNBLOCK: u8 = 0x2c;
    pub const GENERATE_KEY: u8 = 0x46;
    pub const INITIALIZE: u8 = 0x50;
    pub const KEY_DOMAIN: u8 = 0x52;
    pub const LIST: u8 = 0x58;
    pub const AGREE: u8 = 0x62;
    pub const RANDOM: u8 = 0x84;
    pub const SELECT: u8 = 0xa4;
    pub const READ: u8 = 0xb1;
    pub const GET_RESPONSE: u8 = 0xc0;
    pub const UPDATE: u8 = 0xd7;
    pub const DELETE: u8 = 0xe4;
    /// Those that change a file.
    pub const WRITES: [u8; 3] = [GENERATE_KEY, UPDATE, DELETE];
}

/// What happens to an exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The card does nothing, and gives this status.
    Answer(u16),
    /// An update stores half of its bytes, and reports success.
    Truncate,
    PullBefore,
    /// The command takes effect, and its reply is lost.
    PullAfter,
    /// It waits for [`Card::release`].
    Hold,
}

impl Effect {
    pub const FAIL: Self = Self::Answer(0x6f00);
    pub const REFUSE: Self = Self::Answer(0x6a84);
    pub const DROP: Self = Self::Answer(0x9000);
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub exchanges: usize,
    /// Exchanges that change a file.
    pub writes: usize,
    /// PINs that were sent, right or wrong. Each also writes the count of tries.
    pub logins: usize,
}

type Fault = Box<dyn FnMut(&[u8]) -> Option<Effect> + Send>;

struct State {
    chip: Chip,
    counts: Counts,
    fault: Option<Fault>,
    latency: Duration,
    is_held: bool,
    wire: Option<Arc<UnixStream>>,
}

#[derive(Clone)]
pub struct Card(Arc<(Mutex<State>, Condvar)>);

impl Card {
    /// As it leaves the factory.
    pub fn blank(model: Model) -> Self {
        let (chip, counts) = (Chip::blank(model), Counts::default());
        let state = State { chip, counts, fault: None, latency: Duration::ZERO, is_held: false, wire: None };
        Self(Arc::new((Mutex::new(state), Condvar::new())))
    }

    /// With [`CARD_PIN`] and [`CARD_SO_PIN`].
    pub fn new(model: Model) -> Self {
        let card = Self::blank(model);
        card.chip().initialize(CARD_PIN.as_bytes(), &hex::decode(CARD_SO_PIN).unwrap());
        card
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock()
    }

    pub fn chip(&self) -> MappedMutexGuard<'_, Chip> {
        MutexGuard::map(self.state(), |state| &mut state.chip)
    }

    /// Since this was last asked.
    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.state().counts)
    }

    /// `fault` sees each command, and replaces any earlier one.
    pub fn set_fault(&self, fault: impl FnMut(&[u8]) -> Option<Effect> + Send + 'static) {
        self.state().fault = Some(Box::new(fault));
    }

    /// Arranges `effect` for the `nth` command from now (1 is the next) with one of `instructions`, or any if there are none.
    pub fn at(&self, instructions: &'static [u8], nth: usize, effect: Effect) {
        let mut seen = 0;
        self.set_fault(move |command| {
            let counts = instructions.is_empty() || instructions.contains(&command[1]);
            seen += usize::from(counts);
            (counts && seen == nth).then_some(effect)
        });
    }

    /// Fails an exchange in each of OpenSC's next `times` tries to read the card, which then shows it as blank.
    pub fn misread(&self, mut times: usize) {
        let mut is_opensc = false;
        self.set_fault(move |command| {
            // Only OpenSC's driver reads files before it asks about the SO PIN.
            is_opensc = command[1] == READ || (is_opensc && command[1] == VERIFY);
            let fails = is_opensc && times > 0 && command == [0, VERIFY, 0, 0x88];
            times -= usize::from(fails);
            fails.then_some(Effect::FAIL)
        });
    }

    pub fn disarm(&self) {
        self.state().fault = None;
    }

    /// What each exchange takes.
    pub fn set_latency(&self, latency: Duration) {
        self.state().latency = latency;
    }

    pub fn is_held(&self) -> bool {
        self.state().is_held
    }

    pub fn release(&self) {
        self.state().is_held = false;
        self.0.1.notify_all();
    }

    pub fn pull(&self) {
        if let Some(wire) = self.state().wire.take() {
            wire.shutdown(Shutdown::Both).ok();
        }
    }

    pub(crate) fn attach(&self, wire: UnixStream) {
        let (card, wire) = (self.clone(), Arc::new(wire));
        self.chip().reset();
        self.state().wire = Some(wire.clone());
        std::thread::spawn(move || card.serve(&wire));
    }

    /// Each message has a length of two bytes in front.
    fn serve(&self, mut wire: &UnixStream) -> io::Result<()> {
        loop {
            let mut length = [0; 2];
            wire.read_exact(&mut length)?;
            let mut message = vec![0; u16::from_be_bytes(length).into()];
            wire.read_exact(&mut message)?;
            let reply = match message[..] {
                [ASK_ATR] => ATR.into(),
                [_] => {
                    self.chip().reset();
                    continue;
                }
                _ => match self.exchange(&message) {
                    Some(reply) => reply,
                    None => return wire.shutdown(Shutdown::Both),
                },
            };
            wire.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat())?;
        }
    }

    /// `None` if the card is pulled.
    fn exchange(&self, command: &[u8]) -> Option<Vec<u8>> {
        let latency = self.state().latency;
        std::thread::sleep(latency);
        let mut state = self.state();
        state.counts.exchanges += 1;
        state.counts.writes += usize::from(WRITES.contains(&command[1]));
        state.counts.logins += usize::from(command[1] == VERIFY && command.len() > 5);
        let effect = state.fault.as_mut().and_then(|fault| fault(command));
        match effect {
            Some(Effect::Answer(status)) => return Some(status.to_be_bytes().into()),
            Some(Effect::PullBefore) => return None,
            Some(Effect::Hold) => {
                state.is_held = true;
                self.0.1.wait_while(&mut state, |state| state.is_held);
            }
            _ => {}
        }
        let reply = state.chip.respond(command, effect == Some(Effect::Truncate));
        (effect != Some(Effect::PullAfter)).then_some(reply)
    }
}
