//! What a session would get, for the commands that open none.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hames_env::Protection;
use hames_kernel::Secrets;
use hames_kernel::parts::{Decision, Env, Policy, PolicyRequest};
use hames_protocol::methods::Setup;
use hames_protocol::{Effects, RpcError, Rule, RuleKind};
use hames_store::identity::{Agent, Identity};
use serde_json::json;

use crate::compose::credentials;
use crate::config::{Effect, Project, Written, absolute};
use crate::factories::environment;
use crate::runtime::invalid;
use crate::{Part, Row, Runtime, Wiring};

/// The environment that a session would get.
pub struct Sandbox {
    /// Its files and processes.
    pub env: Arc<dyn Env>,
    /// What it enforces, if it is the built-in sandbox.
    pub protection: Option<Protection>,
    /// What the person should know of it.
    pub notices: Vec<String>,
}

pub fn line(Written { effect, rule, origin, .. }: &Written) -> String {
    format!("{:<6}{rule}    {origin}", effect.name())
}

/// For the `hames` binary.
#[doc(hidden)]
impl Runtime {
    fn wired<T>(
        &self,
        setup: &Setup,
        work: impl FnOnce(&[Row], &Wiring) -> Result<T, String>,
    ) -> Result<T, RpcError> {
        Wiring::resolve(self, setup, None).and_then(|(rows, wiring)| work(&rows, &wiring)).map_err(invalid)
    }

    pub fn identity(&self, setup: &Setup) -> Result<Identity, RpcError> {
        self.wired(setup, |_, wiring| wiring.identity())
    }

    pub fn agent(&self, setup: &Setup) -> Result<Arc<Agent>, RpcError> {
        self.wired(setup, |_, wiring| wiring.agent())
    }

    pub fn project(&self, setup: &Setup) -> Result<PathBuf, RpcError> {
        self.wired(setup, |_, wiring| Ok(wiring.project.clone()))
    }

    pub fn secrets(&self, setup: &Setup) -> Result<Secrets, RpcError> {
        self.wired(setup, |_, wiring| Ok(credentials::secrets(wiring)))
    }

    fn environment(&self, rows: &[Row], wiring: &Wiring) -> Result<Sandbox, String> {
        let row = rows.iter().find(|row| row.id == "env").ok_or("there is no row `env`")?;
        let (env, protection) =
            match (row.implementation != environment::LOCAL).then(|| self.build(row, wiring)).transpose()? {
                Some(Part::Env(env)) => (env, None),
                _ => environment::local(row.settings()?, wiring)?,
            };
        Ok(Sandbox { env: wiring.admit_env(env)?, protection, notices: wiring.notices.take() })
    }

    /// The environment that `setup` configures.
    pub fn sandbox(&self, setup: &Setup) -> Result<Sandbox, RpcError> {
        self.wired(setup, |rows, wiring| self.environment(rows, wiring))
    }

    /// Where a project's caches and checkpoints are kept.
    pub fn state_folder(&self, project: &Path) -> PathBuf {
        Project::new(project, &self.host.data_folder).state_folder
    }

    /// Withdraws all trust from the project.
    pub fn distrust(&self, setup: &Setup) -> Result<(), RpcError> {
        self.wired(&Setup { bare: true, ..setup.clone() }, |_, wiring| wiring.own.distrust())
    }

    /// The decision on a command, or on a rule such as `write(/etc/hosts)`, and then the rules behind it.
    pub async fn explain(&self, setup: &Setup, subject: &str) -> Result<(Decision, Vec<String>), RpcError> {
        let (rows, wiring) = Wiring::resolve(self, setup, None).map_err(invalid)?;
        let Sandbox { env, notices, .. } = self.environment(&rows, &wiring).map_err(invalid)?;
        let rule = subject.parse().unwrap_or(Rule::new(RuleKind::Command, subject));
        let rule = if rule.path().is_some() {
            absolute(&rule, &wiring.folder, wiring.home().as_deref()).map_err(invalid)?
        } else {
            rule
        };
        let (mut effects, mut tool) = (Effects::default(), "shell");
        match rule.kind {
            RuleKind::Tool => tool = &rule.pattern,
            RuleKind::Read => (tool, effects.reads) = ("read", vec![rule.pattern.clone().into()]),
            RuleKind::Write => (tool, effects.writes) = ("write", vec![rule.pattern.clone().into()]),
            RuleKind::Command => effects.runs.push(rule.pattern.clone()),
            RuleKind::Unsandboxed => {
                (effects.runs, effects.grants) = (vec![rule.pattern.clone()], vec![Rule::new(rule.kind, "")])
            }
            _ => effects.grants.push(rule.clone()),
        }
        effects.grants.extend(env.needs(&effects));
        let arguments = json!({});
        let (call, mut decision) = (PolicyRequest::new(tool, &arguments, &effects), Decision::Allow);
        let permissions = wiring.permissions();
        for policy in wiring
            .managed
            .iter()
            .map(|managed| &managed.ceiling as &dyn Policy)
            .chain([&permissions as &dyn Policy])
        {
            decision = match (decision, policy.check(&call).await.map_err(invalid)?) {
                (denied @ Decision::Deny(_), _) | (_, denied @ Decision::Deny(_)) => denied,
                (Decision::Ask(first), Decision::Ask(second)) => Decision::Ask(first.and(second)),
                (Decision::Allow, other) | (other, Decision::Allow) => other,
            };
        }

        let mut behind = Vec::new();
        for written in wiring.managed.iter().flat_map(|managed| &managed.rules).chain(&wiring.rules) {
            let named = format!("{} {}", written.effect.name(), written.rule);
            let matters = match &decision {
                Decision::Deny(reason) => reason.contains(&named),
                Decision::Ask(question) => question.reason.contains(&named),
                Decision::Allow => {
                    let basis = permissions.basis(&call).unwrap_or_default();
                    written.effect == Effect::Allow
                        && (basis.contains(&written.rule.to_string())
                            || hames_kernel::rules::allows(&written.rule, &rule))
                }
            };
            behind.extend(matters.then(|| line(written)));
        }
        let mode = format!("the mode is {:?}", wiring.mode.get()).to_lowercase();
        Ok((decision, behind.into_iter().chain([mode]).chain(notices).collect()))
    }
}
