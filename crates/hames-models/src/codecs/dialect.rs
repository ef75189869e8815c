//! Reads the data in which providers differ from a profile's settings.

use hames_protocol::{Effort, ModelProfile};
use serde_json::{Map, Value};

const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// A profile's settings, as the codecs read them.
pub trait Dialect {
    fn flag(&self, key: &str, default: bool) -> bool;

    /// A setting that names one of several ways; empty if it is not set.
    fn choice(&self, key: &str) -> &str;

    /// The accepted level nearest to `effort`, and the higher of two that are equally near.
    fn level(&self, effort: Effort) -> &str;

    /// Adds the user's own fields to `body`. They cannot replace the conversation or raise a limit.
    fn add_body(&self, body: &mut Value);
}

impl Dialect for ModelProfile {
    fn flag(&self, key: &str, default: bool) -> bool {
        self.settings.get(key).and_then(Value::as_bool).unwrap_or(default)
    }

    fn choice(&self, key: &str) -> &str {
        self.settings.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    fn level(&self, effort: Effort) -> &str {
        let (wanted, common): (usize, _) = match effort {
            Effort::None => (0, "low"),
            Effort::Low => (2, "low"),
            Effort::Medium => (3, "medium"),
            Effort::High => (4, "high"),
            _ => (6, "high"),
        };
        let accepted = self.settings.get("efforts").and_then(Value::as_array).into_iter().flatten();
        let ranked = accepted.rev().filter_map(Value::as_str).filter_map(|name| {
            Some((LEVELS.iter().position(|level| level.eq_ignore_ascii_case(name))?, name))
        });
        ranked.min_by_key(|(rank, _)| rank.abs_diff(wanted)).map_or(common, |(_, name)| name)
    }

    fn add_body(&self, body: &mut Value) {
        if let (Some(body), Some(Value::Object(extra))) = (body.as_object_mut(), self.settings.get("body")) {
            fill(body, extra);
        }
    }
}

fn fill(fields: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (key, value) in extra {
        match (fields.get_mut(key), value) {
            (None, _) => drop(fields.insert(key.clone(), value.clone())),
            (Some(Value::Object(inner)), Value::Object(extra)) => fill(inner, extra),
            (Some(own), _) if is_lower_limit(key, value, own) => *own = value.clone(),
            _ => {}
        }
    }
}

fn is_lower_limit(key: &str, value: &Value, own: &Value) -> bool {
    (key.starts_with("max") || key == "num_predict")
        && value.as_u64().zip(own.as_u64()).is_some_and(|(value, own)| value < own)
}

/// Tokens to think with, for models that take a number instead of a level.
pub fn thinking_budget(effort: Effort) -> u64 {
    match effort {
        Effort::None => 0,
        Effort::Low => 2_048,
        Effort::Medium => 8_192,
        Effort::High => 16_384,
        _ => 24_576,
    }
}
