//! The two major versions of Helm, which apply and wait in different ways.

use std::path::PathBuf;

use crate::cache;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helm {
    V3,
    V4,
}

impl Helm {
    pub const BOTH: [Self; 2] = [Self::V3, Self::V4];

    /// Where `tests/scripts/setup.sh` puts it, under the name `helm`.
    pub fn directory(self) -> PathBuf {
        let directory = cache().join(if self == Self::V3 { "helm-3" } else { "bin" });
        assert!(
            directory.join("helm").exists(),
            "{self:?} is missing: run tests/scripts/setup.sh helm gitops"
        );
        directory
    }

    pub fn program(self) -> String {
        format!("{}/helm", self.directory().display())
    }
}
