//! This machine's TPM or token, as a member of a keyring. It is held only for the moment that it is needed.

use std::path::PathBuf;

use age::x25519::Identity;
use bech32::{Bech32, Hrp};
use hsm_agent::{
    Driver, TokenError,
    format::{cipher::orphan_point, header::Point, label},
    hardware::{self, FinalTry, LoginError, Rejections, Token, Tries},
};
use hsm_proto::{Pin, Value};
use parking_lot::Mutex;
use ring::hmac;
use zeroize::Zeroizing;

use crate::{Keyring, KmsError, Member};

type ReadPin = Box<dyn Fn() -> Result<Pin, String> + Send + Sync>;

pub struct Access {
    pub driver: Driver,
    /// The member that this machine is, or is to be. Without it, the host's name is preferred.
    pub name: Option<String>,
    /// Called once the token has been found.
    pub read_pin: ReadPin,
    pub final_try: FinalTry,
    pub retry_pin: bool,
    /// Where rejected PINs are noted, for later processes.
    pub state_directory: PathBuf,
    /// By serial. They are known here even if they could not be noted.
    pub rejected: Mutex<Vec<(String, Pin)>>,
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

fn identity_from(shared_secret: &Value) -> Option<Identity> {
    let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"hsm-kms member"), shared_secret.expose());
    let text = bech32::encode_upper::<Bech32>(Hrp::parse_unchecked("age-secret-key-"), key.as_ref()).ok()?;
    Zeroizing::new(text).parse().ok()
}

impl Member {
    fn identity_among(&self, shared_secrets: &[Value]) -> Option<Identity> {
        shared_secrets
            .iter()
            .filter_map(identity_from)
            .find(|own| own.to_public().to_string() == self.recipient)
    }

    fn point(&self) -> Result<&Point, KmsError> {
        self.point[..].try_into().map_err(|_| KmsError::Tampered)
    }
}

/// An error only if the token has keys, and none works.
fn agree(token: &mut dyn Token, point: &Point) -> Result<Vec<Value>, TokenError> {
    let (shared, failed): (Vec<_>, Vec<_>) = token.agree(point)?.into_iter().partition(Result::is_ok);
    if shared.is_empty() { failed } else { shared }.into_iter().collect()
}

impl Access {
    fn with_pin<T>(
        &self,
        token: &hardware::Identity,
        tries: Tries,
        use_pin: impl FnOnce(&Pin) -> Result<T, (TokenError, Tries)>,
    ) -> Result<T, KmsError> {
        let tried = (token.best_serial().to_owned(), (self.read_pin)().map_err(KmsError::Pin)?);
        if self.rejected.lock().contains(&tried) {
            return Err(TokenError::PinRejected.into());
        }
        let rejections = Rejections::of(token, Some(self.state_directory.clone()));
        let outcome =
            rejections.attempt(tries, &tried.1, self.final_try, self.retry_pin, || use_pin(&tried.1));
        if let Err(LoginError::Rejected { .. } | LoginError::RejectedBefore) = outcome {
            self.rejected.lock().push(tried);
        }
        Ok(outcome?)
    }

    fn log_in(&self, token: &mut dyn Token) -> Result<(), KmsError> {
        let description = token.description();
        if !description.tries.has_pin {
            return Err(TokenError::Uninitialized.into());
        }
        self.with_pin(&description.identity, description.tries, |pin| {
            token.log_in(pin, self.final_try).map_err(|error| (error, token.description().tries))
        })
    }

    /// Several API servers may share a token, as members of their own.
    fn choose<'a>(
        &self,
        keyring: &'a Keyring,
        serial: &str,
        fits: impl Fn(&Member) -> bool,
    ) -> Result<&'a Member, KmsError> {
        let (mut fitting, name) = (keyring.members.iter().filter(|member| fits(member)), self.name.clone());
        let named = fitting.clone().find(|member| member.name == name.clone().unwrap_or_else(host_name));
        named
            .or_else(|| fitting.next().filter(|_| name.is_none()))
            .ok_or_else(|| KmsError::NotAMember(serial.into()))
    }

    /// The member's name, and its private key. A token that is no member gets no PIN.
    pub fn identify(&self, keyring: &Keyring) -> Result<(String, Identity), KmsError> {
        let (member, shared) = match self.driver.tpm() {
            Some(chip) => {
                let tpm = chip.identify()?;
                let fits =
                    |member: &Member| member.tpm_key.as_ref().is_some_and(|key| key.misfit(&tpm).is_none());
                let member = self.choose(keyring, &tpm.identity().serial, fits)?;
                let (key, point) = (member.tpm_key.as_ref().ok_or(KmsError::Tampered)?, member.point()?);
                let token = hardware::Identity { label: member.recipient.clone(), ..tpm.identity() };
                let agree =
                    |pin: &Pin| chip.agree(key, pin, point).map_err(|error| (error, Tries::default()));
                (member, vec![self.with_pin(&token, Tries::default(), agree)?])
            }
            None => {
                let mut token = self.driver.find()?;
                let serial = token.description().identity.best_serial().to_owned();
                let member = self.choose(keyring, &serial, |member| member.serial == serial)?;
                self.log_in(&mut *token)?;
                (member, agree(&mut *token, member.point()?)?)
            }
        };
        let identity =
            member.identity_among(&shared).ok_or_else(|| KmsError::NotAMember(member.serial.clone()))?;
        Ok((member.name.clone(), identity))
    }

    /// The name of a member on the same token if there is one, and else one that is free.
    fn name_among(&self, members: &[Member], serial: &str) -> Result<String, KmsError> {
        let same_token =
            members.iter().find(|member| member.serial == serial).map(|member| member.name.clone());
        let name = self.name.clone().or(same_token).unwrap_or_else(|| match host_name() {
            taken if members.iter().any(|member| member.name == taken) => {
                format!("{taken}-{}", hsm_proto::naming::slug(serial))
            }
            free => free,
        });
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        if is_plain && (1..=253).contains(&name.len()) { Ok(name) } else { Err(KmsError::Name) }
    }

    /// Makes this machine's token fit to be a member beside `members`.
    pub fn enrol(&self, members: &[Member]) -> Result<Member, KmsError> {
        let point = orphan_point()?;
        let (serial, tpm_key, shared) = match self.driver.tpm() {
            Some(chip) => {
                let (tpm, pin) = (chip.identify()?, (self.read_pin)().map_err(KmsError::Pin)?);
                hsm_agent::tpm::check_strength(&pin).map_err(KmsError::Pin)?;
                let key = chip.create_key(&tpm, &pin)?;
                let shared = chip.agree(&key, &pin, &point)?;
                (tpm.identity().serial, Some(key), vec![shared])
            }
            None => {
                let mut token = self.driver.find()?;
                self.log_in(&mut *token)?;
                if token.listing().labels.iter().any(|held| label::HEADERS.contains(&held.as_str())) {
                    return Err(KmsError::HoldsStore);
                }
                if agree(&mut *token, &point)?.is_empty() {
                    token.generate_key()?;
                    // Only a key that a new connection finds too is surely on the token.
                    token.settle(&[])?;
                    token.reconnect()?;
                }
                (token.description().identity.best_serial().into(), None, agree(&mut *token, &point)?)
            }
        };
        let identity = shared.iter().find_map(identity_from);
        let identity =
            identity.ok_or_else(|| TokenError::CannotDerive("the new key cannot be found".into()))?;
        let name = self.name_among(members, &serial)?;
        Ok(Member { name, serial, recipient: identity.to_public().to_string(), point: point.into(), tpm_key })
    }
}
