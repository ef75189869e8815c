//! The order of the layers: the profile, saved defaults, the user's file, the project's, the variables, a resumed session, and this run.

use hames_kernel::State;
use hames_policy::{KEPT_MODE, Mode};
use hames_protocol::methods::Setup;
use hames_protocol::{ModelProfile, dollars};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Level, Profile, Project, Table, file, is_unknown, joined, saved};
use crate::Host;
use crate::compose::wiring::KEPT_EFFORT;
use crate::factories::routing::{OF_ENDPOINT, SHARED};

const VARIABLES: &[(&str, &str)] = &[("HAMES_MODEL", "model"), ("HAMES_BASE_URL", "base_url")];
const LOG: &str = "the session's log";

impl Table {
    /// `resumed` holds a session's state, and its model if that may be taken from it. Also returns notices.
    pub fn load(
        Host { config_file: user_file, data_folder, .. }: &Host,
        project: &Project,
        resumed: Option<(&State, Option<&ModelProfile>)>,
        setup: &Setup,
        profile: &Profile,
    ) -> Result<(Self, Vec<String>), String> {
        let (mut table, mut run, mut notices) = (profile.table.clone(), Self::default(), Vec::new());
        table.assign_hooks(Level::User);
        if !setup.mcp_servers.is_empty() && table.0.contains_key("parts.tool.*.enabled") {
            for tool in ["mcp", "tool_search", "tool_call"] {
                table.set(&format!("parts.tool.{tool}.enabled"), true.into(), "the session's MCP servers");
            }
        }
        if !profile.is_embedded && !setup.bare {
            let mut own = Self::default();
            if user_file.exists() {
                file::apply(user_file, &mut own)?;
            }
            table.extend(saved::load(data_folder)?);
            let imported = data_folder.join("imported.toml");
            if imported.exists() {
                file::apply(&imported, &mut table)?;
            }
            table.leave_saved_model(&own);
            table.extend(own);
            table.assign_hooks(Level::User);
            notices.extend(project.apply(&mut table, user_file, setup.trust_project)?);
        }
        setup.config_files.iter().try_for_each(|path| file::apply(path, &mut run))?;
        setup.config.iter().for_each(|(key, value)| run.set(key, value.clone(), "the setup's config"));
        for setting in &setup.settings {
            // As in TOML, quotes keep the dots of a name.
            let pieces = setting.key.split('"').enumerate();
            let key = pieces.fold(
                String::new(),
                |key, (at, piece)| if at % 2 == 1 { joined(&key, piece) } else { key + piece },
            );
            run.set(&key, setting.value.clone(), &setting.source);
        }

        setup.system.iter().for_each(|text| {
            run.set("parts.context.prompt.text", text.as_str().into(), "the setup's system")
        });

        let mut chosen = Self::default();
        for (name, key) in VARIABLES {
            let value = setup.env.get(*name).filter(|value| !value.is_empty());
            value.into_iter().for_each(|value| chosen.set(key, value.as_str().into(), name));
        }
        if let Some((state, logged)) = resumed {
            let is_provider = |name: &str| {
                hames_models::is_preset(name)
                    || [&table, &run]
                        .iter()
                        .any(|layer| layer.0.contains_key(&format!("providers.{name}.base_url")))
            };
            logged.into_iter().for_each(|logged| chosen.resume_model(logged, &run, is_provider));
            notices.extend(table.resume_limits(state).filter(|_| !run.0.contains_key("mode")));
        }
        chosen.extend(run);
        table.leave_saved_model(&chosen);
        table.leave_default_model(&chosen);
        table.extend(chosen);
        Ok((table, notices))
    }

    /// Puts a session's model in place of the default one, unless `run` moves it to a provider.
    fn resume_model(&mut self, logged: &ModelProfile, run: &Self, is_provider: impl Fn(&str) -> bool) {
        let (name, wanted, by_address) = (logged.name(), run.text("model"), logged.provider.is_empty());
        let is_same = wanted.is_none_or(|wanted| wanted == name);
        let names_provider = wanted
            .and_then(|wanted| wanted.split_once('/'))
            .is_some_and(|(provider, _)| is_provider(provider));
        if !is_same && (!by_address || names_provider) {
            return;
        }
        // The variables may follow the same model to another address, as after a local server's restart.
        let has_moved = by_address
            && self.0.contains_key("base_url")
            && self.text("model").is_none_or(|default| default == name);
        let kept = [
            ("model", json!(if run.0.contains_key("base_url") { &logged.model } else { &name })),
            ("api", json!(hames_models::Api::deserialize(&json!(logged.api)).ok())),
            ("base_url", json!(by_address.then_some(&logged.base_url))),
            // A window belongs to its model.
            ("context_window", json!(logged.context_window.filter(|_| is_same))),
        ];
        kept.into_iter()
            .filter(|(key, _)| !(has_moved && *key == "base_url"))
            .for_each(|(key, value)| self.set(key, value, LOG));
    }

    /// A log may come from anyone, so it only ever narrows the defaults.
    fn resume_limits(&mut self, state: &State) -> Option<String> {
        state.values.get(KEPT_EFFORT).into_iter().for_each(|effort| self.set("effort", effort.clone(), LOG));
        self.narrow("budget_usd", json!(state.budget.nanos.map(dollars)), LOG);
        self.narrow("budget_tokens", json!(state.budget.tokens), LOG);
        let mode = state.values.get(KEPT_MODE)?;
        self.narrow("mode", mode.clone(), LOG).then(|| {
            format!("the session stays in {} mode; --mode changes that", mode.as_str().unwrap_or_default())
        })
    }

    /// Sets the mode or a cap if `value` allows less than it does now, and says whether it did.
    pub(super) fn narrow(&mut self, key: &str, value: Value, origin: &str) -> bool {
        let now = self.0.get(key).map(|entry| &entry.value);
        let is_less = match key {
            "mode" => Mode::deserialize(&value)
                .is_ok_and(|mode| mode < now.and_then(|now| Mode::deserialize(now).ok()).unwrap_or_default()),
            "max_steps" => value.as_u64().is_some_and(|steps| {
                steps < now.and_then(Value::as_u64).unwrap_or(super::settings::DEFAULT_STEPS)
            }),
            "budget_usd" | "budget_tokens" | "daily_budget_usd" => {
                value.as_f64().is_some_and(|cap| now.and_then(Value::as_f64).is_none_or(|now| cap < now))
            }
            _ => false,
        };
        if is_less {
            self.set(key, value, origin);
        }
        is_less
    }

    /// A saved address belongs to the saved model, and never to one that a later layer names with its provider.
    fn leave_saved_model(&mut self, later: &Self) {
        let names_provider = |model: &str| {
            model.split_once('/').is_some_and(|(provider, _)| hames_models::is_preset(provider))
        };
        if later.text("model").is_some_and(|model| names_provider(model) && Some(model) != self.text("model"))
        {
            self.0.retain(|key, entry| {
                !(matches!(&**key, "base_url" | "api" | "context_window")
                    && entry.origin.contains(saved::FILE))
            });
        }
    }

    /// What a file says beside its `model` is about that model. Another must get neither its prices nor its key.
    fn leave_default_model(&mut self, later: &Self) {
        if self.text("model").zip(later.text("model")).is_none_or(|(default, chosen)| default == chosen) {
            return;
        }
        let keeps_endpoint = self.text("base_url").is_some()
            && later.0.get("base_url").is_none_or(|entry| entry.value.as_str() == self.text("base_url"));
        self.0.retain(|key, _| {
            let own = key
                .strip_prefix("parts.model.")
                .or(matches!(&**key, "api" | "context_window").then_some(key));
            own.and_then(|own| own.split('.').next()).is_none_or(|own| {
                // Such as `use`, and the settings of a plugin.
                is_unknown::<hames_models::Settings>(own)
                    || SHARED.contains(&own)
                    || (keeps_endpoint && OF_ENDPOINT.contains(&own))
            })
        });
    }
}
