//! Checks requests and replies against `compute.v1.json`, Google's own description of its API.

use std::fs;
use std::sync::LazyLock;

use serde_json::Value;
use url::Url;

use crate::support::Request;

/// `lab/install google-apis` puts it there.
pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut pythons = fs::read_dir(super::tool("google-apis/lib")).unwrap();
    let python = pythons.next().unwrap().unwrap().path();
    let file = "site-packages/googleapiclient/discovery_cache/documents/compute.v1.json";
    serde_json::from_slice(&fs::read(python.join(file)).unwrap()).unwrap()
});

/// A request that the document allows.
pub struct Call {
    pub method: &'static Value,
    /// Those of the path and those of the query.
    pub parameters: Value,
    pub body: Value,
}

pub fn check_request(request: &Request) -> Result<Call, String> {
    let url = Url::parse(&format!("http://host{}", request.path)).map_err(|e| e.to_string())?;
    let methods = DOCUMENT["resources"]["networkEndpointGroups"]["methods"].as_object();
    let mut methods = methods.unwrap().values();
    let (method, mut parameters) = methods
        .find_map(|method| {
            Some((
                method,
                path_parameters(method, &request.method, url.path())?,
            ))
        })
        .ok_or("no such method")?;
    for (name, value) in url.query_pairs() {
        let parameter = &method["parameters"][&*name];
        if parameter["location"] != "query" && DOCUMENT["parameters"][&*name].is_null() {
            return Err(format!("no parameter {name}"));
        }
        if parameter["type"] == "integer" && value.parse::<u32>().is_err() {
            return Err(format!("{name} is not an integer"));
        }
        parameters[&*name] = value.into();
    }
    let body = serde_json::from_str(&request.body).unwrap_or_default();
    if !request.body.is_empty() {
        check(&body, &method["request"])?;
    }
    Ok(Call {
        method,
        parameters,
        body,
    })
}

fn path_parameters(method: &Value, verb: &str, path: &str) -> Option<Value> {
    let template = format!(
        "/{}{}",
        DOCUMENT["servicePath"].as_str()?,
        method["path"].as_str()?
    );
    if method["httpMethod"] != verb || template.split('/').count() != path.split('/').count() {
        return None;
    }
    let mut parameters = Value::Null;
    for (expected, found) in template.split('/').zip(path.split('/')) {
        match expected.strip_prefix('{') {
            Some(name) => parameters[name.trim_end_matches('}')] = found.into(),
            None if expected == found => {}
            None => return None,
        }
    }
    Some(parameters)
}

/// Stricter than JSON Schema: a field that the schema does not name is an error.
pub fn check(value: &Value, schema: &Value) -> Result<(), String> {
    if let Some(name) = schema["$ref"].as_str() {
        return check(value, &DOCUMENT["schemas"][name]);
    }
    let listed = schema["enum"]
        .as_array()
        .is_none_or(|all| all.contains(value));
    match (schema["type"].as_str(), value) {
        (Some("string"), Value::String(_)) if listed => Ok(()),
        (Some("integer"), Value::Number(number)) if number.is_i64() => Ok(()),
        (Some("array"), Value::Array(items)) => items
            .iter()
            .try_for_each(|item| check(item, &schema["items"])),
        (Some("object"), Value::Object(fields)) => fields.iter().try_for_each(|(name, field)| {
            let named = schema["properties"].get(name);
            let schema = named.unwrap_or(&schema["additionalProperties"]);
            check(field, schema).map_err(|why| format!("{name}: {why}"))
        }),
        _ => Err(format!("{value} does not fit the schema")),
    }
}

/// The `kind` of a method's reply.
pub fn kind(method: &Value) -> &'static Value {
    let schema = method["response"]["$ref"].as_str().unwrap();
    &DOCUMENT["schemas"][schema]["properties"]["kind"]["default"]
}
