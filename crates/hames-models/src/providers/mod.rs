//! From a model's name to a model: its provider's preset, the catalogue, and the user's settings.

mod catalogue;
mod settings;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::{Arc, LazyLock};

pub use catalogue::Catalogue;
use hames_kernel::nearest;
use hames_kernel::parts::{Model, Patience};
use hames_protocol::{ModelProfile, Prices};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value, json};
use settings::Seconds;
pub use settings::{Login, Settings};
pub use template::{address, variable};

use crate::Variables;
use crate::codecs::Api;
use crate::endpoint::Endpoint;
use crate::keys::{Credential, Mint};
use crate::model::HttpModel;

/// The key of an endpoint that is named by its address.
const ENDPOINT_KEY: &str = "HAMES_API_KEY";

static PRESETS: LazyLock<Map<String, Value>> =
    LazyLock::new(|| toml::from_str(include_str!("presets.toml")).unwrap_or_default());

/// Whether a provider is built in.
pub fn is_preset(provider: &str) -> bool {
    PRESETS.contains_key(provider)
}

/// All that is known of providers and models, for one client.
pub struct Providers<'a> {
    /// The client's environment.
    pub variables: &'a Variables,
    /// Where keys and a refreshed catalogue are kept.
    pub data_folder: &'a Path,
    /// The user's `[providers.<name>]`.
    pub providers: &'a BTreeMap<String, Settings>,
    /// The user's `[models."<provider>/<name>"]`.
    pub models: &'a BTreeMap<String, Settings>,
    /// The connections that its models share with others.
    pub connections: &'a crate::Connections,
    /// The model that the session used last.
    pub logged: Option<&'a ModelProfile>,
    /// Asked only for a model whose `login` is `identity`.
    pub mint: Box<dyn Fn() -> Result<Mint, String> + 'a>,
}

/// A model with all of its settings.
pub struct Choice {
    /// Empty for an endpoint that belongs to no provider.
    provider: String,
    /// The user gave its address, which a resumed session must therefore keep.
    by_address: bool,
    model: String,
    settings: Settings,
}

impl Providers<'_> {
    /// Fails for a provider of the user's that is neither built in nor has an address, which is most likely a slip.
    pub fn check(&self) -> Result<(), String> {
        let Some((name, _)) =
            self.providers.iter().find(|(name, settings)| settings.base_url.is_none() && !is_preset(name))
        else {
            return Ok(());
        };
        let near =
            nearest(name, PRESETS.keys().map(String::as_str)).map(|near| format!("; did you mean `{near}`?"));
        Err(format!(
            "`providers.{name}` is not built in, and so needs a `base_url`{}",
            near.unwrap_or_default()
        ))
    }

    /// The providers' names, built in and configured.
    pub fn names(&self) -> Vec<&str> {
        let built_in =
            PRESETS.keys().filter(|name| !name.contains('/') && !self.providers.contains_key(*name));
        self.providers.keys().chain(built_in).map(String::as_str).collect()
    }

    /// Whether `name` is `provider/model`, of a known provider.
    pub fn knows(&self, name: &str) -> bool {
        name.split_once('/').is_some_and(|(provider, _)| {
            self.providers.contains_key(provider) || PRESETS.contains_key(provider)
        })
    }

    /// The model `provider/name`. `last` takes over from all other settings.
    pub fn choose(&self, name: &str, last: Value) -> Result<Choice, String> {
        match name.split_once('/').filter(|_| self.knows(name)) {
            Some((provider, "")) => {
                Err(format!("`{name}` names no model; `hames models {provider}` lists them"))
            }
            Some((provider, model)) => self.settle(provider, model, false, last),
            None => Err(self.unknown(name)),
        }
    }

    /// The model `name` at an address. The address of a known provider gets that provider's settings.
    pub fn choose_at(&self, base_url: &str, name: &str, last: Value) -> Result<Choice, String> {
        let provider = provider_at(base_url);
        let names = PRESETS.get(provider).map_or(&Value::Null, |preset| &preset["key_env"]);
        let names =
            names.as_array().cloned().unwrap_or_else(|| Vec::from_iter(names.as_str().map(Value::from)));
        let names = [vec![ENDPOINT_KEY.into()], names].concat();
        let last = Settings::merged([json!({"base_url": base_url, "key_env": names}), last])?.layer();
        self.settle(provider, name, true, last)
    }

    fn unknown(&self, name: &str) -> String {
        let (catalogue, ending) = (Catalogue::open(self.data_folder), format!("/{name}"));
        let offers = catalogue.names().filter(|known| known.ends_with(&ending));
        let listed = offers.min_by_key(|known| {
            ["azure/", "bedrock/", "openrouter/", "vertex/"].iter().any(|cloud| known.starts_with(cloud))
        });
        let respelled = name.split_once('/').and_then(|(provider, model)| {
            Some(format!("{}/{model}", nearest(&provider.to_lowercase(), self.names().into_iter())?))
        });
        let hint = listed.map(String::from).or(respelled).map(|name| format!(" Did you mean {name}?"));
        format!(
            "the model `{name}` has no provider.{} Write PROVIDER/NAME (`hames models` lists them), or name its endpoint with --base-url",
            hint.unwrap_or_default()
        )
    }

    fn settle(&self, provider: &str, model: &str, by_address: bool, last: Value) -> Result<Choice, String> {
        let name = if provider.is_empty() { model.into() } else { format!("{provider}/{model}") };
        let (mut known, mut said) = (Vec::new(), Vec::new());
        if !provider.is_empty() {
            let applies = |key: &str| key == provider || (key.contains('/') && name.starts_with(key));
            known.extend(PRESETS.iter().filter(|(key, _)| applies(key)).map(|(_, preset)| preset.clone()));
            known.extend(Catalogue::open(self.data_folder).get(&name));
        }
        let named = if by_address { "" } else { provider };
        if let Some(logged) = self.logged.filter(|logged| logged.provider == named && logged.model == model) {
            // Prices may have changed since. What shapes a request must not, or the cache would be lost.
            known.insert(0, json!({"prices": logged.prices, "max_output": logged.max_output}));
            for layer in known.iter_mut().filter_map(Value::as_object_mut) {
                layer.retain(|key, _| !settings::is_shaping(key));
            }
            known.push(settings::shaping(logged.settings.clone().into()).into());
        }
        said.extend(
            [self.providers.get(provider), self.models.get(&name)].into_iter().flatten().map(Settings::layer),
        );
        let settings = Settings::merged(known.into_iter().chain(said).chain([last]))
            .map_err(|error| format!("{name}: {error}"))?;
        Ok(Choice { provider: provider.into(), by_address, model: model.into(), settings })
    }

    /// Where a model's key comes from, or else where one is looked for.
    pub fn key_place(&self, choice: &Choice) -> Result<String, String> {
        let credential = Credential::find(&choice.provider, &choice.settings, self)?;
        if credential.is_missing() { Err(credential.place) } else { Ok(credential.place) }
    }

    /// A model that is ready for requests. Nothing is contacted or run before the first of them.
    pub fn connect(&self, choice: &Choice) -> Result<Arc<dyn Model>, String> {
        let Choice { provider, by_address, model, settings } = choice;
        let named = |why: String| if provider.is_empty() { why } else { format!("{provider}: {why}") };
        let (api, base_url) = (settings.api.unwrap_or_default(), self.address(choice)?);
        let endpoint =
            Endpoint::new(&base_url, headers(settings, self.variables).map_err(named)?, self.variables)?
                .sharing(self.connections);
        let credential = Credential::find(provider, settings, self)?;
        let has_headers =
            settings.headers_env.as_ref().is_some_and(|name| variable(self.variables, name).is_some());
        if credential.is_missing()
            && settings.key_required.unwrap_or(PRESETS.contains_key(provider) && !has_headers)
        {
            return Err(format!(
                "{provider} needs a key; set {}, or run `hames login {provider}`",
                credential.place
            ));
        }
        // A model on one's own hardware may read a prompt for many minutes, and some servers hold back a whole call.
        let (first_token, idle) = if endpoint.is_local() { (1_800.0, 900.0) } else { (600.0, 180.0) };
        let patience = Patience::new(
            Seconds::or(settings.first_token_timeout, first_token),
            Seconds::or(settings.idle_timeout, idle),
        )
        .retries(settings.retries.unwrap_or(8))
        .backoff(Seconds::or(settings.retry_backoff, 0.5));
        let profile = ModelProfile {
            provider: if *by_address { String::new() } else { provider.clone() },
            account: credential.account(),
            api: api.name().into(),
            base_url,
            model: model.clone(),
            context_window: choice.context_window(),
            max_output: choice.max_output(),
            prices: choice.prices()?,
            settings: settings::shaping(settings.layer()),
        };
        Ok(Arc::new(HttpModel { api, profile, patience, endpoint, credential }))
    }

    /// The base URL of a model.
    pub fn address(&self, Choice { provider, settings, .. }: &Choice) -> Result<String, String> {
        let template =
            settings.base_url.as_ref().ok_or_else(|| format!("`providers.{provider}` needs a `base_url`"))?;
        template::address(template, self.variables)
            .map_err(|why| format!("{provider} has no address, as {why}"))
    }
}

impl Choice {
    /// Its window, if that is known.
    pub fn context_window(&self) -> Option<u64> {
        self.settings.context_window.map(NonZeroU64::get)
    }

    /// Its longest reply, if that is known.
    pub fn max_output(&self) -> Option<u64> {
        self.settings.max_output.map(NonZeroU64::get)
    }

    /// Its prices, if they are known.
    pub fn prices(&self) -> Result<Option<Prices>, String> {
        self.settings.prices.as_ref().map(settings::PriceList::complete).transpose()
    }
}

/// The preset whose own address this is. Of local servers only Ollama has a port to itself.
fn provider_at(base_url: &str) -> &'static str {
    let base_url = base_url.trim_end_matches('/');
    if base_url.trim_end_matches("/v1").ends_with(":11434") {
        return "ollama";
    }
    if !base_url.starts_with("https:") {
        return "";
    }
    let address = |preset: &Value| template::address(preset["base_url"].as_str()?, &Variables::new()).ok();
    PRESETS
        .iter()
        .find(|(_, preset)| address(preset).as_deref() == Some(base_url))
        .map_or("", |(name, _)| name)
}

fn headers(settings: &Settings, variables: &Variables) -> Result<HeaderMap, String> {
    let mut all = Vec::new();
    if settings.api == Some(Api::Messages) {
        all.push(("anthropic-version", "2023-06-01".to_owned()));
    }
    for (name, template) in settings.headers.iter().flatten() {
        all.push((
            name,
            template::expand(template, variables).map_err(|why| format!("headers.{name}: {why}"))?,
        ));
    }
    if let Some(name) = &settings.headers_env {
        for line in
            variable(variables, name).unwrap_or_default().lines().filter(|line| !line.trim().is_empty())
        {
            let (header, value) =
                line.split_once(':').ok_or_else(|| format!("each line of {name} must read `Name: value`"))?;
            all.push((header, value.into()));
        }
    }
    let mut headers = HeaderMap::new();
    for (name, value) in all.into_iter().filter(|(_, value)| !value.trim().is_empty()) {
        let parsed = HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut value) =
            parsed.ok_or_else(|| format!("the header {name:?} holds a character that no header may"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}
