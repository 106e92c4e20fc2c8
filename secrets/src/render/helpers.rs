//! The filters and functions that templates have besides the engine's own.

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::{Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use ring::digest::{SHA256, digest};
use serde_json::{Value as Json, json, value::RawValue};

use super::{bytes, engine::Safe, yaml};

/// Everything but RFC 3986's unreserved characters, so the result fits any part of a URL.
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_JSON_DEPTH: usize = 64;
/// The engine's own rate.
const BYTES_PER_FUEL: u64 = 64;

pub fn register(environment: &mut Environment) {
    // The shorter names are those of External Secrets and Helm.
    for name in ["b64encode", "b64enc"] {
        environment.add_filter(name, |state: &mut State, value: &Value| {
            Ok::<_, Error>(BASE64_STANDARD.encode(bytes_of(state, value)?))
        });
    }
    for name in ["b64decode", "b64dec"] {
        environment.add_filter(name, b64decode);
    }
    environment.add_filter("urlencode", |state: &mut State, value: &Value| {
        Ok::<_, Error>(percent_encode(&bytes_of(state, value)?, URL_ESCAPED).to_string())
    });
    environment.add_filter("sha256", |state: &mut State, value: &Value| {
        Ok::<_, Error>(hex::encode(digest(&SHA256, &bytes_of(state, value)?)))
    });
    environment.add_filter("quote", quote);
    environment.add_filter("tojson", |state: &mut State, value: &Value| {
        Ok::<_, Error>(bytes::to_text(to_json(state, value, 0)?.to_string().as_bytes()))
    });
    environment.add_filter("toyaml", |state: &mut State, value: &Value| {
        let mut yaml = String::new();
        yaml::write(&to_json(state, value, 0)?, 0, &mut yaml);
        Ok::<_, Error>(bytes::to_text(yaml.as_bytes()))
    });
    environment.add_filter("fromjson", |state: &mut State, value: &Value| {
        let json = bytes_of(state, value)?;
        from_json(state, parse(str::from_utf8(&json).unwrap_or_default())?, 0)
    });
    environment.add_function("dockerconfigjson", dockerconfigjson);
}

/// How `fromjson`'s input spelled each fraction, by its bits. `None` for one that it spelled in two ways.
#[derive(Default)]
struct Spellings(HashMap<u64, Option<String>>);

/// A value as JSON has it, where the engine would print it as Python does.
pub fn spelling(state: &State, value: &Value) -> Result<Option<String>, Error> {
    Ok(match value.kind() {
        ValueKind::None => return Err(Safe("null cannot be printed; give another value with `or`").into()),
        ValueKind::Bool => Some(value.is_true().to_string()),
        ValueKind::Number if !value.is_integer() => {
            let bits = f64::try_from(value.clone())?.to_bits();
            let known = state.get_extension::<Spellings>().and_then(|all| all.0.get(&bits));
            let twice = Safe("the JSON spells one number in two ways; put it in quotes there");
            known.map(|spelling| spelling.clone().ok_or(twice)).transpose()?
        }
        _ => None,
    })
}

fn bytes_of(state: &State, value: &Value) -> Result<Vec<u8>, Error> {
    match (value.kind(), spelling(state, value)?) {
        (_, Some(spelling)) => Ok(spelling.into()),
        (ValueKind::Undefined, _) => Err(ErrorKind::UndefinedError.into()),
        (ValueKind::String | ValueKind::Number, _) => Ok(bytes::from_text(&value.to_string())),
        _ => Err(Safe("a helper was given something other than text").into()),
    }
}

fn quote(state: &mut State, value: &Value) -> Result<String, Error> {
    Ok(bytes::to_text(yaml::quoted(&text_of(state, value)?).as_bytes()))
}

fn text_of(state: &State, value: &Value) -> Result<String, Error> {
    String::from_utf8(bytes_of(state, value)?)
        .map_err(|_| Safe("JSON and YAML cannot hold a binary value; use b64encode first").into())
}

fn b64decode(state: &mut State, value: &Value) -> Result<String, Error> {
    let mut encoded = bytes_of(state, value)?;
    encoded.retain(|byte| !byte.is_ascii_whitespace());
    let decoded =
        BASE64_STANDARD.decode(encoded).map_err(|_| Safe("the input of b64decode is not base64"))?;
    Ok(bytes::to_text(&decoded))
}

/// It pays as it goes: a list that holds another twice over can be far larger written out than in memory.
fn to_json(state: &mut State, value: &Value, depth: usize) -> Result<Json, Error> {
    state.consume_fuel(1 + value.as_str().map_or(0, str::len) as u64 / BYTES_PER_FUEL)?;
    if depth > MAX_JSON_DEPTH {
        return Err(Safe("the input of tojson or toyaml is nested too deeply").into());
    }
    Ok(match value.kind() {
        ValueKind::None => Json::Null,
        ValueKind::Bool => Json::Bool(value.is_true()),
        ValueKind::Number => value.to_string().parse().map_err(|_| Safe("JSON cannot hold this number"))?,
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|item| to_json(state, &item, depth + 1)).collect::<Result<_, _>>()?
        }
        ValueKind::Map => {
            let field = |key| Ok((text_of(state, &key)?, to_json(state, &value.get_item(&key)?, depth + 1)?));
            Json::Object(value.try_iter()?.map(field).collect::<Result<_, Error>>()?)
        }
        _ => Json::String(text_of(state, value)?),
    })
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T, Safe> {
    serde_json::from_str(json).map_err(|_| Safe("the input of fromjson is not JSON"))
}

/// It reads raw values, since a parsed number has lost its spelling.
fn from_json(state: &mut State, json: &RawValue, depth: usize) -> Result<Value, Error> {
    let text = json.get();
    let string_bytes = if text.starts_with('"') { text.len() } else { 0 };
    state.consume_fuel(1 + string_bytes as u64 / BYTES_PER_FUEL)?;
    if depth > 2 * MAX_JSON_DEPTH {
        return Err(Safe("the input of fromjson is nested too deeply").into());
    }
    Ok(match text.as_bytes().first() {
        Some(b'n') => Value::from(()),
        Some(b't' | b'f') => parse::<bool>(text)?.into(),
        Some(b'"') => bytes::to_text(parse::<String>(text)?.as_bytes()).into(),
        Some(b'[') => {
            let items = parse::<Vec<&RawValue>>(text)?.into_iter();
            items.map(|item| from_json(state, item, depth + 1)).collect::<Result<_, _>>()?
        }
        Some(b'{') => {
            let fields = parse::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            let field = |(key, item): (String, _)| {
                Ok((bytes::to_text(key.as_bytes()), from_json(state, item, depth + 1)?))
            };
            Value::from_pairs(fields.map(field).collect::<Result<Vec<_>, Error>>()?)
        }
        _ => match text.parse::<i128>() {
            Ok(integer) => integer.into(),
            Err(_) => {
                let fraction = parse::<f64>(text)?;
                let spellings = &mut state.get_or_insert_extension_with(Spellings::default).0;
                spellings
                    .entry(fraction.to_bits())
                    .or_insert_with(|| Some(text.into()))
                    .take_if(|known| known != text);
                fraction.into()
            }
        },
    })
}

fn dockerconfigjson(
    state: &mut State,
    registry: &Value,
    username: &Value,
    password: &Value,
) -> Result<String, Error> {
    let registry = text_of(state, registry)?;
    let username = text_of(state, username)?;
    let password = text_of(state, password)?;
    let auth = BASE64_STANDARD.encode(format!("{username}:{password}"));
    let config = json!({"auths": {registry: {"username": username, "password": password, "auth": auth}}});
    Ok(bytes::to_text(config.to_string().as_bytes()))
}
