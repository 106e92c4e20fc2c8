//! A USB device's serial and names.
//!
//! The kernel takes the device's lock to show them, and a driver or a reset can hold that for minutes. So they are
//! read on a thread of their own, and only once while the device stays plugged in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How long a scan waits for devices that are new. A later scan takes up what comes after that.
const PATIENCE: Duration = Duration::from_secs(1);

/// One stay of a device on the bus. The next has another device number, and another inode.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Enumeration {
    pub directory: PathBuf,
    pub inode: u64,
    /// Its device node.
    pub path: String,
}

/// Each is empty if the device has none.
#[derive(Clone, Debug)]
pub(super) struct Strings {
    pub serial: String,
    pub manufacturer: String,
    pub product: String,
}

#[derive(Debug)]
enum Reading {
    /// The lock makes it shareable between threads, as an actor's state must be.
    Begun(tokio::sync::Mutex<Receiver<Strings>>),
    Done(Strings),
}

#[derive(Debug, Default)]
pub(super) struct UsbStrings(BTreeMap<Enumeration, Reading>);

impl UsbStrings {
    /// Learns what it can of these devices, and forgets all others.
    pub fn read<'a>(&mut self, devices: impl Iterator<Item = &'a Enumeration>) {
        let (mut earlier, now) = (std::mem::take(&mut self.0), Instant::now());
        let readings: Vec<_> = devices
            .map(|device| match earlier.remove(device) {
                Some(reading) => (device, reading, now),
                None => (device, begin(device.directory.clone()), now + PATIENCE),
            })
            .collect();
        for (device, mut reading, deadline) in readings {
            if let Reading::Begun(answer) = &mut reading {
                match answer.get_mut().recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(strings) => reading = Reading::Done(strings),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => continue,
                }
            }
            self.0.insert(device.clone(), reading);
        }
    }

    pub fn get(&self, device: &Enumeration) -> Option<&Strings> {
        match self.0.get(device)? {
            Reading::Done(strings) => Some(strings),
            Reading::Begun(_) => None,
        }
    }
}

fn begin(directory: PathBuf) -> Reading {
    let (sender, answer) = mpsc::channel();
    // A read that fails, or a thread that cannot start, drops the sender, and the next scan tries again.
    let _ = std::thread::Builder::new().name("usb-strings".into()).spawn(move || {
        let text =
            |name| attribute(&directory, name).or_else(|| (!directory.join(name).exists()).then(String::new));
        let serial = text("serial")?;
        let [manufacturer, product] = ["manufacturer", "product"].map(|name| text(name).unwrap_or_default());
        sender.send(Strings { serial, manufacturer, product }).ok()
    });
    Reading::Begun(answer.into())
}

pub(super) fn attribute(directory: &Path, name: &str) -> Option<String> {
    let bytes = std::fs::read(directory.join(name)).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}
