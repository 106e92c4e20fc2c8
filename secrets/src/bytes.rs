//! Secret bytes in JSON. They stay in a [`Value`], so they cannot be printed.

use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_proto::Value;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use utoipa::ToSchema;
use zeroize::Zeroizing;

/// Literal text.
#[derive(Debug, Clone, Default, ToSchema)]
#[schema(value_type = String)]
pub struct Text(pub Value);

/// Bytes, in padded standard base64.
#[derive(Debug, Clone, ToSchema)]
#[schema(value_type = String, format = Byte)]
pub struct Base64(pub Value);

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .serialize_str(str::from_utf8(self.0.expose()).map_err(|_| ser::Error::custom("not UTF-8"))?)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self(Value::new(text)))
    }
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(STANDARD.encode(self.0.expose())))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(Text::deserialize(deserializer)?.0.expose());
        bytes.map(|bytes| Self(Value::new(bytes))).map_err(|_| de::Error::custom("not base64"))
    }
}
