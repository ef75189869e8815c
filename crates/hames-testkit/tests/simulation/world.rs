//! All that outlasts the simulated process.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::ledger::Ledger;
use crate::person::Agenda;
use crate::scenario::{Sabotage, Scenario};

pub struct Dice(Mutex<Rng>);

impl Dice {
    pub fn below(&self, bound: usize) -> usize {
        self.0.lock().usize(..bound)
    }

    pub fn chance(&self, percent: u32) -> bool {
        self.below(100) < percent as usize
    }

    pub fn pick<T: Clone>(&self, all: &[T]) -> T {
        all[self.below(all.len())].clone()
    }

    pub fn millis(&self, bound: usize) -> Duration {
        Duration::from_millis(self.below(bound) as u64)
    }
}

pub struct World {
    pub scenario: Scenario,
    /// Each has dice of its own, so that a change in the order of tasks changes little else.
    pub disk: Dice,
    pub model: Dice,
    pub person: Dice,
    pub driver: Dice,
    pub ledger: Mutex<Ledger>,
    pub agenda: Mutex<Agenda>,
    pub crashed: Notify,
    pub asked: Notify,
}

impl World {
    pub fn new(scenario: Scenario) -> Arc<Self> {
        let mut rng = Rng::with_seed(!scenario.seed);
        let mut dice = || Dice(rng.fork().into());
        Arc::new(Self {
            disk: dice(),
            model: dice(),
            person: dice(),
            driver: dice(),
            ledger: Ledger::new(scenario.clone()).into(),
            agenda: Agenda::new(&scenario).into(),
            crashed: Notify::new(),
            asked: Notify::new(),
            scenario,
        })
    }

    /// The tasks of a process that has crashed may still be polled, but touch nothing.
    pub async fn unless_dead(&self) {
        if self.ledger.lock().is_dead {
            std::future::pending::<()>().await;
        }
    }

    /// Whether something goes wrong now. In a run's last turn, nothing does.
    pub fn trouble(&self, dice: &Dice, percent: u32) -> bool {
        percent > 0 && dice.chance(percent) && !self.ledger.lock().is_calm
    }

    pub fn has(&self, sabotage: Sabotage) -> bool {
        self.scenario.sabotage == Some(sabotage)
    }

    pub fn reach(&self, situation: &'static str) {
        self.ledger.lock().reach(situation);
    }
}

/// Panics without a message, which tells it from a panic that nobody meant.
pub fn panic_on_purpose() -> ! {
    std::panic::resume_unwind(Box::new(()))
}
