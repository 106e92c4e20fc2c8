//! The node's tree: device scan and kubelet device plugin.
//!
//! ```text
//! discovery
//! |- scanner             looks for tokens, on a timer and when woken
//! |- uevents             wakes the scanner when the kernel announces a device
//! |- device-plugin
//! |  '- token/<serial>   one extended resource, registered with the kubelet
//! |- grpc                streams the reports to the manager
//! '- health              /healthz and /readyz
//! ```
//!
//! It holds no Kubernetes credentials. `standalone` uses the [`Scanner`] alone.

mod device_plugin;
mod findings;
mod grpc;
mod health;
mod root;
pub mod scan;
mod scanner;
mod uevents;

pub use root::{Settings, tree};
pub use scan::{Host, Scanner};
