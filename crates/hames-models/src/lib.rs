//! Models behind HTTP APIs.
//!
//! A codec is two pure halves: a request becomes bytes, and a stream's events become a reply.
//! [`HttpModel`] carries them over one pooled connection. It makes one attempt; the kernel retries.

mod chat;
mod codec;
mod failure;
mod http;

use std::sync::Arc;
use std::time::Duration;

use hames_kernel::parts::{Model, Patience};
use hames_protocol::ModelProfile;
pub use http::{Access, Proxies};
use http::{Endpoint, HttpModel};
use serde::Deserialize;
use serde_json::{Map, Value};

/// The settings of a model's row.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    first_token_timeout: Option<Seconds>,
    idle_timeout: Option<Seconds>,
    retries: Option<u32>,
    retry_backoff: Option<Seconds>,
    vision: Option<bool>,
    replay_reasoning: Option<bool>,
    /// Fields added to every request, such as `temperature`.
    body: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
struct Seconds(Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let duration = Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|duration| !duration.is_zero() && duration.as_secs() <= 86_400);
        duration.map(Self).ok_or("expected seconds, more than 0 and at most 86400")
    }
}

/// A model that speaks the Chat Completions API. `settings` take over from those in `profile`.
pub fn chat(mut profile: ModelProfile, settings: Settings, access: Access) -> Result<Arc<dyn Model>, String> {
    let endpoint = Endpoint::new(&profile.base_url, "chat/completions", access)?;
    // A model on one's own hardware may read a prompt for many minutes, and some servers hold back a whole call.
    let (first_token, idle) = if endpoint.is_local() { (1_800, 900) } else { (600, 180) };
    let or =
        |set: Option<Seconds>, default: u64| set.map_or(Duration::from_secs(default), |seconds| seconds.0);
    let patience = Patience {
        first_token: or(settings.first_token_timeout, first_token),
        idle: or(settings.idle_timeout, idle),
        retries: settings.retries.unwrap_or(8),
        backoff: settings.retry_backoff.map_or(Duration::from_millis(500), |seconds| seconds.0),
    };
    let shaping = [
        ("vision", settings.vision.map(Value::from)),
        ("replay_reasoning", settings.replay_reasoning.map(Value::from)),
        ("body", settings.body.map(Value::from)),
    ];
    profile.settings.extend(shaping.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    Ok(Arc::new(HttpModel { codec: chat::Chat, profile, patience, endpoint }))
}
