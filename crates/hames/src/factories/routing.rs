//! Which model each request goes to.

use std::sync::Arc;

use hames_bridge::plugins::RemoteModel;
use hames_kernel::parts::{Model, Models};
use hames_models::{Choice, Providers, Settings as ModelSettings};
use serde_json::{Value, json};

use crate::config::{Settings, suggestion};
use crate::factories::builtins;
use crate::{Row, Wiring};

/// The built-in implementation of the row `model`.
pub const HTTP: &str = "http";

/// The roles that built-in parts make side requests in.
const ROLES: &[&str] =
    &[hames_agent::SUMMARY, hames_agent::memory::ROLE, hames_tools::web::SEARCH, hames_policy::REVIEW];
/// Of the main model's own settings, those that hold for every model, and those that belong to its endpoint.
pub const SHARED: &[&str] = &["first_token_timeout", "idle_timeout", "retries", "retry_backoff"];
pub const OF_ENDPOINT: &[&str] = &["api", "headers", "headers_env", "key_command", "key_env", "key_header"];

impl Wiring<'_> {
    pub(crate) fn providers(&self) -> Providers<'_> {
        let (variables, data_folder, logged) = (&self.setup.env, &*self.host.data_folder, self.logged);
        Providers {
            variables,
            data_folder,
            connections: self.connections,
            providers: &self.settings.providers,
            models: &self.settings.models,
            logged,
            mint: Box::new(|| self.mint()),
        }
    }
}

/// The settings in `[parts.model]` that are those of the built-in implementation, which a plugin may wrap.
pub fn own_settings(rows: &[Row]) -> Result<ModelSettings, String> {
    match rows.iter().find(|row| row.id == "model") {
        Some(row) if row.implementation == HTTP => row.innermost()?.settings(),
        Some(row) if row.implementation.contains('/') => Ok(row.known()),
        _ => Ok(ModelSettings::default()),
    }
}

fn main_layer(own: &ModelSettings, wiring: &Wiring) -> Result<Value, String> {
    let Settings { api, context_window, .. } = &wiring.settings;
    Ok(ModelSettings::merged([own.layer(), json!({"api": api, "context_window": context_window})])?.layer())
}

pub fn main_choice(own: &ModelSettings, wiring: &Wiring) -> Result<Choice, String> {
    let Some(name) = wiring.settings.model.as_ref().filter(|name| !name.is_empty()) else {
        return Err(format!(include_str!("no_model.txt"), wiring.host.config_file.display())
            .trim_end()
            .into());
    };
    match &wiring.settings.base_url {
        Some(base_url) => wiring.providers().choose_at(base_url, name, main_layer(own, wiring)?),
        None => wiring.providers().choose(name, main_layer(own, wiring)?),
    }
}

pub fn main_model(own: ModelSettings, wiring: &Wiring) -> Result<Arc<dyn Model>, String> {
    wiring.providers().connect(&main_choice(&own, wiring)?)
}

/// A name without a provider means a model at the main one's `base_url`.
pub fn other_choice(name: &str, own: &ModelSettings, wiring: &Wiring) -> Result<Choice, String> {
    let (providers, main) = (wiring.providers(), main_layer(own, wiring)?);
    let only = |keys: &[&str]| keys.iter().map(|key| (*key, main[key].clone())).collect();
    match wiring.settings.base_url.as_ref().filter(|_| !providers.knows(name)) {
        Some(base_url) => providers.choose_at(base_url, name, only(&[SHARED, OF_ENDPOINT].concat())),
        None => providers.choose(name, only(SHARED)),
    }
}

/// The model that requests in `role` go to first.
pub fn for_role(role: &str, wiring: &Wiring) -> Result<Arc<dyn Model>, String> {
    let Some(name) = wiring.settings.roles.get(role) else {
        return wiring.model.get().cloned().ok_or_else(|| "there is no model".into());
    };
    let own = own_settings(&Row::all(&wiring.table, builtins::ROWS)?)?;
    let model = other_choice(name, &own, wiring).and_then(|choice| wiring.providers().connect(&choice));
    model.map_err(|error| format!("roles.{role}: {error}"))
}

/// The models that a plugin may route to, by name.
pub type Routed = Vec<(String, Arc<dyn Model>)>;

pub fn routed(names: &[String], wiring: &Wiring) -> Result<Routed, String> {
    let connect = |name: &String| other(name, wiring).map(|model| (name.clone(), model));
    names
        .iter()
        .map(connect)
        .collect::<Result<_, _>>()
        .map_err(|error| format!("parts.model.models: {error}"))
}

/// A model beside the session's own, if policy and the caps admit it.
pub fn other(name: &str, wiring: &Wiring) -> Result<Arc<dyn Model>, String> {
    let own = own_settings(&Row::all(&wiring.table, builtins::ROWS)?)?;
    let model = wiring.providers().connect(&other_choice(name, &own, wiring)?)?;
    admit(&*model, false, wiring).map(|()| model)
}

pub fn models(main: Arc<dyn Model>, rows: &[Row], wiring: &Wiring) -> Result<Models, String> {
    let (Settings { fallback, roles, effort, .. }, own) = (&wiring.settings, own_settings(rows)?);
    wiring.providers().check()?;
    let named = |key: &str, name: &str| {
        let model = other_choice(name, &own, wiring).and_then(|choice| wiring.providers().connect(&choice));
        model.map_err(|error| format!("{key}: {error}"))
    };
    let role = |(role, name): (&String, &String)| match ROLES
        .iter()
        .chain(&crate::compose::delegating::MODEL_ALIASES)
        .any(|known| known == role)
    {
        true => Ok((role.clone(), named(&format!("roles.{role}"), name)?)),
        false => Err(format!("unknown key `roles.{role}`; {}", suggestion(role, ROLES))),
    };
    let fallbacks = fallback.iter().map(|name| named("fallback", name)).collect::<Result<_, _>>()?;
    let models =
        Models { main, fallbacks, roles: roles.iter().map(role).collect::<Result<_, _>>()?, effort: *effort };
    admit(&*models.main, true, wiring)?;
    models
        .fallbacks
        .iter()
        .chain(models.roles.values())
        .try_for_each(|model| admit(&**model, false, wiring))?;
    Ok(models)
}

/// Refuses a model that managed policy does not admit, or that a cap could not be held to.
fn admit(model: &dyn Model, is_main: bool, wiring: &Wiring) -> Result<(), String> {
    let (profile, limits) = (model.profile(), wiring.limits());
    wiring.managed.iter().try_for_each(|managed| managed.admit_model(profile))?;
    if profile.prices.is_some() || limits.budget.nanos.or(limits.ceiling.nanos).or(limits.daily).is_none() {
        return Ok(());
    }
    let name = profile.name();
    if profile.api == RemoteModel::API {
        return Err(format!(
            "a cap in dollars needs prices, which the plugin's model {name} does not declare; use --budget-tokens"
        ));
    }
    let table = if is_main { "parts.model".into() } else { format!("models.{name:?}") };
    Err(format!(
        "a cap in dollars needs the price of {name}, which is unknown; set {table}.prices.input and {table}.prices.output, \
         in dollars for a million tokens, or use --budget-tokens"
    ))
}
