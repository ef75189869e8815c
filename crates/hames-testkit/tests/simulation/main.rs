//! A seeded simulation that checks the kernel's guarantees under faults. docs/campaign.md has the method.
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod actions;
mod checks;
mod disk;
mod driver;
mod found;
mod ledger;
mod log;
mod person;
mod provider;
mod run;
mod scenario;
mod wiring;
mod world;

use std::ops::Range;

use checks::Check;
use run::{Tally, run};
use scenario::{Sabotage, Scenario};

/// What the slice reaches several times over. Without them, it would pass by doing nothing.
const SITUATIONS: &[&str] = &[
    "agents",
    "approvals",
    "bad replies",
    "calls that never started",
    "calls under a lasting grant",
    "cancelled calls",
    "careless acts of a driver",
    "compactions",
    "crashes with a parked call",
    "crashes with agents at work",
    "denials",
    "failed writes to an account",
    "failures of a guard",
    "forked agents",
    "inputs during a turn",
    "kills",
    "moves to another installation",
    "overlapping calls",
    "overlapping requests",
    "panics of a tool",
    "power cuts",
    "questions of agents",
    "refusals",
    "replays",
    "scripts",
    "sessions closed in a turn",
    "tasks sent again",
    "torn appends",
    "turns done",
    "turns interrupted",
    "turns of a command or a compaction",
    "turns of one call",
    "turns stopped by a budget",
    "turns stopped by the cap on steps",
    "turns stopped by the cap on time",
    "unknown outcomes with output",
    "waits for a budget",
    "writes to a full disk",
];
const SLICE: u64 = 400;

/// `SEEDS=FROM..TO`, or else the slice for every test run.
fn seeds(slice: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return slice };
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("SEEDS is a range such as 7..8")
}

#[test]
fn random_faults_break_no_guarantee() {
    let (mut tally, seeds) = (Tally::default(), seeds(0..SLICE));
    seeds.clone().for_each(|seed| drop(tally.run(Scenario::random(seed))));
    tally.print();
    if seeds.end - seeds.start >= SLICE {
        tally.has_reached(SITUATIONS);
    }
}

#[test]
fn a_fault_at_every_append_breaks_no_guarantee() {
    let mut tally = Tally::default();
    for scenario in seeds(0..1).map(Scenario::random) {
        tally.crash_everywhere(scenario.clone());
        tally.fill_everywhere(scenario);
    }
    tally.print();
    tally.has_reached(&["kills", "power cuts", "torn appends", "writes to a full disk"]);
}

#[test]
fn each_check_catches_a_part_that_breaks_its_guarantee() {
    for (sabotage, check) in [
        (Sabotage::UnloggedMessage, Check::TheLogIsTheTruth),
        (Sabotage::StoreNeverSyncs, Check::IntentBeforeEffect),
        (Sabotage::GuardFailsOpen, Check::OneGate),
        (Sabotage::StoreGrantsEveryClaim, Check::OneBudget),
        (Sabotage::PromptRewrittenOnResume, Check::PromptsOnlyGrow),
        (Sabotage::AgentForgetsItsParentsMode, Check::AuthorityOnlyNarrows),
    ] {
        let is_caught = |seed: &u64| {
            let ledger = run(Scenario { sabotage: Some(sabotage), ..Scenario::random(*seed) });
            ledger.violations().any(|violated| violated == check)
        };
        let seed = (0..SLICE).find(is_caught).unwrap_or_else(|| panic!("{check:?} misses {sabotage:?}"));
        println!("{check:?} catches {sabotage:?} in run {}", seed + 1);
    }
}
