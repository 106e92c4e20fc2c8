//! How every process takes connections, so that no client can use up its memory or keep another client out.
//!
//! A [`Port`] accepts as many connections as it has slots. [`Http`] and [`grpc`] serve them.

mod connection;
pub mod grpc;
mod http;
mod port;
mod slots;

pub use http::{Http, Peer};
pub use port::{Limits, Port};
pub use slots::{Protection, Slot};
