//! The product's own decoder sources, compiled without the networking that their crates bring along.
//! This crate stands in for all of them at once.

extern crate self as hsm_crds;
extern crate self as hsm_proto;

#[path = "../../actors/manager/src/tree/service/address.rs"]
pub mod address;
#[path = "../../crds/src/duration.rs"]
pub mod duration;
#[path = "../../secrets/src/import/mod.rs"]
pub mod import;
#[path = "../../actors/manager/src/shared/access/pattern.rs"]
pub mod pattern;
#[path = "../../crds/src/reasons.rs"]
pub mod reasons;

#[path = "../../proto/src/catalog.rs"]
mod catalog;
#[path = "../../proto/src/content.rs"]
mod content;
#[path = "../../actors/agent/src/format/mod.rs"]
pub mod format;
#[path = "../../proto/src/id.rs"]
mod id;
#[path = "../../proto/src/path.rs"]
mod path;
#[path = "../../proto/src/record.rs"]
mod record;
#[path = "../../proto/src/secret.rs"]
mod secret;
#[path = "../../actors/agent/src/store/survey.rs"]
pub mod survey;
#[path = "../../proto/src/version.rs"]
mod version;

pub use self::{catalog::*, content::*, id::*, path::*, record::*, secret::*, version::*};

pub mod wire {
    pub use self::agent::v1 as agent_v1;

    pub mod agent {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/hsm.agent.v1.rs"));
        }
    }

    pub mod record {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/hsm.record.v1.rs"));
        }
    }
}
