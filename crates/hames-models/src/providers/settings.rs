//! What can be said of a model. A preset, the catalogue and the user's configuration all speak in these terms.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use hames_protocol::Prices;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::codecs::Api;

/// The settings that shape a request. They are logged, and a resumed session keeps them.
const SHAPING: &[&str] = &[
    "body",
    "cache",
    "cache_ttl",
    "call_ids",
    "compaction",
    "edit_tool",
    "efforts",
    "host",
    "max_tokens_field",
    "reasoning_required",
    "replay_reasoning",
    "signature_stand_in",
    "stream_options",
    "text_calls",
    "thinking",
    "vision",
    "web_search",
];

/// The settings of a provider or a model. docs/models.md explains each.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(crate) api: Option<Api>,
    pub(crate) base_url: Option<String>,
    pub(crate) headers: Option<BTreeMap<String, String>>,
    pub(crate) headers_env: Option<String>,
    pub(crate) key_env: Option<Names>,
    pub(crate) key_command: Option<String>,
    pub(crate) key_header: Option<String>,
    pub(crate) key_required: Option<bool>,
    pub(crate) login: Option<Login>,

    pub(crate) first_token_timeout: Option<Seconds>,
    pub(crate) idle_timeout: Option<Seconds>,
    pub(crate) retries: Option<u32>,
    pub(crate) retry_backoff: Option<Seconds>,

    pub(crate) context_window: Option<NonZeroU64>,
    pub(crate) max_output: Option<NonZeroU64>,
    pub(crate) prices: Option<PriceList>,

    body: Option<Map<String, Value>>,
    cache: Option<bool>,
    cache_ttl: Option<CacheLife>,
    call_ids: Option<CallIds>,
    compaction: Option<bool>,
    edit_tool: Option<EditTool>,
    efforts: Option<Vec<String>>,
    host: Option<Host>,
    max_tokens_field: Option<String>,
    reasoning_required: Option<bool>,
    replay_reasoning: Option<bool>,
    signature_stand_in: Option<bool>,
    stream_options: Option<bool>,
    text_calls: Option<bool>,
    thinking: Option<Thinking>,
    vision: Option<bool>,
    web_search: Option<bool>,
}

macro_rules! choices {
    ($($name:ident { $($(#[$attribute:meta])* $choice:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($(#[$attribute])* $choice),* }
    )*};
}

choices! {
    Login { Aws, Azure, Gcloud, Identity }
    CacheLife { #[serde(rename = "5m")] Short, #[serde(rename = "1h")] Long }
    CallIds { Any, Nine }
    EditTool { Edit, ApplyPatch }
    Host { Vendor, Vertex }
    Thinking { Off, Level, Budget }
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(untagged, expecting = "expected a variable's name, or a list of them")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "f64")]
pub struct Seconds(f64);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        (seconds > 0.0 && seconds <= 86_400.0)
            .then_some(Self(seconds))
            .ok_or("expected seconds, more than 0 and at most 86400")
    }
}

impl Seconds {
    pub fn or(set: Option<Self>, default: f64) -> Duration {
        Duration::from_secs_f64(set.map_or(default, |seconds| seconds.0))
    }
}

/// Prices as written. Unlike [`Prices`], they tell a missing price from one of 0.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Value")]
pub struct PriceList(Value);

impl TryFrom<Value> for PriceList {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let prices = Prices::deserialize(&written).map_err(|error| error.to_string())?;
        let is_sane = |tier: &Prices| {
            let all = [
                Some(tier.input),
                Some(tier.output),
                tier.cache_read,
                tier.cache_write,
                tier.cache_write_long,
            ];
            all.into_iter().flatten().all(|price| (0.0..=1e6).contains(&price))
        };
        let all_sane = prices.tiers.iter().chain([&prices]).all(is_sane);
        all_sane
            .then_some(Self(written))
            .ok_or_else(|| "expected dollars for a million tokens, from 0 to a million".into())
    }
}

impl PriceList {
    pub fn complete(&self) -> Result<Prices, String> {
        let mut all = self.0["tiers"].as_array().into_iter().flatten().chain([&self.0]);
        let is_whole = all.all(|tier| tier["input"].is_number() && tier["output"].is_number());
        let prices = Prices::deserialize(&self.0).ok().filter(|_| is_whole);
        prices
            .ok_or_else(|| "`prices` needs both `input` and `output`, in dollars for a million tokens".into())
    }
}

impl Settings {
    /// Settings in which each of `layers` takes over from those before it. `body` and `headers` add up.
    pub fn merged(layers: impl IntoIterator<Item = Value>) -> Result<Self, String> {
        let mut all = Map::new();
        for (key, value) in layers.into_iter().flat_map(fields) {
            match (all.get_mut(&key), value) {
                (Some(Value::Object(old)), Value::Object(new)) if key != "prices" => old.extend(new),
                (_, value) => drop(all.insert(key, value)),
            }
        }
        serde_json::from_value(all.into()).map_err(|error| error.to_string())
    }

    /// These settings as a layer.
    pub fn layer(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    /// The words of headers that hold a credential as it stands.
    pub fn secret_words(&self) -> impl Iterator<Item = &str> {
        let is_secret = |name: &str| {
            ["auth", "key", "token", "secret", "cookie"].iter().any(|sign| name.to_lowercase().contains(sign))
        };
        self.headers
            .iter()
            .flatten()
            .filter(move |(name, value)| is_secret(name) && !value.contains('{'))
            .flat_map(|(_, value)| value.split_whitespace())
    }

    /// The variables that hold a key, or headers that may.
    pub fn secret_variables(&self) -> impl Iterator<Item = &str> {
        let in_headers = self
            .headers
            .iter()
            .flat_map(BTreeMap::values)
            .flat_map(|value| value.split(['{', '}']).skip(1).step_by(2));
        self.key_env
            .iter()
            .flat_map(Names::as_slice)
            .chain(&self.headers_env)
            .map(String::as_str)
            .chain(in_headers)
    }
}

pub fn is_shaping(key: &str) -> bool {
    SHAPING.contains(&key)
}

/// The part of a layer that shapes requests.
pub fn shaping(layer: Value) -> Map<String, Value> {
    fields(layer).filter(|(key, _)| is_shaping(key)).collect()
}

fn fields(layer: Value) -> impl Iterator<Item = (String, Value)> {
    let fields = if let Value::Object(fields) = layer { fields } else { Map::new() };
    fields.into_iter().filter(|(_, value)| !value.is_null())
}
