//! The faults that the simulation has found, each in a scenario with only the trouble that it takes.

use std::time::Duration;

use hames_policy::Mode;

use crate::run::{Tally, run};
use crate::scenario::{Odds, Scenario};

/// The first of these scenarios that reach `situation`, whichever seeds those are.
fn reaching(situation: &str, count: usize, scenario: impl Fn(u64) -> Scenario) -> Vec<Scenario> {
    let reaches = |scenario: &Scenario| {
        let mut tally = Tally::default();
        run(scenario.clone()).count_into(&mut tally.0);
        tally.0.contains_key(situation)
    };
    let found = Vec::from_iter((0..500).map(scenario).filter(reaches).take(count));
    assert_eq!(found.len(), count, "too few runs reach {situation}");
    found
}

fn with_agents(seed: u64, agent: u32, work: u32) -> Scenario {
    Scenario { odds: Odds { agent, ..Odds::default() }, work, ..Scenario::quiet(seed) }
}

#[test]
fn a_turn_of_one_call_does_not_make_it_again_after_a_crash() {
    let errand = |seed| Scenario { odds: Odds { errand: 100, ..Odds::default() }, ..Scenario::quiet(seed) };
    let mut tally = Tally::default();
    reaching("turns of one call", 3, errand).into_iter().for_each(|one| tally.crash_everywhere(one));
    tally.has_reached(&["unknown outcomes"]);
}

#[test]
fn a_task_that_is_sent_again_starts_if_a_torn_write_kept_only_its_input() {
    let mut tally = Tally::default();
    (0..3).for_each(|seed| tally.crash_everywhere(Scenario { work: 0, ..Scenario::quiet(seed) }));
    tally.has_reached(&["torn appends", "tasks sent again"]);
}

#[test]
fn a_forked_agent_gets_its_conversation_if_a_torn_write_kept_only_its_header() {
    let mut tally = Tally::default();
    for scenario in reaching("forked agents", 1, |seed| with_agents(seed, 60, 1)) {
        tally.crash_everywhere(scenario);
    }
    tally.has_reached(&["crashes with agents at work"]);
}

#[test]
fn a_reply_that_arrives_as_the_turn_is_stopped_is_booked_in_full() {
    let mut tally = Tally::default();
    for (seed, millis) in (0..2).flat_map(|seed| (1..40).map(move |millis| (seed, millis))) {
        let mut scenario = Scenario { work: 0, ..Scenario::quiet(seed) };
        scenario.limits.time = Duration::from_millis(millis);
        tally.run(scenario);
    }
    tally.has_reached(&["turns stopped by the cap on time", "turns done"]);
}

#[test]
fn a_claim_that_could_not_be_settled_does_not_block_the_budget_for_good() {
    let mut tally = Tally::default();
    for seed in 0..20 {
        let odds = Odds { full_accounts: 40, ..Odds::default() };
        let mut scenario = Scenario { odds, work: 0, ..Scenario::quiet(seed) };
        scenario.limits.budget.tokens = Some(450);
        tally.run(scenario);
    }
    tally.has_reached(&["failed writes to an account", "waits for a budget"]);
}

#[test]
fn an_agent_does_not_wait_for_an_answer_that_it_could_not_log() {
    let asking = |seed| Scenario { mode: Mode::Ask, ..with_agents(seed, 50, 2) };
    reaching("questions of agents", 1, asking)
        .into_iter()
        .for_each(|one| Tally::default().fill_everywhere(one));
}

#[test]
fn nobody_waits_for_an_agent_whose_end_could_not_be_logged() {
    for scenario in reaching("waits for agents, and stops of them", 2, |seed| with_agents(seed, 100, 1)) {
        Tally::default().fill_everywhere(scenario);
    }
}

#[test]
fn a_side_request_does_not_keep_the_seat_that_an_agent_has_left_to_its_own() {
    let (mut tally, scenario) = (Tally::default(), Scenario::random(11_272));
    assert_eq!(scenario.tree.parallel, 1);
    tally.run(scenario);
    tally.has_reached(&["side requests of agents beside others"]);
}

#[test]
fn a_request_that_grows_while_it_reserves_is_booked_at_its_real_size() {
    let mut tally = Tally::default();
    tally.run(Scenario::random(84_303));
    tally.has_reached(&["careless acts of a driver"]);
}

#[test]
fn a_request_that_is_cut_off_is_logged_even_if_its_claim_cannot_be_settled() {
    let mut tally = Tally::default();
    tally.run(Scenario::random(94_826));
    tally.has_reached(&["failed writes to an account", "agents"]);
}
