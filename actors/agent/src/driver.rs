//! Finds and initialises the token that a configuration names.

use std::{io, sync::Arc};

use hsm_proto::Pin;

use crate::{
    config::{Interface, TokenConfig},
    error::TokenError,
    hardware::{Calls, Initiative, Token},
    pkcs11::{self, Library},
    tpm::{self, Chip},
};

enum Way {
    Pkcs11(Arc<Library>),
    Tpm(Chip),
}

/// A module's state belongs to the whole process, so use one `Driver`, from one thread at a time.
pub struct Driver {
    pub config: TokenConfig,
    way: Way,
}

impl Driver {
    pub fn new(config: TokenConfig) -> Self {
        let way = match &config.interface {
            Interface::Pkcs11(library) => Way::Pkcs11(Library::new(library.clone())),
            Interface::Tpm { tcti, .. } => Way::Tpm(Chip::new(tcti.clone())),
        };
        Self { config, way }
    }

    pub fn calls(&self) -> &Arc<Calls> {
        match &self.way {
            Way::Pkcs11(library) => &library.calls,
            Way::Tpm(chip) => &chip.calls,
        }
    }

    /// For those who need a TPM's key and no store.
    pub fn tpm(&self) -> Option<&Chip> {
        if let Way::Tpm(chip) = &self.way { Some(chip) } else { None }
    }

    pub fn find(&self) -> Result<Box<dyn Token>, TokenError> {
        Ok(match &self.way {
            Way::Pkcs11(library) => Box::new(pkcs11::Token::find(library, &self.config)?),
            Way::Tpm(chip) => Box::new(tpm::Token::find(chip, &self.config)?),
        })
    }

    /// For a server, which passes over the readers that other processes hold.
    pub fn find_among_others(&self) -> Result<Box<dyn Token>, TokenError> {
        match &self.way {
            Way::Pkcs11(library) => Ok(Box::new(pkcs11::Token::find_among_others(library, &self.config)?)),
            Way::Tpm(_) => self.find(),
        }
    }

    /// Refuses a token that is not proven blank. `announce` gets the SO PIN, where the token takes one, before it is
    /// touched. Gives a remark for the person who asked.
    pub fn provision(
        &self,
        (pin, so_pin): (&Pin, &Pin),
        initiative: Initiative,
        announce: impl FnOnce(&Pin) -> io::Result<()>,
    ) -> Result<Option<String>, TokenError> {
        match &self.way {
            Way::Pkcs11(library) => {
                let took_label =
                    pkcs11::provision(library, &self.config, (pin, so_pin), initiative, announce)?;
                let remark = "the token keeps its factory label, as setting one crashes a Pico; choose it by --serial or by no flag";
                Ok((!took_label && self.config.selector.label.is_some()).then(|| remark.into()))
            }
            Way::Tpm(chip) => Ok(tpm::provision(chip, &self.config, pin, initiative)?
                .map(|place| format!("the files of the earlier store are kept in {}", place.display()))),
        }
    }
}
