//! Switching the model, its effort and the mode.

use hames_protocol::Effort;
use hames_protocol::methods::{
    ConfigureParams, Mode, ModelListing, ModelsParams, ProviderListing, ProvidersParams,
};
use serde_json::{Value, json};

use super::{first_run, session};
use crate::state::dialog::{Dialog, choice};
use crate::state::entry::Level;
use crate::state::{App, Effect};
use crate::view::status::name;
use crate::view::text::count;

const EFFORTS: [Effort; 5] = [Effort::None, Effort::Low, Effort::Medium, Effort::High, Effort::Max];

pub fn meaning(mode: Mode) -> &'static str {
    match mode {
        Mode::Plan => "only reads, and proposes a plan",
        Mode::Ask => "asks before each change or command",
        Mode::Auto => "asks only to leave the sandbox",
        Mode::Full => "no sandbox, and asks nothing",
    }
}

/// A model's window and prices.
pub fn facts(model: &ModelListing) -> String {
    let window = model.context_window.map(|tokens| format!("{} window", count(tokens)));
    let prices = model.prices.as_ref().map(|prices| format!("${} in, ${} out", prices.input, prices.output));
    window.into_iter().chain(prices).collect::<Vec<_>>().join(" · ")
}

fn configure(app: &mut App, key: &'static str, value: Value, then: impl FnOnce(&mut App) + 'static) {
    let params = match serde_json::from_value::<ConfigureParams>(json!({"session": app.id(), key: value})) {
        Ok(params) => params,
        Err(error) => return app.note(Level::Error, format!("Cannot set the {key}: {error}")),
    };
    app.call(params, move |app, ()| {
        app.chosen.insert(key, value);
        session::refresh(app);
        then(app);
    });
}

fn set(app: &mut App, key: &'static str, value: &str) {
    let done = format!("The {key} is now {value}.");
    configure(app, key, value.into(), |app| app.note(Level::Info, done));
}

/// A dialog that sets `key` to one of `values`, each with what it means.
fn choose(title: &str, key: &'static str, values: Vec<(String, String)>, current: String) -> Dialog {
    let selected = values.iter().position(|(value, _)| *value == current).unwrap_or(0);
    let choices = values
        .into_iter()
        .map(|(value, detail)| choice(value.clone(), detail, move |app| set(app, key, &value)));
    Dialog { selected, ..Dialog::new(title, choices) }
}

pub fn model(app: &mut App, named: &str) {
    if !named.is_empty() {
        return set(app, "model", named);
    }
    app.call(ProvidersParams { setup: app.setup.clone() }, |app, providers| {
        app.call(ModelsParams { words: Vec::new(), setup: app.setup.clone() }, move |app, models| {
            let is_usable = |model: &&ModelListing| {
                providers.iter().any(|provider| {
                    provider.has_key
                        && provider.base_url.is_some()
                        && model.name.split('/').next() == Some(&provider.name)
                })
            };
            let mut values: Vec<_> =
                models.iter().filter(is_usable).map(|model| (model.name.clone(), facts(model))).collect();
            let current = app.status().map(|status| status.model.clone()).unwrap_or_default();
            if values.iter().all(|(name, _)| *name != current) {
                values.insert(0, (current.clone(), String::new()));
            }
            let is_current = |provider: &&ProviderListing| {
                current.split_once('/').is_some_and(|(name, _)| name == provider.name)
            };
            if let Some(provider) =
                providers.iter().find(is_current).filter(|provider| first_run::is_local(provider))
            {
                add_served(app, provider);
            }
            let dialog = choose("Model", "model", values, current)
                .saying("Those of providers that have a key; /setup adds one.")
                .answered("type to search, or PROVIDER/NAME", |app, name| set(app, "model", name));
            app.dialog = Some(dialog);
        });
    });
}

/// The catalogue cannot know what a local server has.
fn add_served(app: &mut App, provider: &ProviderListing) {
    let prefix = provider.name.clone();
    let add = move |app: &mut App, names: Result<Vec<String>, String>| {
        let Some(dialog) = app.dialog.as_mut().filter(|dialog| dialog.title == "Model") else { return };
        for name in names.into_iter().flatten().map(|name| format!("{prefix}/{name}")) {
            if dialog.choices.iter().all(|known| known.label != name) {
                dialog.choices.push(choice(name.clone(), "", move |app| set(app, "model", &name)));
            }
        }
    };
    app.effects.push(Effect::ServedModels(provider.base_url.clone().unwrap_or_default(), Box::new(add)));
}

pub fn effort(app: &mut App, level: &str) {
    if !level.is_empty() {
        return set(app, "effort", level);
    }
    let current = app.status().and_then(|status| status.effort).unwrap_or(Effort::Medium);
    let values = EFFORTS.iter().map(|effort| (name(effort), String::new())).collect();
    app.dialog = Some(choose("How hard should the model think?", "effort", values, name(&current)));
}

pub fn mode(app: &mut App, named: &str) {
    if !named.is_empty() {
        return set(app, "mode", named);
    }
    let Some(status) = app.status() else { return };
    let values = status.modes.iter().map(|mode| (name(mode), meaning(*mode).into())).collect();
    app.dialog = Some(choose("Mode", "mode", values, name(&status.mode)));
}

/// `full` is left out: passing through it while the agent works would lift the sandbox for a call.
pub fn next_mode(app: &mut App) {
    let Some(status) = app.session.as_mut().map(|session| &mut session.status) else { return };
    let mut modes = status.modes.iter().copied().filter(|mode| *mode != Mode::Full);
    let Some(next) = modes.clone().filter(|mode| *mode < status.mode).max().or_else(|| modes.by_ref().max())
    else {
        return;
    };
    // At once, so that a second press goes on from here. The next status has the truth.
    status.mode = next;
    configure(app, "mode", json!(next), move |app| {
        let text = format!("{} mode: {}", name(&next), meaning(next));
        if app.plain { app.note(Level::Info, text) } else { app.flash(text) }
    });
    session::refresh(app);
}
