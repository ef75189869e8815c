//! The parts of an agent that works for a session: its parent's configuration, held tighter.

use std::path::Path;
use std::sync::Arc;

use hames_agent::team::{Foreign, Narrowing};
use hames_kernel::parts::{Models, Parts, Policy, Signer};
use hames_kernel::{Delegation, Exposure, Lineup, Role};
use hames_policy::Mode;
use hames_protocol::Rule;
use serde_json::json;

use crate::compose::assembly::{Assembly, Built};
use crate::compose::credentials;
use crate::compose::needed;
use crate::config::{Effect, Written};
use crate::factories::routing;
use crate::{Part, Row, Wiring};

/// They are about the person's own session.
const LEFT_OUT: [&str; 6] =
    ["store", "checkpoints", "tool.exit_plan", "tool.ask_user", "tool.parts", "context.goal"];
/// What Claude Code's roles call models. Each means the one in `roles.NAME`, or else the parent's.
pub const MODEL_ALIASES: [&str; 3] = ["haiku", "sonnet", "opus"];

impl Wiring<'_> {
    /// Works in a copy of the project, where the rules about the project's paths hold too.
    fn move_to(&mut self, worktree: &Path) {
        // Hooks come from the project itself, as git may ignore their files.
        self.guarded();
        let project = std::mem::replace(&mut self.project, worktree.into());
        let moved = |path: &Path| {
            Some(
                worktree.join(path.strip_prefix(&project).ok()?).components().collect::<std::path::PathBuf>(),
            )
        };
        self.folder = moved(&self.folder)
            .filter(|folder| folder.canonicalize().is_ok_and(|real| real == *folder))
            .unwrap_or(worktree.into());
        let twin = |rule: &Rule| Some(Rule::new(rule.kind, moved(rule.path()?)?.display()));
        let add_twins = |rules: &mut Vec<Written>| {
            let twins = Vec::from_iter(
                rules
                    .iter()
                    .filter_map(|written| Some(Written { rule: twin(&written.rule)?, ..written.clone() })),
            );
            rules.retain(|written| written.effect != Effect::Allow || twin(&written.rule).is_none());
            rules.extend(twins);
        };
        add_twins(&mut self.rules);
        for managed in &mut self.managed {
            add_twins(&mut managed.rules);
            let may_write =
                managed.ceiling.admits(&Rule::new(hames_protocol::RuleKind::Write, project.display()));
            for rules in [&mut managed.ceiling.deny, &mut managed.ceiling.ask, &mut managed.ceiling.only] {
                rules.extend(Vec::from_iter(rules.iter().filter_map(twin)));
            }
            managed
                .ceiling
                .only
                .extend(may_write.then(|| Rule::new(hames_protocol::RuleKind::Write, worktree.display())));
        }
    }

    fn models_for(&self, role: &Role, parents: &Models) -> Result<Models, String> {
        let Some(name) = role.model.as_deref() else { return Ok(parents.clone()) };
        let main = if MODEL_ALIASES.contains(&name) {
            parents.roles.get(name).unwrap_or(&parents.main).clone()
        } else {
            routing::other(name, self).map_err(|why| format!("the model of the role {}: {why}", role.name))?
        };
        let is_elsewhere =
            !MODEL_ALIASES.contains(&name) && main.profile().base_url != parents.main.profile().base_url;
        if role.is_projects && is_elsewhere {
            return Err(format!(
                "the project's role {} names {name}, at another provider; only a role in your own folder can",
                role.name
            ));
        }
        Ok(Models { main, ..parents.clone() })
    }
}

impl Assembly {
    /// What is costly to have twice, as far as it fits the agent.
    fn shared(&self, is_moved: bool, is_reading: bool) -> Vec<Built> {
        let fits = |built: &&Built| match &*built.row.id {
            "env" => !is_moved && !is_reading,
            "context.lsp" => !is_moved,
            id => matches!(id, "model" | "tool.mcp"),
        };
        let reading = self.reading.lock().clone().filter(|_| !is_moved && is_reading);
        self.built.iter().filter(fits).cloned().chain(reading).collect()
    }

    pub fn delegated(
        &self,
        Delegation { role, worktree, .. }: &Delegation,
        models: &Models,
    ) -> Result<(Parts, Lineup), String> {
        let (setup, mut carried) = (self.setup.lock().clone(), self.carried.clone());
        let is_reading = role.mode == Some(Mode::Plan) && carried.mode.widest() != Mode::Plan;
        carried.mode = carried.mode.within(role.mode.unwrap_or(Mode::Full));
        let widest = carried.mode.widest();
        let narrow = |grant: &mut serde_json::Value| {
            grant["mode"] = json!(
                serde_json::from_value(grant["mode"].take()).map_or(widest, |own: Mode| own.min(widest))
            );
            grant["role"] = json!(role.name);
        };
        carried.agent = carried
            .agent
            .map(|agent| agent.delegate(narrow).map(Arc::new))
            .transpose()
            .map_err(|error| error.to_string())?;
        let (mut rows, mut wiring) =
            Wiring::resolve_again(&self.runtime, &setup, None, Some((&carried, false)))?;
        let place = worktree.clone().or(self.worktree.clone());
        place.iter().for_each(|place| wiring.move_to(place));
        wiring.role = Some(role.name.clone());
        wiring.mcp.servers = carried.mcp.servers.clone();
        let worker = format!("worker.{}", role.name);
        let is_foreign = rows.iter().any(|row| row.id == worker && row.enabled != Some(false));
        // A worker has its own tools and reads its own instructions.
        let is_used = |row: &Row| {
            !is_foreign || !matches!(row.kind(), "tool" | "context" | "command") || row.id == "tool.shell"
        };
        rows.retain(|row| !LEFT_OUT.contains(&&*row.id) && is_used(row));
        let shared = self.shared(worktree.is_some(), is_reading);
        let built = self.runtime.build_all(&rows, &wiring, &shared, |_| true)?;
        let part = |id: &str| built.iter().find(|built| built.row.id == id);
        let Some(Part::Env(env)) = part("env").and_then(|built| built.part.clone()) else {
            return Err(needed("env"));
        };
        if is_reading && worktree.is_none() {
            *self.reading.lock() = part("env").cloned();
        }
        let foreign = match part(&worker).and_then(|built| built.part.clone()) {
            Some(Part::Worker(worker)) => Some(Arc::new(Foreign(role.name.clone(), worker))),
            _ => None,
        };
        let (models, narrowing) = (wiring.models_for(role, models)?, Arc::new(Narrowing(role.clone())));
        let roles = [&self.roles[..], std::slice::from_ref(&narrowing)].concat();
        let ceilings = wiring.managed.iter().map(|managed| {
            (managed.ceiling.origin.clone(), Arc::new(managed.ceiling.clone()) as Arc<dyn Policy>)
        });
        let narrowings = roles
            .iter()
            .map(|above| (format!("the role {}", above.0.name), above.clone() as Arc<dyn Policy>));
        let reading = if worktree.is_some() { Arc::default() } else { self.reading.clone() };
        let next = Self {
            ceilings: ceilings.chain(narrowings).collect(),
            carried: wiring.carried(),
            built,
            roles: roles.clone(),
            worktree: place,
            reading,
            // The root is told of its questions, denials and end.
            handovers: Vec::new(),
            ..self.clone()
        };
        let mut lineup = next.lineup(&rows, &wiring, None, Default::default())?;
        lineup.tools.hide(|tool| !roles.iter().all(|role| role.admits(tool)));
        lineup.contexts.push(narrowing);
        if let Some(foreign) = foreign {
            lineup.tools.add(foreign.clone(), Exposure::CodeOnly)?;
            lineup.driver = foreign;
        }
        let parts = Parts {
            borrows_env: worktree.is_none(),
            signer: carried.agent.map(|agent| agent as Arc<dyn Signer>),
            secret_seal: credentials::seal(wiring.host),
            limits: wiring.limits(),
            folder: wiring.folder,
            project: wiring.project,
            models,
            env,
            // The kernel gives it the rest from its parent.
            checkpoints: None,
            editor: None,
            secrets: Default::default(),
            checks: Vec::new(),
            headless: true,
            entry: String::new(),
            labels: Default::default(),
        };
        Ok((parts, lineup))
    }
}
