//! Models' limits, prices and abilities. One line holds one model, so that only that line is parsed.
//!
//! The data is from LiteLLM's price table (MIT, Berri AI); `scripts/update-catalogue` renews the built-in copy.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::Settings;
use crate::endpoint::{Endpoint, read_body};
use crate::{Variables, replace_file};

const BUILT_IN: &str = include_str!("catalogue.tsv");
const MAX_SOURCE_BYTES: usize = 64 << 20;

/// The source's names for providers, and ours.
const PROVIDERS: &[(&str, &str)] = &[
    ("anthropic", "anthropic"),
    ("azure", "azure"),
    ("bedrock_mantle", "bedrock"),
    ("dashscope", "qwen"),
    ("deepseek", "deepseek"),
    ("gemini", "google"),
    ("minimax", "minimax"),
    ("mistral", "mistral"),
    ("moonshot", "moonshot"),
    ("openai", "openai"),
    ("openrouter", "openrouter"),
    ("vertex_ai", "vertex"),
    ("vertex_ai-anthropic_models", "vertex"),
    ("vertex_ai-language-models", "vertex"),
    ("xai", "xai"),
    ("xiaomi_mimo", "xiaomi"),
    ("zai", "zai"),
];
/// OpenRouter passes on these vendors' own prices, under these names.
const RESOLD: &[(&str, &str)] =
    &[("anthropic", "anthropic"), ("google", "google"), ("openai", "openai"), ("xai", "x-ai")];

/// The user's refreshed copy if that is newer, and behind it the built-in one.
pub struct Catalogue(Cow<'static, str>);

impl Catalogue {
    /// Where [`refresh`](Self::refresh) gets its data unless it is told otherwise.
    pub const SOURCE: &str =
        "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json";

    fn path(data_folder: &Path) -> PathBuf {
        data_folder.join("catalogue.tsv")
    }

    /// The catalogue in force.
    pub fn open(data_folder: &Path) -> Self {
        let built_in = Self(BUILT_IN.into());
        let refreshed = fs::read_to_string(Self::path(data_folder)).ok().map(|text| Self(text.into()));
        refreshed
            .filter(|refreshed| refreshed.date() >= built_in.date())
            .map_or(built_in, |refreshed| Self(refreshed.0 + BUILT_IN))
    }

    /// The day on which it was made.
    pub fn date(&self) -> &str {
        self.0.strip_prefix("# ").and_then(|rest| rest.get(..10)).unwrap_or_default()
    }

    /// Every model's `provider/name`, some of them twice.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| Some(line.split_once('\t')?.0))
    }

    pub(crate) fn get(&self, name: &str) -> Option<Value> {
        let start = format!("\n{name}\t");
        serde_json::from_str(self.0[self.0.find(&start)? + start.len()..].lines().next()?).ok()
    }

    /// Makes the user's copy from an address or a file in the source's format, and counts its models.
    pub async fn refresh(source: &str, data_folder: &Path, variables: &Variables) -> Result<usize, String> {
        let bytes = if source.contains("://") {
            let endpoint = Endpoint::new(source, Default::default(), variables)?;
            let response = endpoint.send(endpoint.base(), None, None).await.map_err(|error| error.message)?;
            let response = response.error_for_status().map_err(|error| error.to_string())?;
            read_body(response, MAX_SOURCE_BYTES).await
        } else {
            fs::read(source).map_err(|error| format!("cannot read {source}: {error}"))?
        };
        let table = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0);
        let models =
            convert(&table.map_err(|error| format!("{source} is not a JSON table of models: {error}"))?);
        if models.is_empty() {
            return Err(format!(
                "{source} holds no model that calls tools; it should be in the format of {}",
                Self::SOURCE
            ));
        }
        let today = jiff::Timestamp::now().strftime("%Y-%m-%d");
        let mut text = format!(
            "# {today}. Generated from LiteLLM's price table, copyright 2023 Berri AI, MIT licence.\n"
        );
        text.extend(models.iter().map(|(name, settings)| format!("{name}\t{settings}\n")));
        let path = Self::path(data_folder);
        replace_file(&path, text.as_bytes())
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        Ok(models.len())
    }
}

fn convert(table: &Map<String, Value>) -> BTreeMap<String, Value> {
    let mut models = BTreeMap::new();
    for (key, model) in table {
        let Some((_, provider)) = PROVIDERS.iter().find(|(theirs, _)| model["litellm_provider"] == *theirs)
        else {
            continue;
        };
        let name = key.split_once('/').map_or(key.as_str(), |(_, name)| name);
        // A further slash names a region, whose prices differ.
        let is_plain =
            (*provider == "openrouter" || !name.contains(['/', ':'])) && !name.contains(char::is_whitespace);
        let is_served = *provider != "vertex" || name.starts_with("gemini") || name.starts_with("claude");
        let is_agent = model["supports_function_calling"] == true
            && (model["mode"] == "chat" || model["mode"] == "responses");
        let entry = entry(provider, name, model);
        if !(is_plain && is_served && is_agent) || Settings::merged([entry.clone()]).is_err() {
            continue;
        }
        if let Some((_, vendor)) =
            RESOLD.iter().find(|(ours, _)| ours == provider).filter(|_| !name.contains("-20"))
        {
            let name = match name.rsplit_once('-') {
                Some((start, minor))
                    if *provider == "anthropic" && start.ends_with(|c: char| c.is_ascii_digit()) =>
                {
                    format!("{start}.{minor}")
                }
                _ => name.into(),
            };
            models.entry(format!("openrouter/{vendor}/{name}")).or_insert_with(|| entry.clone());
        }
        models.insert(format!("{provider}/{name}"), entry);
    }
    models
}

fn entry(provider: &str, name: &str, model: &Value) -> Value {
    let has = |ability: &str| model[format!("supports_{ability}")] == true;
    let limit = |key: &str| model[key].as_f64().map(|tokens| tokens as u64).filter(|tokens| *tokens > 0);
    let mut efforts: Vec<_> = ["none", "minimal", "low", "medium", "high", "xhigh", "max"].into();
    efforts.retain(|level| match model["reasoning_effort_levels"].as_array() {
        Some(listed) => listed.contains(&json!(level)),
        None => matches!(*level, "low" | "medium" | "high") || has(&format!("{level}_reasoning_effort")),
    });
    let is_claude_style = name.contains("claude") || provider == "minimax";
    let thinking = match has("reasoning") {
        false => "off",
        true if (is_claude_style && !has("adaptive_thinking")) || name.starts_with("gemini-2") => "budget",
        true => "level",
    };
    let generation =
        name.split("gpt-").nth(1).and_then(|rest| rest.split(['.', '-']).next()?.parse::<u32>().ok());
    let patches =
        name.contains("codex") || generation.is_some_and(|generation| (5..30).contains(&generation));
    without_nulls(json!({
        "context_window": limit("max_input_tokens"),
        "max_output": limit("max_output_tokens"),
        "prices": prices(model),
        "thinking": thinking,
        "efforts": (thinking == "level" && efforts != ["low", "medium", "high"]).then_some(efforts),
        "vision": (!has("vision")).then_some(false),
        "edit_tool": patches.then_some("apply_patch"),
    }))
}

fn prices(model: &Value) -> Option<Value> {
    let tier = |source: &Value, suffix: &str, above: Option<u64>| {
        let price =
            |key: &str| source[format!("{key}{suffix}")].as_f64().map(|each| (each * 1e12).round() / 1e6);
        // A write price of 0 stands for "no surcharge".
        let write = |life: &str| {
            price(&format!("cache_creation_input_token_cost{life}")).filter(|price| *price > 0.0)
        };
        Some(without_nulls(json!({
            "above": above,
            "input": price("input_cost_per_token")?,
            "output": price("output_cost_per_token")?,
            "cache_read": price("cache_read_input_token_cost"),
            "cache_write": write(""),
            "cache_write_long": write("_above_1hr").or(write("_above_12hr")),
        })))
    };
    let ranges = model["tiered_pricing"].as_array().map_or(&[][..], Vec::as_slice);
    let ranged =
        ranges.iter().skip(1).filter_map(|range| tier(range, "", Some(range["range"][0].as_f64()? as u64)));
    let suffixed = model.as_object()?.keys().filter_map(|key| {
        let suffix = key.strip_prefix("input_cost_per_token")?;
        tier(
            model,
            suffix,
            Some(1_000 * suffix.strip_prefix("_above_")?.strip_suffix("k_tokens")?.parse::<u64>().ok()?),
        )
    });
    let (mut base, tiers) =
        (tier(ranges.first().unwrap_or(model), "", None)?, ranged.chain(suffixed).collect::<Vec<_>>());
    if !tiers.is_empty() {
        base["tiers"] = tiers.into();
    }
    Some(base)
}

fn without_nulls(mut value: Value) -> Value {
    value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    value
}
