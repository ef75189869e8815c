//! The keys that belong to no one part.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use hames_kernel::parts::{Limits, Weights};
use hames_policy::Mode;
use hames_protocol::{Budget, Effort, nanos};
use serde::Deserialize;
use serde_json::Value;

use super::Table;

pub const DEFAULT_STEPS: u64 = 1_000;
const DEFAULT_TIME: Duration = Duration::from_secs(8 * 3_600);
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub model: Option<String>,
    pub api: Option<hames_models::Api>,
    pub base_url: Option<String>,
    pub context_window: Option<NonZeroU64>,
    pub mode: Option<Mode>,
    max_steps: Option<NonZeroU64>,
    max_time: Option<Time>,
    budget_usd: Option<Amount>,
    budget_tokens: Option<NonZeroU64>,
    daily_budget_usd: Option<Amount>,
    token_weights: TokenWeights,
    pub effort: Option<Effort>,
    pub fallback: Vec<String>,
    pub roles: BTreeMap<String, String>,
    pub providers: BTreeMap<String, hames_models::Settings>,
    pub models: BTreeMap<String, hames_models::Settings>,
    pub add_dirs: Vec<PathBuf>,
    pub retention_days: Option<NonZeroU64>,
    /// Folders of plugins to use without installing them.
    #[serde(rename = "plugins")]
    _plugins: Vec<PathBuf>,
    /// The lists themselves are kept apart. This is here to name a misspelled one.
    #[serde(rename = "permissions")]
    _permissions: Lists,
}

#[derive(Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Lists {
    allow: (),
    ask: (),
    deny: (),
}

#[derive(Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TokenWeights {
    uncached_input: Option<Amount>,
    cached_input: Option<Amount>,
    output: Option<Amount>,
}

#[derive(Clone, Copy, Debug, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "f64")]
pub struct Amount(pub f64);

impl TryFrom<f64> for Amount {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        if (0.0..=1e9).contains(&amount) {
            Ok(Self(amount))
        } else {
            Err("expected a number from 0 to a billion")
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Value")]
pub struct Time(pub Duration);

impl TryFrom<Value> for Time {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
        let seconds =
            text.parse().ok().or_else(|| Some(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64()));
        let duration = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|duration| !duration.is_zero() && *duration <= LONGEST);
        duration.map(Self).ok_or_else(|| {
            format!(
                "{value} is not a time of up to a year; write seconds, or a time such as 90s, 45m or 1h30m"
            )
        })
    }
}

impl Settings {
    pub fn from_table(table: &Table) -> Result<Self, String> {
        let mut own = table.clone();
        own.take_rows();
        if let Some((_, entry)) = table.0.iter().find(|(key, _)| key.rsplit('.').next() == Some("api_key")) {
            return Err(format!(
                "{}: keys are not read from configuration; use `hames login`, `key_env` or the variable HAMES_API_KEY",
                entry.origin
            ));
        }
        own.parse("")
    }

    pub fn limits(&self) -> Limits {
        let (money, weight) = (
            |amount: Option<Amount>| amount.map(|amount| nanos(amount.0)),
            |weight: Option<Amount>| weight.map_or(1.0, |weight| weight.0),
        );
        let TokenWeights { uncached_input, cached_input, output } = self.token_weights;
        Limits {
            steps: self.max_steps.map_or(DEFAULT_STEPS, NonZeroU64::get),
            time: self.max_time.map_or(DEFAULT_TIME, |time| time.0),
            budget: Budget { nanos: money(self.budget_usd), tokens: self.budget_tokens.map(NonZeroU64::get) },
            ceiling: Budget::default(),
            weights: Weights {
                uncached_input: weight(uncached_input),
                cached_input: weight(cached_input),
                output: weight(output),
            },
            daily: money(self.daily_budget_usd),
            utc_offset: jiff::ZonedDateTime::now().offset().seconds(),
        }
    }
}
