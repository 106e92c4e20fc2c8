//! Starts the module and finds the token in it. What comes of that has a user PIN, or is proven blank.

use super::{
    Library, TokenDescription, blank,
    library::Module,
    select::{Purpose, choose, list_tokens},
    softhsm::{self, journal},
};
use crate::{config::TokenConfig, error::TokenError};

pub(super) fn search(
    library: &Library,
    config: &TokenConfig,
    purpose: Purpose,
) -> Result<(Module, TokenDescription), TokenError> {
    let look = || -> Result<_, TokenError> {
        let module = start(library)?;
        let all = list_tokens(&module, config.profile)?;
        Ok((module, choose(&all, &config.selector, purpose)?, all))
    };
    let (module, first, all) = look()?;
    if first.tries.has_pin {
        return Ok((module, first));
    }
    drop(module);
    let proof = blank::prove(&first, &all);
    // A module that failed to read the token once may well succeed now.
    let (module, second, _) = look()?;
    if !second.tries.has_pin {
        proof?;
        if (&second.reader, &second.identity) != (&first.reader, &first.identity) {
            return Err(TokenError::Replaced);
        }
    }
    Ok((module, second))
}

/// SoftHSM reads its tokens as it starts, so what a crash left of them is mended first.
fn start(library: &Library) -> Result<Module, TokenError> {
    library.load()?;
    if let Some(store) = softhsm::token_store() {
        journal::recover(&store);
        return library.initialize();
    }
    // A module that wraps SoftHSM may load it only now.
    let module = library.initialize()?;
    if softhsm::token_store().is_some_and(|store| journal::recover(&store)) {
        drop(module);
        return library.initialize();
    }
    Ok(module)
}
