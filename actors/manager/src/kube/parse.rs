//! Parsing an object without its `managedFields`, which nothing here reads and which take most of the time.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(borrow, rename = "managedFields")]
    managed_fields: &'a RawValue,
}

pub fn parse_object<K: DeserializeOwned>(text: &str) -> serde_json::Result<K> {
    serde_json::from_str(without_managed_fields(text).as_deref().unwrap_or(text))
}

fn without_managed_fields(text: &str) -> Option<String> {
    let fields = serde_json::from_str::<Object>(text).ok()?.metadata.managed_fields.get();
    let (before, rest) = text.split_at_checked(fields.as_ptr().addr() - text.as_ptr().addr())?;
    Some([before, "null", rest.get(fields.len()..)?].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_the_objects_own_managed_fields_are_left_out() {
        let object =
            |own| json!({"data": {"managedFields": ["é"]}, "metadata": {"managedFields": own, "name": "a"}});
        let parsed = |object: &Value| parse_object::<Value>(&object.to_string()).unwrap();
        assert_eq!(parsed(&object(json!(["é"]))), object(Value::Null));
        assert_eq!(parsed(&json!({"metadata": {}})), json!({"metadata": {}}));
    }
}
