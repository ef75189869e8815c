//! The parts that a session runs on, and changes to them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Setting, Setup};
use crate::{Hash, SessionId, builder};

/// Lists the rows of an open session, or those that a setup comes to.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PartsParams {
    /// The session.
    pub session: Option<SessionId>,
    /// Without a session: the configuration to go by.
    pub setup: Setup,
}

/// One row of a composition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartRow {
    /// Such as `driver` or `tool.shell`.
    pub id: String,
    /// Its implementation: a built-in's name, or `PACKAGE/PART`.
    #[serde(rename = "use")]
    pub implementation: String,
    /// The layer that chose that, as a rule with its file and line.
    pub source: String,
    /// Whether it is in use.
    pub enabled: bool,
    /// The implementations that it wraps, the outermost first.
    pub wraps: Vec<String>,
    /// Covers the packages that it has something of.
    pub hash: Option<Hash>,
    /// Each of its other keys that a layer sets. What may hold a credential is null.
    pub settings: Vec<Setting>,
}

impl PartRow {
    /// Its implementation and what that wraps, for people.
    pub fn uses(&self) -> String {
        let wrapped: String = self.wraps.iter().map(|inner| format!(" around {inner}")).collect();
        format!("{}{wrapped}{}", self.implementation, if self.enabled { "" } else { " (disabled)" })
    }
}

impl Setting {
    /// Its key and the start of its value, for people.
    pub fn line(&self) -> String {
        let value = if self.value.is_null() { "(not shown)".into() } else { self.value.to_string() };
        let start = &value[..value.floor_char_boundary(60)];
        format!("{} = {start}{}", self.key, if start == value { "" } else { "…" })
    }
}

/// Changes an open session's parts before its next step, and returns a line for each row that changes.
/// If it fails, all stay as they are.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ChangePartsParams {
    /// The session.
    pub session: SessionId,
    /// The change.
    pub change: PartsChange,
}

builder! { ChangePartsParams::new(session: SessionId, change: PartsChange) }

/// A change to a session's parts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PartsChange {
    /// Read the configuration's rows and the plugins again.
    Reload,
    /// Lay these rows over all others, such as `{"tool.shell": {"timeout": 600}}`. The session keeps the patch.
    Patch(Map<String, Value>),
    /// Take back the last patch.
    Rollback,
}
