//! The `keyring` actor. It needs the token once; the member's key then opens each later revision.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use age::x25519::Identity;
use hsm_supervisor::{Child, Context, Outcome, Worker};
use parking_lot::{Mutex, RwLock};

use crate::{Access, Keyring, KmsError, OpenKeyring, file};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Each login wears a card's memory, and a TPM is slow and shared.
const TOKEN_INTERVAL: Duration = Duration::from_secs(3);

/// It outlasts the actor, so that a restart needs no token.
pub struct Source {
    path: PathBuf,
    access: Access,
    /// Held for the length of each refresh.
    identity: Mutex<Option<Identity>>,
    /// Else why it waits.
    served: RwLock<Result<Arc<OpenKeyring>, String>>,
}

impl Source {
    pub fn new(path: PathBuf, access: Access) -> Self {
        let served = RwLock::new(Err("the keyring is being opened".into()));
        Self { path, access, identity: Mutex::default(), served }
    }

    pub fn served(&self) -> Result<Arc<OpenKeyring>, String> {
        self.served.read().clone()
    }

    fn serve(&self, keyring: &Keyring, identity: &mut Option<Identity>) -> Result<(), KmsError> {
        let copy = file::served_copy(&self.path);
        match self.served() {
            Ok(served) if served.keyring() == keyring => return Ok(()),
            Ok(served) if !keyring.follows(served.keyring()) => return Err(KmsError::Outdated(copy)),
            _ => {}
        }
        let identity = match identity {
            Some(identity) => identity,
            None => identity.insert(self.access.identify(keyring)?.1),
        };
        let recipient = identity.to_public().to_string();
        if !keyring.members.iter().any(|member| member.recipient == recipient) {
            return Err(KmsError::Removed);
        }
        let open = keyring.open_as_member(identity)?;
        if let Err(error) = file::write(&copy, keyring) {
            tracing::warn!("{error}; without that copy, an older keyring goes unnoticed after a restart");
        }
        tracing::info!(revision = keyring.revision, key = keyring.current, "serving the keyring");
        *self.served.write() = Ok(Arc::new(open));
        Ok(())
    }

    /// Takes the file if it is sound. What is served already is never given up. It blocks.
    pub fn refresh(&self) -> Result<(), KmsError> {
        let mut identity = self.identity.lock();
        let (outcome, is_file_at_fault) =
            match file::read_latest(&self.path).map(|keyring| self.serve(&keyring, &mut identity)) {
                Ok(Err(KmsError::Tampered)) => (Err(KmsError::Tampered), true),
                Ok(outcome) => (outcome, false),
                Err(error) => (Err(error), true),
            };
        let (Err(error), Err(_)) = (&outcome, self.served()) else { return outcome };
        let copy = file::read(&file::served_copy(&self.path)).ok().filter(|_| is_file_at_fault);
        match copy.map(|copy| self.serve(&copy, &mut identity)) {
            Some(Ok(())) => {}
            Some(Err(error)) => *self.served.write() = Err(error.to_string()),
            None => *self.served.write() = Err(error.to_string()),
        }
        outcome
    }
}

pub fn child(source: Arc<Source>) -> Child<Infallible> {
    Child::new("keyring", move || Follower(source.clone())).budget(None)
}

struct Follower(Arc<Source>);

impl Worker for Follower {
    type Message = Infallible;

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let source = self.0.clone();
        let outcome = tokio::task::spawn_blocking(move || source.refresh()).await?;
        let served = self.0.served();
        match (&served, outcome) {
            (Err(why), _) => cx.report().troubled("Waiting", format!("waiting to open the keyring: {why}")),
            (Ok(_), Err(error)) => {
                cx.report().troubled("ServingEarlier", format!("serving the last good keyring: {error}"))
            }
            (Ok(_), Ok(())) => cx.report().healthy("Serving"),
        }
        cx.wake_after("look", if served.is_ok() { LOOK_INTERVAL } else { TOKEN_INTERVAL });
        Ok(())
    }
}
