//! The product's decoders. Those of the agent and the manager are compiled from their sources, without the rest of
//! those crates, and this crate stands in for the CRDs'.

extern crate self as hsm_crds;

#[path = "../../actors/manager/src/tree/service/address.rs"]
pub mod address;
#[path = "../../crds/src/duration.rs"]
pub mod duration;
#[path = "../../actors/manager/src/shared/access/pattern.rs"]
pub mod pattern;
#[path = "../../crds/src/reasons.rs"]
pub mod reasons;

#[path = "../../actors/agent/src/format/mod.rs"]
pub mod format;
#[path = "../../actors/agent/src/store/survey.rs"]
pub mod survey;

pub use hsm_proto::*;
pub use hsm_secrets::import;
