//! The generated messages and services. Nothing in them has been checked.

use zeroize::Zeroize;

/// The largest gRPC message: a dozen of the largest records.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub use agent::v1 as agent_v1;

// Nested as its package is, since the generated code reaches `record::v1` by a relative path.
pub mod agent {
    pub mod v1 {
        tonic::include_proto!("hsm.agent.v1");
    }
}

pub mod discovery_v1 {
    tonic::include_proto!("hsm.discovery.v1");
}

pub mod record {
    pub mod v1 {
        tonic::include_proto!("hsm.record.v1");
    }
}

pub mod tree_v1 {
    tonic::include_proto!("hsm.tree.v1");
}

/// Take such a field out with `std::mem::take`.
macro_rules! zero_on_drop {
    ($($message:ty: $($field:ident),+;)+) => {$(
        impl Drop for $message {
            fn drop(&mut self) {
                $(self.$field.zeroize();)+
            }
        }
    )+};
}

zero_on_drop! {
    record::v1::Entry: value;
    agent_v1::ReadReply: records;
    agent_v1::HistoryReply: entries;
    agent_v1::Change: record, history;
    agent_v1::UnlockRequest: pin;
    agent_v1::ChangePinRequest: new_pin;
    agent_v1::ProvisionRequest: pin, so_pin;
    agent_v1::RandomReply: bytes;
}
