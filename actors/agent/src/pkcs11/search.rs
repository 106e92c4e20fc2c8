//! Starts the module and finds the token in it. What comes of that has a user PIN, or is proven blank.

use super::{
    Library, TokenDescription, blank,
    library::Module,
    opensc::Readers,
    select::{Purpose, choose, list_tokens},
    softhsm::{self, journal},
};
use crate::{
    config::{Selector, TokenConfig},
    error::TokenError,
};

pub(super) fn search(
    library: &Library,
    config: &TokenConfig,
    readers: &Readers,
    purpose: Purpose,
) -> Result<(Module, TokenDescription), TokenError> {
    let look = || look(library, config, readers, purpose);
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

/// Starts the module once. Also gives all the tokens that it shows.
pub(super) fn look(
    library: &Library,
    config: &TokenConfig,
    readers: &Readers,
    purpose: Purpose,
) -> Result<(Module, TokenDescription, Vec<TokenDescription>), TokenError> {
    readers.hide_others(library)?;
    let module = start(library)?;
    let all = list_tokens(&module, readers, config.profile)?;
    let selector =
        Selector { slot: config.selector.slot.filter(|_| !readers.moves_slots), ..config.selector.clone() };
    match choose(&all, &selector, purpose) {
        Err(TokenError::Absent(_) | TokenError::NoMatch { .. }) if readers.missed_some => {
            Err(TokenError::InUse)
        }
        chosen => Ok((module, chosen?, all)),
    }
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
