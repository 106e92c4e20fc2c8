//! A ClusterGenerator's settings, checked, and the values that they make.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_crds::{
    ClusterGeneratorSpec, DEFAULT_BYTES_LENGTH, DEFAULT_PASSWORD_LENGTH, DEFAULT_SYMBOLS, Encoding,
    GeneratorKind, PasswordSpec,
};
use hsm_proto::Value;
use zeroize::Zeroizing;

use super::{Random, key_pair};

/// Admission refuses these too. This is for a cluster whose CRD is older than the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecipeError {
    #[error("digits and symbols add up to more than length")]
    TooManyCharacters,
    #[error("{count} {class} cannot be drawn from {available} characters; set allowRepeat, or ask for fewer")]
    TooFewCharacters { class: &'static str, count: usize, available: usize },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recipe {
    Password(Vec<Class>),
    Uuid,
    Bytes { length: u32, encoding: Encoding },
    SshKey,
    AgeKey,
}

/// So many characters of one alphabet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    alphabet: Vec<u8>,
    count: usize,
    repeats: bool,
}

impl Recipe {
    pub fn of(spec: &ClusterGeneratorSpec) -> Result<Self, RecipeError> {
        let settings = spec.generator.clone().unwrap_or_default();
        Ok(match spec.kind {
            GeneratorKind::Password => Self::Password(classes(&settings.password_spec.unwrap_or_default())?),
            GeneratorKind::Uuid => Self::Uuid,
            GeneratorKind::SshKey => Self::SshKey,
            GeneratorKind::AgeKey => Self::AgeKey,
            GeneratorKind::Bytes => {
                let bytes = settings.bytes_spec.unwrap_or_default();
                Self::Bytes {
                    length: bytes.length.unwrap_or(DEFAULT_BYTES_LENGTH),
                    encoding: bytes.encoding.unwrap_or_default(),
                }
            }
        })
    }

    pub fn makes_key_pair(&self) -> bool {
        matches!(self, Self::SshKey | Self::AgeKey)
    }

    /// Of a key pair, the private key. `None` if a library refuses to encode it.
    pub fn generate(&self, random: &mut Random) -> Option<Value> {
        Some(match self {
            Self::SshKey => key_pair::ssh(random)?,
            Self::AgeKey => key_pair::age(random)?,
            Self::Password(classes) => password(classes, random),
            Self::Uuid => uuid(random),
            Self::Bytes { length, encoding } => {
                let bytes = Zeroizing::new((0..*length).map(|_| random.byte()).collect::<Vec<_>>());
                Value::new(match encoding {
                    Encoding::Hex => hex::encode(&*bytes),
                    Encoding::Base64 => BASE64_STANDARD.encode(&*bytes),
                })
            }
        })
    }
}

fn classes(spec: &PasswordSpec) -> Result<Vec<Class>, RecipeError> {
    let length = spec.length.unwrap_or(DEFAULT_PASSWORD_LENGTH);
    let (digits, symbols) = (spec.digits.unwrap_or(length / 4), spec.symbols.unwrap_or(length / 4));
    let letters = length.checked_sub(digits.saturating_add(symbols)).ok_or(RecipeError::TooManyCharacters)?;
    let class = |class, alphabet: BTreeSet<u8>, count: u32, chosen: bool| {
        let (count, available) = (count as usize, alphabet.len());
        let repeats = spec.allow_repeat.unwrap_or(!chosen && count > available);
        if count > available && (!repeats || available == 0) {
            return Err(RecipeError::TooFewCharacters { class, count, available });
        }
        Ok(Class { alphabet: alphabet.into_iter().collect(), count, repeats })
    };
    let capitals = (b'A'..=b'Z').filter(|_| spec.no_upper != Some(true));
    let punctuation =
        spec.symbol_characters.as_deref().unwrap_or(DEFAULT_SYMBOLS).bytes().filter(u8::is_ascii_punctuation);
    Ok(vec![
        class("digits", (b'0'..=b'9').collect(), digits, spec.digits.is_some())?,
        class("symbols", punctuation.collect(), symbols, spec.symbols.is_some())?,
        class("letters", (b'a'..=b'z').chain(capitals).collect(), letters, false)?,
    ])
}

fn password(classes: &[Class], random: &mut Random) -> Value {
    let mut password = Vec::with_capacity(classes.iter().map(|class| class.count).sum());
    for class in classes {
        let mut alphabet = Zeroizing::new(class.alphabet.clone());
        for _ in 0..class.count {
            let drawn = random.up_to(alphabet.len() - 1);
            let character = if class.repeats { alphabet[drawn] } else { alphabet.swap_remove(drawn) };
            // Inserting each at a uniform place is a uniform shuffle.
            password.insert(random.up_to(password.len()), character);
        }
    }
    Value::new(password)
}

fn uuid(random: &mut Random) -> Value {
    let mut bytes = Zeroizing::new([(); 16].map(|()| random.byte()));
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let groups = Zeroizing::new([0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])));
    Value::new(groups.join("-"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn recipe(spec: Json) -> Result<Recipe, RecipeError> {
        Recipe::of(&serde_json::from_value(spec).unwrap())
    }

    fn passwords(settings: Json) -> Result<Recipe, RecipeError> {
        recipe(json!({"kind": "Password", "generator": {"passwordSpec": settings}}))
    }

    fn sample(recipe: &Recipe, count: usize) -> Vec<Vec<u8>> {
        let mut random = Random::from_seeds(b"system", b"token");
        (0..count).map(|_| recipe.generate(&mut random).unwrap().expose().to_vec()).collect()
    }

    #[test]
    fn a_password_has_exactly_the_characters_asked_for() {
        assert_eq!(DEFAULT_SYMBOLS.len(), 24);
        for (settings, expected, distinct) in [
            (json!({}), [6, 6, 12], true),
            (json!({"length": 64}), [16, 16, 32], false),
            (
                json!({"length": 38, "digits": 10, "symbols": 2, "symbolCharacters": "-_", "noUpper": true}),
                [10, 2, 26],
                true,
            ),
            (json!({"length": 12, "digits": 12, "symbols": 0, "allowRepeat": true}), [12, 0, 0], false),
        ] {
            for password in sample(&passwords(settings.clone()).unwrap(), 20) {
                let kinds = [u8::is_ascii_digit, u8::is_ascii_punctuation, u8::is_ascii_alphabetic];
                assert_eq!(kinds.map(|kind| password.iter().filter(|c| kind(c)).count()), expected);
                assert_eq!(password.iter().collect::<BTreeSet<_>>().len() == password.len(), distinct);
                assert!(settings["noUpper"].is_null() || !password.iter().any(u8::is_ascii_uppercase));
            }
        }
    }

    #[test]
    fn impossible_settings_are_refused() {
        for settings in [
            json!({"length": 8, "digits": 5, "symbols": 4}),
            json!({"digits": 11}),
            json!({"length": 64, "allowRepeat": false}),
            json!({"symbols": 3, "symbolCharacters": "-_-"}),
            json!({"symbolCharacters": "", "allowRepeat": true}),
        ] {
            assert!(passwords(settings.clone()).is_err(), "{settings}");
        }
    }

    #[test]
    fn no_character_and_no_place_is_favoured() {
        let samples = sample(
            &passwords(json!({"length": 3, "digits": 1, "symbols": 0, "allowRepeat": true})).unwrap(),
            26_000,
        );
        let chi_squared = |counts: Vec<usize>| {
            let mean = counts.iter().sum::<usize>() as f64 / counts.len() as f64;
            counts.iter().map(|count| (*count as f64 - mean).powi(2) / mean).sum::<f64>()
        };
        let mut seen = [0; 256];
        samples.iter().flatten().for_each(|c| seen[usize::from(*c)] += 1);
        let letters = (b'a'..=b'z').chain(b'A'..=b'Z').map(|c| seen[usize::from(c)]);
        let places =
            (0..3).map(|place| samples.iter().filter(|password| password[place].is_ascii_digit()).count());
        // The 99.9th percentiles for 51 and 2 degrees of freedom. Taking a byte's remainder scores about 200.
        assert!(chi_squared(letters.collect()) < 88.0);
        assert!(chi_squared(places.collect()) < 13.8);
    }

    #[test]
    fn uuids_and_bytes_have_their_form() {
        for uuid in sample(&recipe(json!({"kind": "UUID"})).unwrap(), 20) {
            assert_eq!(uuid.split(|c| *c == b'-').map(<[u8]>::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
            assert!(uuid[14] == b'4' && b"89ab".contains(&uuid[19]));
        }
        assert_eq!(hex::decode(&sample(&recipe(json!({"kind": "Bytes"})).unwrap(), 1)[0]).unwrap().len(), 32);
        let base64 = recipe(
            json!({"kind": "Bytes", "generator": {"bytesSpec": {"length": 50, "encoding": "base64"}}}),
        );
        assert_eq!(BASE64_STANDARD.decode(&sample(&base64.unwrap(), 1)[0]).unwrap().len(), 50);
    }

    #[test]
    fn either_seed_changes_the_value() {
        let value = |system, token| Recipe::Uuid.generate(&mut Random::from_seeds(system, token));
        assert!(value(b"a", b"b") != value(b"a", b"c") && value(b"a", b"b") != value(b"c", b"b"));
    }
}
