//! Puts a session together from the simulated parts and the real driver, compactor, agents and permissions.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use hames_agent::team::{Roles, Team, Worktrees};
use hames_agent::{DefaultDriver, HandOff, Places};
use hames_kernel::parts::*;
use hames_kernel::{Assembler, Delegation, Exposure, Lineup, State, Toolbox, Turn};
use hames_policy::{Ceiling, Mode, ModeSwitch, Permissions};
use hames_protocol::methods::PartsChange;
use hames_protocol::{Fragment, Hash, Rule, RuleKind, SessionId, ToolSpec};

use crate::actions::{Act, FORBIDDEN, Guard};
use crate::driver::Careless;
use crate::provider::Provider;
use crate::scenario::Sabotage;
use crate::world::World;

/// Where a session stands in its tree, as the checks count it.
pub struct Place {
    /// A root that only runs a command never learns it.
    pub session: OnceLock<SessionId>,
    pub is_fork: bool,
    pub depth: u32,
    pub may_only_read: bool,
}

#[derive(Clone)]
pub struct Wiring {
    world: Arc<World>,
    place: Arc<Place>,
    mode: ModeSwitch,
}

impl Wiring {
    pub fn root(world: &Arc<World>) -> Self {
        let mode = world.scenario.mode;
        let place =
            Place { session: OnceLock::new(), is_fork: false, depth: 0, may_only_read: mode == Mode::Plan };
        Self { world: world.clone(), place: place.into(), mode: ModeSwitch::new(mode) }
    }

    /// The model, the system prompt and the listed tools differ from one life of the process to the next.
    pub fn build(self) -> (Parts, Lineup) {
        let (world, place, scenario) = (&self.world, &self.place, &self.world.scenario);
        let (life, installation) = {
            let ledger = world.ledger.lock();
            (ledger.life, ledger.installation)
        };
        let parts = Parts {
            folder: "/project".into(),
            project: "/project".into(),
            models: Models {
                main: Provider::serving(if life < 2 { "first" } else { "second" }, world, place),
                fallbacks: vec![Provider::serving("fallback", world, place)],
                roles: Default::default(),
                effort: None,
            },
            env: Arc::new(hames_env::Absent),
            borrows_env: place.depth > 0,
            checkpoints: None,
            editor: None,
            signer: None,
            secrets: Default::default(),
            secret_seal: Hash::of(installation.to_le_bytes()),
            checks: Vec::new(),
            limits: scenario.limits,
            headless: scenario.headless,
            entry: "simulation".into(),
            labels: Default::default(),
        };
        let (mut tools, mut contexts) =
            (Toolbox::default(), vec![Arc::new(self.clone()) as Arc<dyn Context>]);
        let exposure = if life % 2 == 0 { Exposure::Direct } else { Exposure::Deferred };
        tools.add(Arc::new(Act(world.clone())), exposure).unwrap();
        if scenario.odds.agent > 0 {
            let (resumer, team) = Team::parts(Roles::find(&nowhere(), &[]), scenario.tree, no_worktrees());
            tools.add_source(Arc::new(Undescribed::of(["agent", "agent_control", "tasks"], team)));
            contexts.push(resumer);
        }
        let permissions = Permissions {
            mode: self.mode.clone(),
            rules: Default::default(),
            isolation: Isolation::Sandbox,
            save: Box::new(|_| Ok(())),
        };
        let ceiling = Ceiling { deny: vec![Rule::new(RuleKind::Write, FORBIDDEN)], ..Ceiling::default() };
        let mut policies: Vec<(String, Arc<dyn Policy>)> = vec![
            ("managed".into(), Arc::new(ceiling)),
            ("permissions".into(), Arc::new(permissions)),
            ("guard".into(), Arc::new(Guard(world.clone()))),
        ];
        policies.rotate_left(scenario.seed as usize % 3);
        let driver: Arc<dyn Driver> = if scenario.careless_driver {
            Arc::new(Careless(world.clone(), place.clone()))
        } else {
            Arc::new(DefaultDriver::default())
        };
        let lineup = Lineup {
            driver,
            models: None,
            tools,
            contexts,
            compactor: Some(Arc::new(HandOff)),
            policies,
            observers: Vec::new(),
            rows: Vec::new(),
            kept: Default::default(),
            assembler: Arc::new(self),
        };
        (parts, lineup)
    }
}

impl Assembler for Wiring {
    fn assemble(&self, _: &State, _: &PartsChange) -> Result<Lineup, String> {
        Err("the simulation changes no parts".into())
    }

    fn delegate(
        &self,
        Delegation { role, fork, .. }: &Delegation,
        _: &Models,
    ) -> Result<(Parts, Lineup), String> {
        let place = Place {
            session: OnceLock::new(),
            is_fork: *fork,
            depth: self.place.depth + 1,
            may_only_read: self.place.may_only_read || role.name == "explore",
        };
        let forgets = self.world.has(Sabotage::AgentForgetsItsParentsMode);
        let above = if forgets { ModeSwitch::new(Mode::Auto) } else { self.mode.clone() };
        let mode = above.within(role.mode.unwrap_or(Mode::Full));
        Ok(Self { world: self.world.clone(), place: place.into(), mode }.build())
    }
}

#[async_trait]
impl Context for Wiring {
    async fn system(&self, _: &ContextRequest<'_>) -> Option<String> {
        Some(format!("You are an agent, in life {}.", self.world.ledger.lock().life))
    }

    async fn fragments(&self, _: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        Ok(vec![Fragment::new("date", format!("Day {}", self.world.ledger.lock().bills.len() / 4))])
    }

    async fn at(&self, _: Moment, turn: &Turn) {
        self.place.session.get_or_init(|| turn.session_id().clone());
    }
}

/// Tools without their schemas, which would take most of a run's time to make.
struct Undescribed(Vec<Arc<Offered>>);

impl Undescribed {
    fn of(names: [&str; 3], tools: [Arc<dyn Tool>; 3]) -> Self {
        let offer = |(name, tool): (&str, _)| {
            let spec = ToolSpec::new(name.into(), String::new(), Default::default());
            Arc::new(Offered::new(spec, Exposure::Deferred, tool))
        };
        Self(names.into_iter().zip(tools).map(offer).collect())
    }
}

#[async_trait]
impl ToolSource for Undescribed {
    fn tools(&self) -> Vec<Arc<Offered>> {
        self.0.clone()
    }

    fn is_pending(&self, _: &str) -> bool {
        false
    }

    async fn wait(&self, _: Wanted<'_>) -> Result<(), String> {
        Ok(())
    }
}

fn nowhere() -> Places {
    Places {
        folder: PathBuf::new(),
        project: PathBuf::new(),
        home: None,
        own: PathBuf::new(),
        others: Vec::new(),
        data: PathBuf::new(),
        closed: Vec::new(),
        opened: Vec::new(),
        packages: Vec::new(),
        only_packages: true,
    }
}

fn no_worktrees() -> Worktrees {
    Worktrees {
        project: PathBuf::new(),
        inside: PathBuf::new(),
        folder: Err("the simulation has no files".into()),
        entries: PathBuf::new(),
        setup: None,
        copy: Vec::new(),
    }
}
