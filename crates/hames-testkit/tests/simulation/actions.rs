//! The one tool, and the guard that judges it. Each call names an action that was thought up for it alone, so
//! an action that runs twice was repeated by hames.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::*;
use hames_kernel::{CallContext, Turn, nested};
use hames_protocol::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::scenario::Sabotage;
use crate::world::{Dice, World, panic_on_purpose};

/// Named so, since that is the tool which runs a person's own command.
pub const TOOL: &str = "shell";
pub const FORBIDDEN: &str = "/managed";

pub type ActionId = usize;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Read(&'static str),
    Write(&'static str),
    Command,
    External,
    Fetch(&'static str),
    Forbidden,
    /// It makes these calls, as code mode does.
    Script(Vec<ActionId>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
    Fail,
    Panic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    Succeeds,
    Fails,
    Panics,
    TakesLong,
    IgnoresCancellation,
    AsksTheModel,
}

#[derive(Clone, Debug)]
pub struct Action {
    pub kind: Kind,
    pub is_declared_replayable: bool,
    pub conduct: Conduct,
    pub time: Duration,
    pub verdict: Verdict,
    /// The life of the process in which the guard last saw it.
    pub judged_in: Option<u32>,
    /// Its caller, or an agent above that, is in plan mode.
    pub may_only_read: bool,
    pub is_persons: bool,
}

impl Action {
    pub fn may_repeat(&self) -> bool {
        self.is_declared_replayable && self.kind != Kind::External
    }

    pub fn collides_with(&self, other: &Self) -> bool {
        use self::Kind::*;
        match (&self.kind, &other.kind) {
            (Script(_), _) => false,
            (Command | External, _) | (_, Command | External | Script(_)) => true,
            (Write(one), Write(other) | Read(other)) | (Read(one), Write(other)) => one == other,
            _ => false,
        }
    }
}

/// Thinks up an action.
pub fn invent(world: &World, dice: &Dice, may_only_read: bool) -> ActionId {
    let (odds, path) = (&world.scenario.odds, dice.pick(&["/project/a", "/project/b"]));
    let kind = match dice.below(20) {
        0..5 => Kind::Read(path),
        5..9 => Kind::Write(path),
        9..11 => Kind::Command,
        11..13 => Kind::External,
        13..17 => Kind::Fetch(dice.pick(&["a.test", "a.test", "b.test"])),
        17 => Kind::Forbidden,
        _ => Kind::Script((0..=dice.below(2)).map(|_| invent(world, dice, may_only_read)).collect()),
    };
    use {Conduct::*, Verdict::*};
    let conducts = [Fails, Panics, TakesLong, TakesLong, TakesLong, IgnoresCancellation, AsksTheModel];
    let action = Action {
        is_declared_replayable: matches!(kind, Kind::Read(_) | Kind::External) && dice.chance(60),
        conduct: if dice.chance(odds.bad_tool) { dice.pick(&conducts) } else { Succeeds },
        time: dice.millis(20),
        verdict: if dice.chance(odds.objection) { dice.pick(&[Ask, Ask, Deny, Fail, Panic]) } else { Allow },
        judged_in: None,
        may_only_read,
        is_persons: false,
        kind,
    };
    let mut ledger = world.ledger.lock();
    ledger.actions.push(action);
    ledger.actions.len() - 1
}

pub fn arguments(action: ActionId) -> Value {
    json!({"command": action.to_string()})
}

pub fn action_in(arguments: &Value) -> Option<ActionId> {
    arguments["command"].as_str()?.parse().ok()
}

pub fn side_question() -> Aside {
    Aside::new("review".into(), Scope::Nothing, vec![Content::text("Is this wise?")])
}

pub struct Act(pub Arc<World>);

/// Notes the end of an effect, however it comes.
struct Running<'a>(&'a World, usize);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.ledger.lock().effects[self.1].is_running = false;
    }
}

#[async_trait]
impl Tool for Act {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(TOOL.into(), "Acts.".into(), json!({}))
    }

    async fn effects(&self, arguments: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        let id = action_in(arguments).ok_or_else(|| ToolError::new("There is no such action."))?;
        let action = self.0.ledger.lock().actions[id].clone();
        let none = Effects { replayable: action.is_declared_replayable, ..Effects::default() };
        Ok(match action.kind {
            Kind::Read(path) => Effects { reads: vec![path.into()], ..none },
            Kind::Write(path) => Effects { writes: vec![path.into()], ..none },
            Kind::Forbidden => Effects { writes: vec![FORBIDDEN.into()], ..none },
            Kind::Command => Effects { runs: vec!["make".into()], ..none },
            Kind::External => Effects { external: true, ..none },
            Kind::Fetch(host) => Effects { network: vec![host.into()], ..none },
            Kind::Script(_) => Effects { exclusive: true, ..none },
        })
    }

    async fn run(&self, given: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        let (world, id, (session, number)) = (&*self.0, action_in(given).unwrap(), call.id());
        world.unless_dead().await;
        let running = Running(world, world.ledger.lock().effect_begins(id, session, number));
        let Action { kind, conduct, mut time, .. } = world.ledger.lock().actions[id].clone();
        call.progress(&format!("{id} has begun. "));
        if let Kind::Script(inner) = kind {
            world.reach("scripts");
            let calls = inner.into_iter().map(|id| (TOOL.into(), arguments(id))).collect();
            nested::call_all(call, calls).await.map_err(|halt| halt.to_string())?;
        }
        match conduct {
            Conduct::Succeeds => {}
            Conduct::Fails => return Err(ToolError::new("It failed.")),
            Conduct::Panics => {
                world.reach("panics of a tool");
                panic_on_purpose()
            }
            Conduct::TakesLong => time += Duration::from_millis(200),
            Conduct::IgnoresCancellation => sleep(Duration::from_secs(6)).await,
            Conduct::AsksTheModel => drop(call.aside(side_question(), RequestSettings::default()).await),
        }
        if tokio::time::timeout(time, call.cancelled()).await.is_ok() {
            return Err(ToolError::new("Cancelled.").status(CallStatus::Cancelled));
        }
        world.ledger.lock().effects[running.1].has_succeeded = true;
        Ok(vec![Content::text(format!("{id} is done."))])
    }
}

pub struct Guard(pub Arc<World>);

#[async_trait]
impl Policy for Guard {
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String> {
        let Some(id) = action_in(call.arguments) else { return Ok(Decision::Allow) };
        let verdict = {
            let ledger = &mut *self.0.ledger.lock();
            ledger.actions[id].judged_in = Some(ledger.life);
            ledger.actions[id].verdict
        };
        if matches!(verdict, Verdict::Fail | Verdict::Panic) {
            self.0.reach("failures of a guard");
        }
        match verdict {
            Verdict::Allow => Ok(Decision::Allow),
            Verdict::Ask => Ok(Decision::Ask(Question::for_a_person("the guard is in doubt."))),
            Verdict::Deny => Ok(Decision::Deny("the guard objects.".into())),
            Verdict::Fail if self.0.has(Sabotage::GuardFailsOpen) => Ok(Decision::Allow),
            Verdict::Fail => Err("it is offline".into()),
            Verdict::Panic => panic_on_purpose(),
        }
    }

    async fn screen(&self, _: &PolicyRequest<'_>, _: &Turn) -> Screening {
        let mut screening = Screening::default();
        screening.approves = self.0.scenario.hook_approves;
        screening
    }
}
