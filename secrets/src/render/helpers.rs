//! The filters and functions that templates have besides the engine's own.

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::{Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value as Json, json};

use super::{bytes, engine::Safe};

/// Everything but RFC 3986's unreserved characters, so the result fits any part of a URL.
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_JSON_DEPTH: usize = 64;
/// The engine's own rate.
const BYTES_PER_FUEL: u64 = 64;

pub fn register(environment: &mut Environment) {
    environment
        .add_filter("b64encode", |value: &Value| Ok::<_, Error>(BASE64_STANDARD.encode(bytes_of(value)?)));
    environment.add_filter("b64decode", b64decode);
    environment.add_filter("urlencode", |value: &Value| {
        Ok::<_, Error>(percent_encode(&bytes_of(value)?, URL_ESCAPED).to_string())
    });
    environment.add_filter("tojson", |state: &mut State, value: &Value| {
        Ok::<_, Error>(bytes::to_text(to_json(state, value, 0)?.to_string().as_bytes()))
    });
    environment.add_filter("fromjson", fromjson);
    environment.add_function("dockerconfigjson", dockerconfigjson);
}

fn bytes_of(value: &Value) -> Result<Vec<u8>, Error> {
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::String | ValueKind::Number => Ok(bytes::from_text(&value.to_string())),
        _ => Err(Safe("a helper was given something other than text").into()),
    }
}

fn text_of(value: &Value) -> Result<String, Error> {
    String::from_utf8(bytes_of(value)?)
        .map_err(|_| Safe("JSON cannot hold a binary value; use b64encode first").into())
}

fn b64decode(value: &Value) -> Result<String, Error> {
    let mut encoded = bytes_of(value)?;
    encoded.retain(|byte| !byte.is_ascii_whitespace());
    let decoded =
        BASE64_STANDARD.decode(encoded).map_err(|_| Safe("the input of b64decode is not base64"))?;
    Ok(bytes::to_text(&decoded))
}

/// It pays as it goes: a list that holds another twice over can be far larger written out than in memory.
fn to_json(state: &mut State, value: &Value, depth: usize) -> Result<Json, Error> {
    state.consume_fuel(1 + value.as_str().map_or(0, str::len) as u64 / BYTES_PER_FUEL)?;
    if depth > MAX_JSON_DEPTH {
        return Err(Safe("the input of tojson is nested too deeply").into());
    }
    Ok(match value.kind() {
        ValueKind::None => Json::Null,
        ValueKind::Bool => Json::Bool(value.is_true()),
        ValueKind::Number => value.to_string().parse().map_err(|_| Safe("JSON cannot hold this number"))?,
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|item| to_json(state, &item, depth + 1)).collect::<Result<_, _>>()?
        }
        ValueKind::Map => {
            let field = |key| Ok((text_of(&key)?, to_json(state, &value.get_item(&key)?, depth + 1)?));
            Json::Object(value.try_iter()?.map(field).collect::<Result<_, Error>>()?)
        }
        _ => Json::String(text_of(value)?),
    })
}

fn fromjson(state: &mut State, value: &Value) -> Result<Value, Error> {
    let json =
        serde_json::from_slice(&bytes_of(value)?).map_err(|_| Safe("the input of fromjson is not JSON"))?;
    from_json(state, json)
}

fn from_json(state: &mut State, json: Json) -> Result<Value, Error> {
    state.consume_fuel(1 + json.as_str().map_or(0, str::len) as u64 / BYTES_PER_FUEL)?;
    Ok(match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => bytes::to_text(text.as_bytes()).into(),
        Json::Array(items) => {
            items.into_iter().map(|item| from_json(state, item)).collect::<Result<_, _>>()?
        }
        Json::Object(fields) => {
            let field =
                |(key, item): (String, Json)| Ok((bytes::to_text(key.as_bytes()), from_json(state, item)?));
            Value::from_pairs(fields.into_iter().map(field).collect::<Result<Vec<_>, Error>>()?)
        }
    })
}

fn dockerconfigjson(registry: &Value, username: &Value, password: &Value) -> Result<String, Error> {
    let registry = text_of(registry)?;
    let username = text_of(username)?;
    let password = text_of(password)?;
    let auth = BASE64_STANDARD.encode(format!("{username}:{password}"));
    let config = json!({"auths": {registry: {"username": username, "password": password, "auth": auth}}});
    Ok(bytes::to_text(config.to_string().as_bytes()))
}
