//! How an HSMDevice uses its nodes' TPMs.

use hsm_proto::Tcti;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HSMDeviceSpec, non_empty};

const DEFAULT_PAGES_DIRECTORY: &str = "/var/lib/hsm-tpm";

/// How to use each selected node's TPM.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Tpm {
    /// The directory of each node that holds its encrypted pages. Default: /var/lib/hsm-tpm.
    #[schemars(regex(pattern = r"^(/\.?[A-Za-z0-9_-][A-Za-z0-9._-]*)+$"))]
    pub pages_dir: Option<String>,
    /// The way to the TPM, or to swtpm:host=HOST,port=N for trying it out. Default: device:/dev/tpmrm0.
    #[schemars(regex(
        pattern = r"^(device:/dev/[A-Za-z0-9_-]+|swtpm:host=[A-Za-z0-9.:-]+,port=([1-5]?[0-9]{1,4}|6[0-4][0-9]{3}))$"
    ))]
    pub tcti: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TpmSettings {
    pub pages_dir: String,
    pub tcti: Tcti,
}

impl HSMDeviceSpec {
    pub fn is_of_tpms(&self) -> bool {
        self.device_type.eq_ignore_ascii_case(hsm_proto::TPM_PROFILE)
    }

    /// `None` unless it uses TPMs.
    pub fn tpm_settings(&self) -> Option<TpmSettings> {
        let written = self.tpm.clone().or_else(|| self.is_of_tpms().then(Tpm::default))?;
        Some(TpmSettings {
            pages_dir: non_empty(&written.pages_dir).unwrap_or(DEFAULT_PAGES_DIRECTORY).into(),
            // The schema lets through none that does not parse.
            tcti: non_empty(&written.tcti).and_then(|tcti| tcti.parse().ok()).unwrap_or_default(),
        })
    }

    /// A TPM's key is made beside whatever else it holds, so nothing speaks against doing that unasked.
    pub fn provisions(&self, is_tpm: bool) -> bool {
        self.pkcs11.as_ref().and_then(|pkcs11| pkcs11.auto_provision).unwrap_or(is_tpm)
    }
}
