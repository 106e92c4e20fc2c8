//! One connection to a TPM: sends a command, and reads its response.

use std::{
    fs::File,
    io::{self, Read, Write},
    net::TcpStream,
    time::Duration,
};

use hsm_proto::{RandomError, Tcti};
use tpm2_protocol::{
    TpmError, TpmMarshal, TpmWriter,
    basic::TpmHandle,
    data::{TpmCap, TpmCc, TpmRc, TpmRcBase, TpmRh, TpmSt, TpmsAuthCommand, TpmuCapabilities},
    frame::{
        TpmFlushContextCommand, TpmFrame, TpmGetCapabilityCommand, TpmGetCapabilityResponse, TpmResponse,
        TpmUnmarshalBody, tpm_marshal_command,
    },
};
use zeroize::Zeroizing;

use crate::error::TokenError;

/// What Linux's driver takes and gives at most.
pub const MAX_FRAME_BYTES: usize = 4096;
pub const HEADER_BYTES: usize = 10;
/// swtpm serves one connection at a time.
const PATIENCE: Duration = Duration::from_secs(15);
const BUSY_PAUSE: Duration = Duration::from_millis(50);
const BUSY_TRIES: usize = 100;

pub type Frame = Zeroizing<Vec<u8>>;
pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Fault {
    Link(io::Error),
    Refused(TpmCc, TpmRc),
    /// Bytes that are not what the specification says, or fail their HMAC.
    Malformed,
    Token(TokenError),
}

impl Fault {
    pub fn is(&self, code: TpmRcBase) -> bool {
        matches!(self, Self::Refused(_, refusal) if refusal.base() == code)
    }

    pub fn at(self, tcti: &Tcti) -> TokenError {
        let unreachable = |cause| TokenError::NoTpm { place: tcti.to_string(), cause };
        match self {
            Self::Link(error) => unreachable(error.to_string()),
            Self::Malformed => unreachable("its answer is not that of a TPM 2.0".into()),
            Self::Token(error) => error,
            Self::Refused(command, code) => TokenError::Tpm {
                command: command.to_string(),
                code: code.to_string(),
                advice: match code.base() {
                    TpmRcBase::Initialize => {
                        "; it has not been started. Give swtpm --flags not-need-init,startup-clear"
                    }
                    TpmRcBase::Hierarchy | TpmRcBase::Disabled => {
                        "; turn its storage hierarchy on in the firmware's setup"
                    }
                    TpmRcBase::NvSpace => {
                        "; its memory is full, and hsm-operator needs one NV index of 128 bytes"
                    }
                    TpmRcBase::ObjectMemory | TpmRcBase::SessionMemory => {
                        "; other programs fill its slots. Use /dev/tpmrm0, which shares them"
                    }
                    _ => "",
                },
            },
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Link(error)
    }
}

impl From<TpmError> for Fault {
    fn from(_: TpmError) -> Self {
        Self::Malformed
    }
}

impl From<RandomError> for Fault {
    fn from(error: RandomError) -> Self {
        Self::Link(io::Error::other(error))
    }
}

pub fn handle(permanent: TpmRh) -> TpmHandle {
    permanent.value().into()
}

pub fn written(write: impl FnOnce(&mut TpmWriter) -> Result<(), TpmError>) -> Result<Frame> {
    let mut bytes = Zeroizing::new(vec![0; MAX_FRAME_BYTES]);
    let mut writer = TpmWriter::new(&mut bytes);
    write(&mut writer)?;
    let length = writer.len();
    bytes.truncate(length);
    Ok(bytes)
}

pub fn bytes_of(value: &impl TpmMarshal) -> Result<Vec<u8>> {
    Ok(written(|writer| value.marshal(writer))?.to_vec())
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// Dropping it flushes what it loaded. Only `/dev/tpmrm0` would do that by itself.
pub struct Link {
    stream: Box<dyn Stream>,
    pub loaded: Vec<TpmHandle>,
    /// It is swtpm, which no resource manager tidies after a process that was killed.
    pub is_simulator: bool,
}

impl Link {
    pub fn open(tcti: &Tcti) -> Result<Self> {
        let stream: Box<dyn Stream> = match tcti {
            Tcti::Device(path) => {
                let device = File::options().read(true).write(true).open(path)?;
                // A command would overwrite the start of any other file.
                if !std::os::unix::fs::FileTypeExt::is_char_device(&device.metadata()?.file_type()) {
                    return Err(io::Error::other("it is not a character device").into());
                }
                Box::new(device)
            }
            Tcti::Swtpm { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port))?;
                stream.set_read_timeout(Some(PATIENCE))?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
        };
        Ok(Self { stream, loaded: Vec::new(), is_simulator: matches!(tcti, Tcti::Swtpm { .. }) })
    }

    fn exchange(&mut self, command: &[u8]) -> io::Result<Frame> {
        self.stream.write_all(command)?;
        // Older kernels drop what the first read has no room for.
        let mut response = Zeroizing::new(vec![0; MAX_FRAME_BYTES]);
        let (mut filled, mut length) = (0, HEADER_BYTES);
        while filled < length {
            match self.stream.read(&mut response[filled..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
            if filled >= HEADER_BYTES {
                length = u32::from_be_bytes([response[2], response[3], response[4], response[5]]) as usize;
            }
        }
        response.truncate(filled);
        Ok(response)
    }

    /// Gives the response of a command that succeeded.
    pub fn send(&mut self, code: TpmCc, command: &[u8]) -> Result<Frame> {
        let mut tries = 1..BUSY_TRIES;
        loop {
            // What follows a broken exchange would be read as the answer to another command.
            let response = self.exchange(command).inspect_err(|_| self.loaded.clear())?;
            let outcome = TpmResponse::cast(&response)?.rc()?;
            match outcome.base() {
                TpmRcBase::Success => return Ok(response),
                TpmRcBase::Retry | TpmRcBase::Yielded | TpmRcBase::Testing | TpmRcBase::NvRate
                    if tries.next().is_some() =>
                {
                    std::thread::sleep(BUSY_PAUSE)
                }
                _ => return Err(Fault::Refused(code, outcome)),
            }
        }
    }

    fn call_with<R: TpmUnmarshalBody>(
        &mut self,
        command: &impl TpmFrame,
        auth: &[TpmsAuthCommand],
    ) -> Result<R> {
        let tag = if auth.is_empty() { TpmSt::NoSessions } else { TpmSt::Sessions };
        let frame = written(|writer| tpm_marshal_command(command, tag, auth, writer))?;
        Ok(TpmResponse::cast(&self.send(command.cc(), &frame)?)?.unmarshal()?)
    }

    pub fn call<R: TpmUnmarshalBody>(&mut self, command: &impl TpmFrame) -> Result<R> {
        self.call_with(command, &[])
    }

    /// For a command on something that has the empty password.
    pub fn call_unguarded<R: TpmUnmarshalBody>(&mut self, command: &impl TpmFrame) -> Result<R> {
        self.call_with(
            command,
            &[TpmsAuthCommand { session_handle: handle(TpmRh::Pw), ..Default::default() }],
        )
    }

    pub fn capability(&mut self, cap: TpmCap, first: u32, count: u32) -> Result<TpmuCapabilities> {
        let command = TpmGetCapabilityCommand {
            handles: [],
            cap,
            property: first.into(),
            property_count: count.into(),
        };
        Ok(self.call::<TpmGetCapabilityResponse>(&command)?.capability_data.data)
    }

    /// The handles of the same kind as `first`, from that one on.
    pub fn handles(&mut self, first: u32, count: u32) -> Result<Vec<TpmHandle>> {
        match self.capability(TpmCap::Handles, first, count)? {
            TpmuCapabilities::Handles(handles) => Ok(handles.to_vec()),
            _ => Err(Fault::Malformed),
        }
    }

    pub fn flush(&mut self, flush_handle: TpmHandle) {
        self.loaded.retain(|loaded| *loaded != flush_handle);
        // What stays is found by the next connection.
        let command = TpmFlushContextCommand { handles: [], flush_handle };
        let _ = self.call::<tpm2_protocol::frame::TpmFlushContextResponse>(&command);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        while let Some(loaded) = self.loaded.pop() {
            self.flush(loaded);
        }
    }
}
