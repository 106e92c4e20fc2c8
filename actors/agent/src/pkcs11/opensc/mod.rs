//! What OpenSC's module needs beside PKCS#11.

mod descriptor;
mod link;
mod pcsc;
mod readers;
mod settings;
pub(super) mod tools;

pub use self::settings::configure;
pub(super) use self::{
    link::Link,
    readers::{Readers, Sharing, is_cut, is_pcscds, usb_serial},
};
