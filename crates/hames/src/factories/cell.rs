//! A sandbox of its own for a program that hames talks to, such as a plugin or a worker.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use hames_env::{LocalEnv, Outside, Rights, Stance, Variables};
use hames_kernel::Secrets;
use hames_kernel::parts::{Env, EnvError, Launcher, Process, Program};
use hames_kernel::rules::allows;
use hames_policy::Mode;
use hames_protocol::{Rule, RuleKind};

use crate::Wiring;
use crate::compose::credentials;
use crate::config::absolute;
use crate::factories::environment;

type Made = Result<Arc<dyn Launcher>, String>;

/// Does nothing until the first launch.
struct Lazy(LazyLock<Made, Box<dyn FnOnce() -> Made + Send>>);

#[async_trait]
impl Launcher for Lazy {
    async fn launch(&self, program: Program) -> Result<Process, EnvError> {
        self.0.clone().map_err(EnvError::Failed)?.launch(program).await
    }
}

struct Confined(LocalEnv);

#[async_trait]
impl Launcher for Confined {
    async fn launch(&self, program: Program) -> Result<Process, EnvError> {
        self.0.launch(program).await
    }
}

/// What all of a session's cells start from.
pub struct Ground {
    variables: Variables,
    choice: environment::Choice,
    pub secrets: Secrets,
}

#[derive(Clone)]
pub struct Cell {
    /// The one folder that it can always write in.
    pub home: PathBuf,
    /// For its caches.
    pub state: PathBuf,
    /// Folders among hames's own that it can read.
    pub readable: Vec<PathBuf>,
    /// Further rights, as they are written.
    pub rights: Vec<Rule>,
    /// The credentials that it gets.
    pub variables: Vec<String>,
    /// How many of the managed policies have a say. One vouches for its own plugins, but not against those before it.
    pub judges: usize,
    /// Makes what it needs on disk, before its first start.
    pub prepare: Arc<dyn Fn() -> Result<(), String> + Send + Sync>,
}

/// A cell's launcher, and the one for plan mode, which only reads.
pub struct Launchers {
    pub usual: Arc<dyn Launcher>,
    pub planning: Arc<dyn Launcher>,
}

impl Wiring<'_> {
    pub(crate) fn ground(&self) -> Result<Arc<Ground>, String> {
        let new = || {
            let mut variables = credentials::without_provider_keys(self);
            variables.retain(|name, _| !credentials::is_credential(name));
            Ok(Arc::new(Ground {
                variables,
                choice: environment::Choice::for_plugins(self)?,
                secrets: credentials::secrets(self),
            }))
        };
        self.ground.get_or_init(new).clone()
    }
}

impl Cell {
    /// The values of its credentials.
    pub fn credentials(&self, wiring: &Wiring) -> Vec<(String, String)> {
        self.variables
            .iter()
            .filter_map(|name| Some((name.clone(), wiring.setup.env.get(name)?.clone())))
            .collect()
    }

    /// `what` names the program in an error.
    pub fn launchers(&self, what: &str, wiring: &Wiring) -> Result<Launchers, String> {
        let base = if wiring.setup.confined { &wiring.folder } else { &wiring.project };
        let rights = self.rights.iter().map(|right| absolute(right, base, wiring.home().as_deref()));
        let rights: Vec<_> =
            rights.collect::<Result<_, _>>().map_err(|why| format!("the rights of {what}: {why}"))?;
        for managed in wiring.managed.iter().take(self.judges) {
            let right = rights.iter().find(|right| !managed.ceiling.admits(right)).map(Rule::to_string);
            if let Some(refused) =
                right.or(self.variables.iter().find(|name| !managed.admits_credential(name)).cloned())
            {
                return Err(managed.refusal(&format!("{refused}, which {what} needs")));
            }
        }
        let mut reading = rights.clone();
        reading.retain(|right| matches!(right.kind, RuleKind::Read | RuleKind::Host | RuleKind::Port));
        let planning = (reading != rights).then(|| self.launcher(reading, wiring)).transpose()?;
        let usual = self.launcher(rights, wiring)?;
        Ok(Launchers { planning: planning.unwrap_or(usual.clone()), usual })
    }

    fn launcher(&self, granted: Vec<Rule>, wiring: &Wiring) -> Made {
        let is_free = granted.iter().any(|right| right.kind == RuleKind::Unsandboxed);
        let readable = self.readable.iter().map(|folder| Rule::new(RuleKind::Read, folder.display()));
        let basic: Vec<_> = readable.chain([Rule::new(RuleKind::Write, self.home.display())]).collect();
        let mut rights = Rights {
            stance: Box::new(|| Stance::Confined),
            only: Some(self.home.clone()),
            state_folder: self.state.clone(),
            ..environment::rights(wiring)
        };
        rights.rules.allow = [&basic[..], &granted].concat();
        // Nobody is asked on its behalf, so what it was not given is refused at once.
        let (ceiling, is_vouched_for) = (rights.admits, self.judges < wiring.managed.len());
        rights.admits = Box::new(move |need| {
            let is_given = granted.iter().any(|right| right == need || allows(right, need));
            basic.contains(need) || (is_given && (is_vouched_for || ceiling(need)))
        });
        let (ground, is_full, binary, prepare) = (
            wiring.ground()?,
            wiring.mode.get() == Mode::Full,
            wiring.host.binary.clone(),
            self.prepare.clone(),
        );
        let make = move || -> Made {
            prepare()?;
            let (choice, variables) = (&ground.choice, ground.variables.clone());
            match (!is_free).then(|| choice.protection()) {
                Some(Ok(protection)) => {
                    let (root, variables) = (choice.temporary_root.clone(), (variables.clone(), variables));
                    Ok(Arc::new(Confined(LocalEnv::new(
                        Some(protection),
                        rights,
                        binary,
                        root,
                        variables,
                        Default::default(),
                    ))))
                }
                Some(Err(why)) if !is_full => {
                    Err(format!("no sandbox works here ({why}); only --mode full runs it without one"))
                }
                _ => Ok(Arc::new(Outside::new(binary, variables))),
            }
        };
        Ok(Arc::new(Lazy(LazyLock::new(Box::new(make)))))
    }
}
