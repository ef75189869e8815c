//! Resolves the rows, once, into the parts that a session runs on.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use hames_kernel::parts::*;
use hames_kernel::rules::wildcard;
use hames_kernel::{Exposure, State, Toolbox};
use hames_policy::{KEPT_MODE, Mode};
use hames_protocol::methods::{Profile, Setup};
use hames_protocol::{Hash, ModelProfile, Rule, RuleKind};
use hames_server::Composed;

use serde_json::json;

use crate::config::{DEFAULTS, suggestion};
use crate::handover::Handover;
use crate::service::Switch;
use crate::wiring::{KEPT_EFFORT, KEPT_PROFILE};
use crate::{Row, Runtime, Wiring, builtins, credentials, routing};

/// What a factory makes.
#[non_exhaustive]
pub enum Part {
    /// For the row `store`.
    Store(Arc<dyn Store>),
    /// For the row `env`.
    Env(Arc<dyn Env>),
    /// For the row `model`.
    Model(Arc<dyn Model>),
    /// For the row `driver`.
    Driver(Arc<dyn Driver>),
    /// For the row `compactor`.
    Compactor(Arc<dyn Compactor>),
    /// For the row `checkpoints`.
    Checkpoints(Arc<dyn Checkpoints>),
    /// For a row `context.<name>`.
    Context(Arc<dyn Context>),
    /// For a row `policy.<name>`.
    Policy(Arc<dyn Policy>),
    /// For a row `tool.<name>`.
    Tool(Arc<dyn Tool>),
    /// For a row `tool.<name>`: tools that come and go.
    Tools(Arc<dyn ToolSource>),
    /// For a row `observer.<name>`.
    Observer(Arc<dyn Observer>),
    /// For any row with a dot in its id: contexts, policies, tools and observers that belong together, or none.
    Several(Vec<Part>),
}

fn misfit(row: &Row) -> String {
    format!("{}: `{}` is not the kind of part that `parts.{}` needs", row.origin, row.implementation, row.id)
}

impl Runtime {
    pub(crate) fn build(&self, row: &Row, wiring: &Wiring) -> Result<Part, String> {
        let unknown = || {
            let known: Vec<_> = self.factories.keys().map(String::as_str).collect();
            let hint = suggestion(&row.implementation, &known);
            format!(
                "{}: `parts.{}` cannot use `{}`, which does not exist; {hint}",
                row.origin, row.id, row.implementation
            )
        };
        self.factories.get(&row.implementation).ok_or_else(unknown)?(row, wiring)
    }

    pub(crate) fn build_store(&self, setup: &Setup) -> Result<Arc<dyn Store>, String> {
        let (rows, wiring) = Wiring::resolve(self, setup, None)?;
        let row = rows
            .iter()
            .find(|row| row.id == "store" && row.enabled != Some(false))
            .ok_or("`parts.store` cannot be disabled; `use = \"memory\"` keeps nothing")?;
        self.store.get_or_init(|| row.implementation.clone());
        if let Part::Store(store) = self.build(row, &wiring)? { Ok(store) } else { Err(misfit(row)) }
    }

    /// Marks an endpoint that the user has named. A log may come from anyone, so only such an
    /// endpoint is taken from it: another would get the user's key, and then run commands here.
    fn endpoint_mark(&self, profile: &ModelProfile) -> PathBuf {
        self.host.data_folder.join("endpoints").join(Hash::of(&profile.base_url).to_string())
    }

    pub(crate) fn parts(&self, setup: &Setup, state: Option<&State>) -> Result<Composed, String> {
        let logged = state.and_then(|state| state.model.as_ref());
        let resumed = state.map(|state| (state, logged.filter(|logged| self.endpoint_mark(logged).exists())));
        let (rows, wiring) = Wiring::resolve(self, setup, resumed)?;
        let wanted = rows.iter().find(|row| row.id == "store").filter(|row| row.origin != DEFAULTS);
        if let Some((row, own)) =
            wanted.zip(self.store.get()).filter(|(row, own)| row.implementation != **own)
        {
            return Err(format!(
                "{}: this server keeps all sessions in the store `{own}`; for another, use `hames exec` or start a `hames serve` with it",
                row.origin
            ));
        }
        let (mut env, mut model, mut driver, mut compactor, mut checkpoints) = (None, None, None, None, None);
        let (mut tools, mut contexts, mut policies, mut observers) =
            (Toolbox::default(), Vec::new(), Vec::new(), Vec::new());
        let mut has_source = false;
        for row in rows.iter().filter(|row| {
            row.enabled.unwrap_or_else(|| builtins::is_enabled(&row.id, &wiring)) && row.id != "store"
        }) {
            let kind = row.id.split_inclusive('.').next().unwrap_or_default();
            let (any, parts) = match self.build(row, &wiring)? {
                Part::Several(parts) => (kind.ends_with('.'), parts),
                part => (false, vec![part]),
            };
            for part in parts {
                let is = |wanted: &str| any || kind == wanted;
                match part {
                    Part::Env(part) if kind == "env" => env = Some(wiring.admit_env(part)?),
                    Part::Model(part) if kind == "model" => {
                        model = Some(wiring.model.get_or_init(|| part).clone())
                    }
                    Part::Driver(part) if kind == "driver" => driver = Some(part),
                    Part::Compactor(part) if kind == "compactor" => compactor = Some(part),
                    Part::Checkpoints(part) if kind == "checkpoints" => checkpoints = Some(part),
                    Part::Context(part) if is("context.") => contexts.push(part),
                    Part::Policy(part) if is("policy.") => policies.push((row.id.clone(), part)),
                    Part::Observer(part) if is("observer.") => observers.push(part),
                    Part::Tools(part) if is("tool.") => {
                        tools.add_source(part);
                        has_source = true;
                    }
                    Part::Tool(part) if is("tool.") => {
                        let profile = model.as_ref().map(|model: &Arc<dyn Model>| model.profile());
                        // Without these two, a source's tools would be out of reach.
                        let usual = if has_source && matches!(&*row.id, "tool.tool_search" | "tool.tool_call")
                        {
                            Exposure::Direct
                        } else {
                            builtins::exposure(&row.id, wiring.mode.get(), profile)
                        };
                        tools.add(part, row.exposure.unwrap_or(usual))?;
                    }
                    _ => return Err(misfit(row)),
                }
            }
        }
        let needed = |id: &str| format!("`parts.{id}` cannot be disabled; give it another `use` instead");
        let (env, model, driver) = (
            env.ok_or_else(|| needed("env"))?,
            model.ok_or_else(|| needed("model"))?,
            driver.ok_or_else(|| needed("driver"))?,
        );

        policies.extend(wiring.managed.iter().map(|managed| {
            (managed.ceiling.origin.clone(), Arc::new(managed.ceiling.clone()) as Arc<dyn Policy>)
        }));
        observers.extend(wiring.managed.iter().filter_map(|managed| Handover::of(managed, &wiring)));
        let mut notices = wiring.notices.take();
        let known = tools.all();
        let is_idle = |rule: &Rule| {
            rule.kind == RuleKind::Tool
                // A server's tools are not known yet, and a rule may be meant for another project's.
                && !rule.pattern.starts_with("mcp_")
                && !rows
                    .iter()
                    .filter_map(|row| row.id.strip_prefix("tool."))
                    .chain(known.iter().map(|tool| tool.spec.name.as_str()))
                    .chain(setup.tools.iter().map(|tool| tool.name.as_str()))
                    .any(|name| wildcard(&rule.pattern, name))
        };
        notices.extend(
            wiring
                .rules
                .iter()
                .filter(|written| !written.is_foreign && is_idle(&written.rule))
                .map(|written| format!("{}: {} names no tool", written.origin, written.rule)),
        );
        let name = model.profile().name();
        if let Some(logged) = logged.map(ModelProfile::name).filter(|logged| *logged != name) {
            notices.push(format!("the session changes its model from {logged} to {name}"));
        }
        let mark = self.endpoint_mark(model.profile());
        if !mark.exists() {
            // Without it, a resume only needs the endpoint named again.
            let _ = fs::create_dir_all(mark);
        }
        let (models, secrets) = (routing::models(model, &rows, &wiring)?, credentials::secrets(&wiring));
        let (limits, headless, mode) = (wiring.limits(), setup.headless, wiring.mode.get());
        let checks = wiring
            .managed
            .iter()
            .flat_map(|managed| managed.checks.clone())
            .filter(|_| !(headless && mode == Mode::Plan))
            .collect();
        let kept = [
            (KEPT_MODE, json!(wiring.settings.mode.filter(|mode| *mode < Mode::Auto))),
            (KEPT_EFFORT, json!(wiring.settings.effort)),
            (KEPT_PROFILE, json!(wiring.embedded.then_some(Profile::Embedded))),
        ];
        let (secret_seal, expiry) = (credentials::seal(&self.host), wiring.expiry());
        // What keeps no log keeps no copies and no key either.
        let keeps = self.store.get().is_none_or(|store| store != "memory");
        let (checkpoints, signer) = (
            checkpoints.filter(|_| keeps),
            keeps.then(|| wiring.agent()).transpose()?.map(|agent| agent as Arc<dyn Signer>),
        );
        let modes = Box::new(Switch(wiring.mode.clone(), wiring.usable_modes()));
        wiring.mcp.start();
        let Wiring { folder, project, .. } = wiring;
        let parts = Parts {
            folder,
            project,
            driver,
            models,
            tools,
            contexts,
            compactor,
            policies,
            env,
            checkpoints,
            editor: None,
            signer,
            observers,
            secrets,
            secret_seal,
            checks,
            kept: kept.map(|(key, value)| (key.into(), value)).into(),
            limits,
            headless,
            entry: setup.entry.clone(),
            labels: setup.labels.clone(),
        };
        Ok(Composed { parts, modes, notices, expiry })
    }
}
