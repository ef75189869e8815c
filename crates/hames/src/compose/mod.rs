//! Resolves the rows into the parts that a session opens with: `wiring` says what the configuration comes to, and
//! `assembly` builds a lineup from that.

pub mod assembly;
pub mod credentials;
pub mod delegating;
pub mod identity;
pub mod kept;
pub mod plugged;
pub mod trust;
pub mod wiring;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use hames_bridge::plugins::RemoteModel;
use hames_kernel::parts::*;
use hames_kernel::rules::wildcard;
use hames_kernel::{Lineup, State};
use hames_policy::{KEPT_MODE, Mode};
use hames_protocol::methods::{PartRow, Setup};
use hames_protocol::{Hash, ModelProfile, Rule, RuleKind};
use hames_server::{Composed, SharedSetup};
use serde_json::json;

use self::assembly::Assembly;
use self::wiring::KEPT_EFFORT;
use crate::config::{DEFAULTS, suggestion};
use crate::factories::handover::Handover;
use crate::factories::routing;
use crate::packages::Package;
use crate::service::Switch;
use crate::{Row, Runtime, Wiring};

/// What a factory makes.
#[derive(Clone)]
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
    /// For a row `context.<name>`, or `command.<name>`.
    Context(Arc<dyn Context>),
    /// For a row `policy.<name>`.
    Policy(Arc<dyn Policy>),
    /// For a row `tool.<name>`.
    Tool(Arc<dyn Tool>),
    /// For a row `tool.<name>`: tools that come and go.
    Tools(Arc<dyn ToolSource>),
    /// For a row `observer.<name>`.
    Observer(Arc<dyn Observer>),
    /// For a row `worker.<name>`.
    Worker(Arc<dyn Worker>),
    /// For any row with a dot in its id: contexts, policies, tools and observers that belong together, or none.
    Several(Vec<Part>),
}

pub fn needed(id: &str) -> String {
    format!("`parts.{id}` cannot be disabled; give it another `use` instead")
}

pub fn misfit(row: &Row) -> String {
    format!("{}: `{}` is not the kind of part that `parts.{}` needs", row.origin, row.implementation, row.id)
}

impl Runtime {
    pub(crate) fn build(&self, row: &Row, wiring: &Wiring) -> Result<Part, String> {
        if let Some((package, part)) = wiring.plugged(row)? {
            return self.build_plugged(row, package, part, wiring);
        }
        let unknown = || {
            let known: Vec<_> = self.factories.keys().map(String::as_str).collect();
            let has_it = |package: &&Arc<Package>| {
                package
                    .describe(wiring)
                    .is_ok_and(|own| own.parts.iter().any(|part| part.name == row.implementation))
            };
            let hint = match wiring.packages.iter().find(has_it) {
                Some(package) => format!("did you mean `{}/{}`?", package.name(), row.implementation),
                None => suggestion(&row.implementation, &known),
            };
            format!(
                "{}: `parts.{}` cannot use `{}`, which does not exist; {hint}",
                row.origin, row.id, row.implementation
            )
        };
        self.factories.get(&row.implementation).ok_or_else(unknown)?(&row.innermost()?, wiring)
    }

    pub(crate) fn build_store(&self, setup: &Setup) -> Result<Arc<dyn Store>, String> {
        let (rows, wiring) = Wiring::resolve_store(self, setup)?;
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

    /// A session's model, if it may be taken from its log.
    pub(crate) fn known_model<'a>(&self, state: &'a State) -> Option<&'a ModelProfile> {
        state.model.as_ref().filter(|logged| self.endpoint_mark(logged).exists())
    }

    /// Builds the rows only to check them.
    pub(crate) fn check_rows(&self, rows: &[Row], mut wiring: Wiring) -> Result<Vec<PartRow>, String> {
        wiring.settings.model.get_or_insert("llamacpp/none".into());
        let built = self.build_all(rows, &wiring, &[], |row| row.implementation != routing::HTTP)?;
        let listed = Vec::from_iter(built.iter().map(|built| built.row.clone()));
        Assembly::fit(rows, &built, &wiring).map(|_| listed)
    }

    /// Patches that no longer fit, as after a plugin was removed, must not keep a session from opening.
    pub(crate) fn parts(&self, shared: &SharedSetup, state: Option<&State>) -> Result<Composed, String> {
        self.parts_as_logged(shared, state).or_else(|why| {
            let unpatched =
                state.filter(|_| why.starts_with("patch ")).map(kept::without_patches).ok_or(&why)?;
            let mut composed = self.parts_as_logged(shared, Some(&unpatched))?;
            composed
                .notices
                .push(format!("the session's patches are left out, as one no longer fits: {why}"));
            Ok(composed)
        })
    }

    fn parts_as_logged(&self, shared: &SharedSetup, state: Option<&State>) -> Result<Composed, String> {
        let (setup, logged) = (&shared.lock().clone(), state.and_then(|state| state.model.as_ref()));
        let (rows, wiring) =
            Wiring::resolve(self, setup, state.map(|state| (state, self.known_model(state))))?;
        let wanted = rows.iter().find(|row| row.id == "store").filter(|row| row.origin != DEFAULTS);
        if let Some((row, own)) =
            wanted.zip(self.store.get()).filter(|(row, own)| row.implementation != **own)
        {
            return Err(format!(
                "{}: this server keeps all sessions in the store `{own}`; for another, use `hames exec` or start a `hames serve` with it",
                row.origin
            ));
        }
        let built = self.build_all(&rows, &wiring, &[], |row| row.id != "store")?;
        let (mut env, mut checkpoints) = (None, None);
        for part in built.iter().filter_map(|built| built.part.clone()) {
            match part {
                Part::Env(part) => env = Some(part),
                Part::Checkpoints(part) => checkpoints = Some(part),
                _ => {}
            }
        }
        let mut notices = wiring.notices.take();
        let kept = [
            (KEPT_MODE.into(), json!(wiring.settings.mode.filter(|mode| *mode < Mode::Auto))),
            (KEPT_EFFORT.into(), json!(wiring.settings.effort)),
            wiring.kept_profile(),
            wiring.kept_patches(),
        ];
        // What keeps no log keeps no copies and no key either.
        let keeps = self.store.get().is_none_or(|store| store != "memory");
        let (checkpoints, signer) = (
            checkpoints.filter(|_| keeps),
            keeps.then(|| wiring.agent()).transpose()?.map(|agent| agent as Arc<dyn Signer>),
        );
        let ceilings = wiring.managed.iter().map(|managed| {
            (managed.ceiling.origin.clone(), Arc::new(managed.ceiling.clone()) as Arc<dyn Policy>)
        });
        let assembly = Assembly {
            runtime: self.clone(),
            setup: shared.clone(),
            carried: wiring.carried(),
            built,
            ceilings: ceilings.collect(),
            handovers: wiring.managed.iter().filter_map(|managed| Handover::of(managed, &wiring)).collect(),
            told: notices.clone(),
            roles: Vec::new(),
            worktree: None,
            reading: Arc::default(),
        };
        let lineup = assembly.lineup(&rows, &wiring, None, kept.into())?;
        let (env, model) =
            (env.ok_or_else(|| needed("env"))?, wiring.model.get().cloned().ok_or_else(|| needed("model"))?);

        notices.extend(idle_rules(&lineup, &wiring));
        let name = model.profile().name();
        if let Some(logged) = logged.map(ModelProfile::name).filter(|logged| *logged != name) {
            notices.push(format!("the session changes its model from {logged} to {name}"));
        }
        let mark = self.endpoint_mark(model.profile());
        if !mark.exists() && model.profile().api != RemoteModel::API {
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
        let (secret_seal, expiry) = (credentials::seal(&self.host), wiring.expiry());
        let modes = Box::new(Switch(wiring.mode.clone(), wiring.usable_modes()));
        wiring.mcp.start();
        let Wiring { folder, project, .. } = wiring;
        let parts = Parts {
            folder,
            project,
            models,
            env,
            checkpoints,
            borrows_env: false,
            editor: None,
            signer,
            secrets,
            secret_seal,
            checks,
            limits,
            headless,
            entry: setup.entry.clone(),
            labels: setup.labels.clone(),
        };
        Ok(Composed { parts, lineup, modes, notices, expiry })
    }
}

/// A notice for each rule that names no tool.
fn idle_rules(lineup: &Lineup, wiring: &Wiring) -> Vec<String> {
    let known = lineup.tools.all();
    let is_idle = |rule: &Rule| {
        rule.kind == RuleKind::Tool
            // A server's tools are not known yet, and a rule may be meant for another project's.
            && !rule.pattern.starts_with("mcp_")
            && !lineup
                .rows
                .iter()
                .filter_map(|row| row.id.strip_prefix("tool."))
                .chain(known.iter().map(|tool| tool.spec.name.as_str()))
                .chain(wiring.setup.tools.iter().map(|tool| tool.name.as_str()))
                .any(|name| wildcard(&rule.pattern, name))
    };
    let idle = wiring.rules.iter().filter(|written| !written.is_foreign && is_idle(&written.rule));
    idle.map(|written| format!("{}: {} names no tool", written.origin, written.rule)).collect()
}
