//! The certificates of the manager's ports.

mod certificate;

pub use self::certificate::{Certificate, CertificateSource};
