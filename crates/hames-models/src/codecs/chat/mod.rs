//! The Chat Completions API, as the many servers that offer it really speak it.

mod reply;
mod request;
#[cfg(test)]
mod tests;

pub use reply::Gatherer;
pub use request::encode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What a reply carried beyond the neutral form. It goes back to its origin as it came.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Extras {
    /// The field that carried the readable reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_field: Option<String>,
    /// OpenRouter's signed or encrypted reasoning.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<Value>,
    /// Each call's `extra_content`, where Gemini keeps its signature, by the call's position.
    #[serde(skip_serializing_if = "Map::is_empty")]
    call_extras: Map<String, Value>,
}
