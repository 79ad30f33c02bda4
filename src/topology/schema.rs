//! A JSON Schema of the file, for editors. It is derived from the settings' types, and then loosened as their reader is.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::read::SHORT_FORMS;
use super::resolve::File;

pub fn json_schema() -> String {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(as_it_is_read));
    let mut schema = settings.into_generator().into_root_schema_for::<File>().to_value();
    (schema["title"], schema["required"]) = ("Sluicegate topology".into(), json!(["name", "target"]));
    for name in SHORT_FORMS {
        schema["definitions"][name] =
            json!({"anyOf": [schema["definitions"][name].take(), {"type": ["string", "boolean"]}]});
    }
    serde_json::to_string_pretty(&schema).expect("plain data")
}

fn as_it_is_read(schema: &mut Schema) {
    schema.remove("default");
    if schema.get("properties").is_some() {
        schema.insert("additionalProperties".into(), false.into());
    }
    let Some(types) = schema.get_mut("type") else { return };
    let mut all = types.as_array().cloned().unwrap_or_else(|| vec![types.clone()]);
    // One item may stand for a list, any scalar is text, `${VAR}` may stand for a switch, and a section may be empty.
    for (declared, also) in [
        ("string", &["number", "boolean"][..]),
        ("array", &["string"]),
        ("boolean", &["string"]),
        ("object", &["null"]),
    ] {
        if types == declared || types.as_array().is_some_and(|types| types.contains(&declared.into())) {
            all.extend(also.iter().copied().map(Value::from));
        }
    }
    *types = all.into();
}
