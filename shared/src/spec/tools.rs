//! Reads tools and tool calls from the JSON that data sets, plans and models write them in.

use serde_json::{Value, json};

use super::conversation::ToolCall;
use crate::base::text::Invalid;

/// Reads a list of tools into the form of OpenAI's API. The list may be JSON text, and a tool may
/// lack its `{"type": "function"}` wrapper.
pub(super) fn read_definitions(tools: &Value) -> Result<Vec<Value>, Invalid> {
    let definition = |tool: Value| {
        let tool = match tool.get("function") {
            Some(_) => tool,
            None => json!({"type": "function", "function": tool}),
        };
        name_of(&tool).ok_or_else(|| Invalid::new("a tool in `tools` has no `name`"))?;
        Ok(tool)
    };
    as_list(tools, "`tools`")?.into_iter().map(definition).collect()
}

/// Reads one call or a list of calls, which may be JSON text. A call without an id gets an empty
/// one, and a call without arguments gets empty text.
pub(super) fn read_calls(calls: &Value) -> Result<Vec<ToolCall>, Invalid> {
    as_list(calls, "a tool call")?.iter().map(read_call).collect()
}

pub(super) fn read_call(call: &Value) -> Result<ToolCall, Invalid> {
    let name = name_of(call).ok_or_else(|| Invalid::new("a tool call has no `name`"))?;
    let function = call.get("function").unwrap_or(call);
    let arguments = match function.get("arguments").or_else(|| function.get("parameters")) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    if !arguments.is_empty() && !arguments.parse::<Value>().is_ok_and(|json| json.is_object()) {
        return Err(Invalid(format!(
            "the `arguments` of a call to `{name}` are not a JSON object"
        )));
    }
    let id = call["id"].as_str().unwrap_or_default().to_owned();
    Ok(ToolCall { id, name: name.to_owned(), arguments })
}

/// The name in a tool's definition or in a call.
pub(super) fn name_of(tool: &Value) -> Option<&str> {
    tool.get("function").unwrap_or(tool)["name"].as_str().filter(|name| !name.is_empty())
}

fn as_list(value: &Value, what: &str) -> Result<Vec<Value>, Invalid> {
    let value = match value {
        Value::String(text) if text.trim().is_empty() => Value::Null,
        Value::String(text) => {
            text.parse().map_err(|error| Invalid(format!("{what} is not valid JSON: {error}")))?
        }
        other => other.clone(),
    };
    Ok(match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        single => vec![single],
    })
}
