//! What really happened in a run, as the disk, the provider, the tools and the person saw it.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use hames_kernel::parts::{Epoch, Request};
use hames_protocol::{CallId, Event, Rule, SessionId};

use crate::actions::{Action, ActionId};
use crate::checks::Check;
use crate::log::Reading;
use crate::scenario::Scenario;

/// The first log is the root's.
pub const ROOT: usize = 0;

pub struct Log {
    pub id: SessionId,
    pub events: Vec<Event>,
    /// How many of them survive a power cut.
    pub synced: usize,
    pub epoch: Epoch,
    pub is_locked: bool,
    pub reading: Reading,
    /// The requests that carried its conversation, each with the number of its `request.started`.
    pub sent: Vec<(u64, Request)>,
}

/// One request, as the provider bills it.
#[derive(Debug)]
pub struct Bill {
    pub log: usize,
    /// Its number there, and that of its `request.started`.
    pub request: (u64, u64),
    pub input: u64,
    /// While it is in flight, the most that it may come to.
    pub output: u64,
    pub is_in_flight: bool,
    /// The root's turn in which it counts as a step.
    pub step_of: Option<u64>,
}

/// One run of a tool.
pub struct Effect {
    pub action: ActionId,
    pub log: usize,
    pub call: CallId,
    pub life: u32,
    pub is_running: bool,
    pub has_succeeded: bool,
}

pub enum Moment {
    Appended(usize, Event),
    Reached(&'static str),
    Violated(Check, String),
}

pub struct Ledger {
    pub scenario: Scenario,
    /// Counts the restarts.
    pub life: u32,
    pub is_dead: bool,
    /// Nothing goes wrong any more.
    pub is_calm: bool,
    /// No write has failed, and the process has not crashed.
    pub is_intact: bool,
    pub installation: u32,
    pub logs: Vec<Log>,
    /// What is booked in each of the store's accounts.
    pub accounts: HashMap<String, u64>,
    /// How many events each append had.
    pub appends: Vec<usize>,
    pub writes_to_fail: usize,
    pub work_left: u32,
    pub actions: Vec<Action>,
    pub effects: Vec<Effect>,
    pub bills: Vec<Bill>,
    /// What the person has allowed on this installation: once, and for the session.
    pub allowed: Vec<ActionId>,
    pub granted: Vec<Rule>,
    pub story: Vec<Moment>,
}

impl Ledger {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            life: 0,
            is_dead: false,
            is_calm: false,
            is_intact: true,
            installation: 0,
            logs: Vec::new(),
            accounts: HashMap::new(),
            appends: Vec::new(),
            writes_to_fail: 0,
            work_left: scenario.work,
            actions: Vec::new(),
            effects: Vec::new(),
            bills: Vec::new(),
            allowed: Vec::new(),
            granted: Vec::new(),
            story: Vec::new(),
            scenario,
        }
    }

    pub fn find(&self, session: &SessionId) -> Option<usize> {
        self.logs.iter().position(|log| log.id == *session)
    }

    pub fn reach(&mut self, situation: &'static str) {
        self.story.push(Moment::Reached(situation));
    }

    pub fn violate(&mut self, check: Check, what: impl Into<String>) {
        self.story.push(Moment::Violated(check, what.into()));
    }

    pub fn violations(&self) -> impl Iterator<Item = Check> {
        self.story.iter().filter_map(|moment| match moment {
            Moment::Violated(check, _) => Some(*check),
            _ => None,
        })
    }

    pub fn count_into(&self, counts: &mut BTreeMap<&'static str, u64>) {
        for moment in &self.story {
            if let Moment::Reached(situation) = moment {
                *counts.entry(situation).or_default() += 1;
            }
        }
    }

    /// All up to the first violation.
    pub fn tell(&self) -> String {
        let mut text = format!("{:?}\n", self.scenario);
        for (id, action) in self.actions.iter().enumerate() {
            writeln!(text, "action {id}: {action:?}").unwrap();
        }
        for moment in &self.story {
            match moment {
                Moment::Appended(log, Event { seq, kind, data, .. }) => {
                    writeln!(text, "log {log} #{seq} {kind} {:.300}", data.as_ref().unwrap().get()).unwrap()
                }
                Moment::Reached(situation) => writeln!(text, "  ({situation})").unwrap(),
                Moment::Violated(check, what) => {
                    return format!("{text}VIOLATED in seed {}: {check:?}: {what}", self.scenario.seed);
                }
            }
        }
        text
    }
}
