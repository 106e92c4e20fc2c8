//! What an agent last said of its token.

use hsm_proto::wire::agent_v1::TokenStatus;
use hsm_store::{Acceptance, Admission};

/// The stream's latest event, and what the store made of it.
#[derive(Debug, Clone, PartialEq)]
pub struct AgentStatus {
    pub status: TokenStatus,
    pub acceptance: Acceptance,
    /// What the store went by in deciding `acceptance`.
    pub admission: Admission,
    pub revision: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum StreamState {
    #[default]
    Connecting,
    Broken(String),
    Receiving(Box<AgentStatus>),
}
