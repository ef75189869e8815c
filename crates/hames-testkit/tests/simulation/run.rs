//! Runs scenarios on a clock that jumps whenever all tasks wait, and counts what they reach.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Once;
use std::time::Duration;

use crate::checks::Check;
use crate::ledger::Ledger;
use crate::person;
use crate::scenario::{Crash, Scenario};
use crate::world::World;

/// On the simulated clock.
const HANG: Duration = Duration::from_secs(300);

thread_local!(static HAS_PANICKED: Cell<bool> = const { Cell::new(false) });

/// The kernel catches panics, and its own would otherwise pass for a part's.
fn notice_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            usual(panic);
        }));
    });
}

pub fn run(scenario: Scenario) -> Ledger {
    notice_panics();
    // The jitter of the kernel's retries.
    fastrand::seed(scenario.seed);
    let world = World::new(scenario);
    loop {
        let process = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        process.unwrap().block_on(async {
            tokio::select! {
                biased;
                () = world.crashed.notified() => {}
                lived = tokio::time::timeout(HANG, person::live(&world)) => {
                    world.ledger.lock().require(Check::WorkGoesOn, lived.is_ok(), "it hangs");
                }
            }
        });
        let mut ledger = world.ledger.lock();
        if !ledger.is_dead {
            ledger.require(Check::WorkGoesOn, !HAS_PANICKED.take(), "something panicked");
            return std::mem::replace(&mut ledger, Ledger::new(world.scenario.clone()));
        }
        (ledger.is_dead, ledger.life) = (false, ledger.life + 1);
        if world.person.chance(world.scenario.odds.move_house) {
            ledger.reach("moves to another installation");
            ledger.installation += 1;
            ledger.allowed.clear();
            ledger.granted.clear();
        }
    }
}

/// How often each situation was reached, over runs without a violation.
#[derive(Default)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    /// Panics with the run's story if it violates a check.
    pub fn run(&mut self, scenario: Scenario) -> Ledger {
        let mut ledger = run(scenario);
        assert!(ledger.violations().next().is_none(), "{}", ledger.tell());
        ledger.reach("runs");
        ledger.count_into(&mut self.0);
        ledger
    }

    /// Runs it once for each way in which each of its appends can be the last before a crash.
    pub fn crash_everywhere(&mut self, mut scenario: Scenario) {
        scenario.odds.crash = 0;
        for (at, events) in self.run(scenario.clone()).appends.into_iter().enumerate() {
            for crash in (0..=events).map(|kept| Crash::Kill { kept }).chain([Crash::PowerCut]) {
                self.run(Scenario { crash_at: Some((at, crash)), ..scenario.clone() });
            }
        }
    }

    /// Runs it with the disk full from each of its appends on: for that one alone, and for a few.
    pub fn fill_everywhere(&mut self, scenario: Scenario) {
        for at in 0..self.run(scenario.clone()).appends.len() {
            for count in [1, 3] {
                self.run(Scenario { full_at: Some((at, count)), ..scenario.clone() });
            }
        }
    }

    #[track_caller]
    pub fn has_reached(&self, situations: &[&str]) {
        let missed = Vec::from_iter(situations.iter().filter(|situation| !self.0.contains_key(**situation)));
        assert!(missed.is_empty(), "no run reached {missed:?}");
    }

    /// In the form that scripts/campaign adds up.
    pub fn print(&self) {
        self.0.iter().for_each(|(situation, count)| println!("\t{count}\t{situation}"));
    }
}
