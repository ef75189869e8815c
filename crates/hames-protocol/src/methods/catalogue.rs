//! Models, providers, commands and configuration.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Setting, Setup};
use crate::{Prices, SessionId, builder};

/// Lists the catalogue's and the user's models, without contacting any.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelsParams {
    /// Only those whose names hold all of these.
    pub words: Vec<String>,
    /// The configuration to go by.
    pub setup: Setup,
}

/// A model, as it is configured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelListing {
    /// `provider/name`.
    pub name: String,
    /// Its window in tokens.
    pub context_window: Option<u64>,
    /// Its longest reply in tokens.
    pub max_output: Option<u64>,
    /// What it costs.
    pub prices: Option<Prices>,
}

/// Lists the providers, built in and configured.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProvidersParams {
    /// The configuration to go by.
    pub setup: Setup,
}

/// A provider, as it is configured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderListing {
    /// What stands before the slash in its models' names.
    pub name: String,
    /// Its address, unless that lacks a variable.
    pub base_url: Option<String>,
    /// Whether a key, or a way to get one, was found.
    pub has_key: bool,
    /// Where the key is from, or where it is looked for.
    pub key_source: String,
}

/// Keeps a provider's key in a file that only the server's user can read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoginParams {
    /// The provider.
    pub provider: String,
    /// Its key.
    pub key: String,
    /// The configuration to go by.
    #[serde(default)]
    pub setup: Setup,
}

/// Says what a setup comes to.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigParams {
    /// The setup.
    pub setup: Setup,
}

/// What a setup comes to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Configuration {
    /// The folder that a session would work in.
    #[serde(default)]
    pub folder: std::path::PathBuf,
    /// Each key that some layer sets, with its source. The values of headers are left out.
    pub settings: Vec<Setting>,
    /// Each rule in force, and where it was written.
    pub rules: Vec<String>,
}

/// Keeps defaults for the user's later sessions, below their configuration file, which hames never writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SaveParams {
    /// Any of `model`, `base_url`, `api`, `context_window`, `effort` and `daily_budget_usd`. Null removes one.
    pub values: BTreeMap<String, Value>,
}

/// Lists the prompts that a person can send to an open session by name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CommandsParams {
    /// The session.
    pub session: SessionId,
}

builder! { CommandsParams::new(session: SessionId) }

/// A prompt that has a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CommandListing {
    /// Such as `review`.
    pub name: String,
    /// What it does.
    pub description: String,
    /// What may follow the name.
    pub hint: String,
}

builder! { CommandListing::new(name: String, description: String).hint(String) }
