//! The CA, and the certificates with which the manager and its pods know each other.
//!
//! Pods mount the server's Secret and read it for each connection. The manager's own certificate goes to the
//! dialer. So a renewal restarts nothing, and open connections stay open.

mod actor;
mod authority;
mod expiry;
mod plan;
mod supplied;
#[cfg(test)]
mod tests;

pub use actor::{ApiCertificate, Certificates};
pub use authority::Side;
pub use expiry::Expiries;
pub use plan::{Leaf, TlsSettings};
pub use supplied::metrics_certificate;
