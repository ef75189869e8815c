//! From no model to work: a provider, its key, a model and a daily cap.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use hames_protocol::RpcError;
use hames_protocol::methods::*;
use serde_json::Value;

use super::{models, session};
use crate::state::dialog::{Dialog, choice};
use crate::state::entry::Level;
use crate::state::{App, Effect};

/// These stand first, unless others have a key.
const COMMON: [&str; 5] = ["anthropic", "openai", "google", "openrouter", "ollama"];

/// No session could be made. If that is for want of a model, the person chooses one.
pub fn offer(app: &mut App, error: RpcError) {
    app.try_call(ConfigParams { setup: app.setup.clone() }, |app, read| match read {
        Ok(configuration) if configuration.settings.iter().all(|setting| setting.key != "model") => {
            begin(app)
        }
        _ => session::failed(app, error),
    });
}

pub fn is_local(provider: &ProviderListing) -> bool {
    let host = provider.base_url.as_deref().and_then(|url| url.split(['/', ':']).nth(3)).unwrap_or_default();
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Shows a step. Leaving it goes back to the first.
fn step(app: &mut App, dialog: Dialog) {
    app.dialog = Some(Dialog { cancelled: Some(Rc::new(begin)), ..dialog });
}

fn or_again<T>(then: impl FnOnce(&mut App, T)) -> impl FnOnce(&mut App, Result<T, RpcError>) {
    |app, result| match result {
        Ok(value) => then(app, value),
        Err(error) => {
            app.note(Level::Error, error.message);
            begin(app);
        }
    }
}

pub fn begin(app: &mut App) {
    app.try_call(ProvidersParams { setup: app.setup.clone() }, |app, providers| {
        let mut providers = match providers {
            Ok(providers) => providers,
            Err(error) => return session::failed(app, error),
        };
        providers.retain(|provider| provider.base_url.is_some());
        let rank = |provider: &ProviderListing| COMMON.iter().position(|name| *name == provider.name).unwrap_or(COMMON.len());
        providers.sort_by_key(|provider| (!provider.has_key || is_local(provider), rank(provider), !is_local(provider)));
        let choices = providers.into_iter().map(|provider| {
            let (name, url) = (provider.name.clone(), provider.base_url.clone().unwrap_or_default());
            match provider.has_key {
                _ if is_local(&provider) => choice(&provider.name, format!("local, at {url}"), move |app| served(app, &url, Some(&name))),
                true => choice(&provider.name, format!("has a key: {}", provider.key_source), move |app| key(app, &name, true)),
                false => choice(&provider.name, "needs an API key", move |app| key(app, &name, false)),
            }
        });
        let mut dialog = Dialog::new("Where does your model run?", choices.chain([choice("another endpoint", "OpenAI-compatible", endpoint)]))
            .saying("hames uses an API key, billed by the token, or a model on this machine. Chat subscriptions such as ChatGPT Plus or Claude Pro do not apply.")
            .filtered();
        dialog.cancelled = app.session.is_none().then(|| Rc::new(session::quit) as _);
        app.dialog = Some(dialog);
    });
}

fn key(app: &mut App, provider: &str, has_key: bool) {
    let (name, hint) =
        (provider.to_owned(), if has_key { "enter keeps the one that was found" } else { "paste it here" });
    let mut dialog = Dialog::new(format!("Your API key for {provider}"), [])
        .saying("It is kept in a file that only you can read.")
        .answered(hint, move |app, typed| match typed {
            "" if has_key => model(app, &name),
            "" => key(app, &name, has_key),
            _ => {
                let (params, name) = (
                    LoginParams { provider: name.clone(), key: typed.into(), setup: app.setup.clone() },
                    name.clone(),
                );
                app.try_call(params, or_again(move |app, ()| model(app, &name)));
            }
        });
    dialog.field.iter_mut().for_each(|field| field.is_secret = true);
    step(app, dialog);
}

fn model(app: &mut App, provider: &str) {
    let (provider, prefix) = (provider.to_owned(), format!("{provider}/"));
    let params = ModelsParams { words: vec![prefix.clone()], setup: app.setup.clone() };
    let then = move |app: &mut App, listed: Vec<ModelListing>| {
        let choices = listed.iter().filter_map(|model| {
            let (name, costs) =
                (model.name.clone(), model.prices.as_ref().is_some_and(|prices| prices.output > 0.0));
            let pick = move |app: &mut App| {
                if costs { cap(app, &name) } else { save(app, &name, Value::Null, None) }
            };
            Some(choice(model.name.strip_prefix(&prefix)?, models::facts(model), pick))
        });
        let dialog = Dialog::new(format!("Which model of {provider}?"), choices);
        let typed = move |app: &mut App, name: &str| match name {
            "" => model(app, &provider),
            _ => save(app, &format!("{prefix}{name}"), Value::Null, None),
        };
        step(app, dialog.answered("type to search, or any name", typed));
    };
    app.try_call(params, or_again(then));
}

/// The models of a local provider or a bare endpoint. A name can be typed while the server is being asked.
fn served(app: &mut App, url: &str, provider: Option<&str>) {
    let title = provider.map_or("Which model?".into(), |provider| format!("Which model of {provider}?"));
    let (address, provider) = (url.to_owned(), provider.map(String::from));
    let pick = move |app: &mut App, name: &str| match &provider {
        _ if name.is_empty() => served(app, &address, provider.as_deref()),
        Some(provider) => save(app, &format!("{provider}/{name}"), Value::Null, None),
        None => save(app, name, address.as_str().into(), None),
    };
    step(app, Dialog::new(&title, []).answered("its name, as the server knows it", pick.clone()));
    let listed = move |app: &mut App, names: Result<Vec<String>, String>| {
        let Some(dialog) = app.dialog.as_mut().filter(|dialog| dialog.title == title) else { return };
        let choices = names.iter().flatten().map(|name| {
            let (pick, picked) = (pick.clone(), name.clone());
            choice(name, "", move |app| pick(app, &picked))
        });
        dialog.choices = choices.collect();
        dialog.lines = Vec::from_iter(
            names
                .err()
                .map(|problem| format!("{problem} Start it and press enter, or type a name for later.")),
        );
    };
    app.effects.push(Effect::ServedModels(url.into(), Box::new(listed)));
}

fn endpoint(app: &mut App) {
    let dialog =
        Dialog::new("Its address", []).saying("If it needs a key, set HAMES_API_KEY before you start hames.");
    let named = |app: &mut App, url: &str| {
        if !url.starts_with("http://") && !url.starts_with("https://") {
            app.note(Level::Error, format!("{url:?} is not an address such as https://api.example.com/v1"));
            return endpoint(app);
        }
        served(app, url, None);
    };
    step(app, dialog.answered("https://api.example.com/v1", named));
}

fn cap(app: &mut App, model: &str) {
    let name = model.to_owned();
    let typed = move |app: &mut App, text: &str| match text.trim_start_matches('$').parse::<f64>() {
        Ok(dollars) if dollars > 0.0 && dollars.is_finite() => save(app, &name, Value::Null, Some(dollars)),
        _ if text == "no cap" => save(app, &name, Value::Null, None),
        _ => {
            app.note(Level::Error, format!("{text:?} is not an amount of dollars such as 12.50"));
            cap(app, &name);
        }
    };
    let choices = ["$10", "$50", "$200", "no cap"].map(|label| {
        let typed = typed.clone();
        choice(label, "", move |app| typed(app, label))
    });
    let dialog = Dialog::new("A daily cap on spending?", choices)
        .saying("It covers all sessions. Work stops before it is passed, and can go on later.");
    step(app, dialog.answered("or type an amount", typed));
}

fn save(app: &mut App, model: &str, base_url: Value, cap: Option<f64>) {
    let values = [("model", model.into()), ("base_url", base_url), ("daily_budget_usd", cap.into())];
    let values: BTreeMap<_, _> = values.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    let cap = cap.map(|dollars| format!(", for up to ${dollars} a day")).unwrap_or_default();
    let saved = format!(
        "New sessions use {model}{cap}, unless config.toml or a flag says otherwise. /setup changes that."
    );
    let then = move |app: &mut App, ()| {
        app.note(Level::Info, saved);
        app.chosen.remove("model");
        session::create(app);
    };
    app.try_call(SaveParams { values }, or_again(then));
}
