//! A bill that cannot surprise.

use std::sync::Arc;

use async_trait::async_trait;
use hames::parts::Driver;
use hames::protocol::{Aside, Content, Outcome, Scope};
use hames::{Halt, Part, Turn};
use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;
use crate::kernel::{Open, runtime};
use crate::retries::QUICK;

/// Ten dollars a million tokens in, and fifty out.
pub const PRICED: [&str; 4] =
    ["--set", "parts.model.prices.input=10", "--set", "parts.model.prices.output=50"];

/// A model that never stops, and reports this usage for each step.
pub fn endless(world: &World, input: u64, output: u64) {
    let mut number = 0;
    world.model.answer_with(move |_| {
        number += 1;
        Answer::shell(&format!("echo {number}")).using(input, output)
    });
}

#[test]
fn a_token_budget_stops_before_the_request_that_would_pass_it_and_a_higher_one_resumes() {
    let world = World::new();
    endless(&world, 10_000, 10);
    world.exec(&["--budget-tokens", "55000", "go"]).fails(3, "50050 tokens spent");
    let requests = world.model.requests();
    assert_eq!(requests.len(), 5);
    assert!(requests[4].body["max_tokens"].as_u64().unwrap() < 55_000 - 50_040);
    assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));

    world.exec(&["--continue"]).fails(3, "a higher --budget-tokens");
    assert_eq!(world.model.requests().len(), 5);
    world.exec(&["--continue", "--budget-tokens", "75000"]).fails(3, "70070 tokens spent");
    assert_eq!(world.model.requests().len(), 7);
}

#[test]
fn weights_change_what_a_token_counts_for() {
    let world = World::new();
    endless(&world, 10_000, 1_000);
    world
        .exec(&[
            "--budget-tokens",
            "20000",
            "--set",
            "token_weights={uncached_input=0.1, cached_input=0, output=5}",
            "go",
        ])
        .fails(3, "budget");
    // Each step counts 6,000, and the fourth is left room for only 200 tokens of output.
    assert_eq!(world.model.requests().len(), 4);
    assert!((150..200).contains(&world.model.last().body["max_tokens"].as_u64().unwrap()));
}

#[test]
fn a_money_cap_holds_even_if_each_reply_is_as_long_as_it_may_be() {
    let world = World::new();
    let mut number = 0;
    world.model.answer_with(move |request| {
        number += 1;
        Answer::shell(&format!("echo {number}"))
            .using(request.raw.len() as u64 / 4, request.body["max_tokens"].as_u64().unwrap())
    });
    let account = world
        .exec(&[&PRICED[..], &["--budget-usd", "2", "--json", "go"]].concat())
        .fails(3, "budget of $2.0000")
        .account();
    assert!((1.95..=2.0).contains(&account["cost_usd"].as_f64().unwrap()), "{account}");
    let reminders: Vec<_> = world
        .model
        .last()
        .texts("user")
        .into_iter()
        .filter(|text| text.contains("of your money budget"))
        .collect();
    assert_eq!(reminders.len(), 1, "{reminders:?}");
}

#[test]
fn a_money_cap_needs_a_price_and_an_unknown_price_is_never_shown_as_zero() {
    let world = World::new();
    world.exec(&["--budget-usd", "2", "go"]).fails(2, "parts.model.prices.input");
    world.exec(&["--set", "daily_budget_usd=2", "go"]).fails(2, "parts.model.prices.input");
    world.exec(&["--budget-usd", "inf", "go"]).fails(2, "expected dollars");
    assert_eq!(world.model.requests().len(), 0);
    assert_has(&world.exec(&["go"]).ok().stderr, &["cost unknown"]);
    assert_eq!(world.exec(&["--json", "go"]).ok().account()["cost_usd"], json!(null));
    assert_has(&run(&mut world.hames(&["cost"])).ok().stdout, &["unknown"]);
}

#[test]
fn retries_count_against_the_budget() {
    let world = World::new();
    world.model.answer_with(|_| Answer::Dropped(Box::new(Answer::text(&"word ".repeat(2_000)))));
    world.exec(&[&QUICK[..], &["--budget-tokens", "7500", "go"]].concat()).fails(3, "budget of 7500 tokens");
    assert_eq!(world.model.requests().len(), 2);
}

#[test]
fn a_request_lost_in_a_crash_counts_against_the_budget() {
    let world = World::new();
    world.model.will([Answer::shell("true").using(10_000, 10), Answer::Stalled(String::new())]);
    let mut hames = world.agent(&["--budget-tokens", "25000", "go"]).spawn().unwrap();
    until("the second request", || world.model.requests().len() == 2);
    hames.kill().unwrap();
    hames.wait().unwrap();
    world.exec(&["--continue"]).fails(3, "budget of 25000 tokens");
}

#[test]
fn the_daily_cap_holds_across_sessions_that_run_at_once() {
    let world = World::new();
    // Each step costs two cents, as the first, uncapped session's does.
    world
        .model
        .answer_with(|request| Answer::shell(&format!("echo {}", request.results().len())).using(1_000, 200));
    world.exec(&[&PRICED[..], &["--max-steps", "1", "go"]].concat()).fails(3, "cap of 1 steps");
    let args = [&PRICED[..], &["--set", "daily_budget_usd=0.5", "--set", "parts.model.max_output=200", "go"]]
        .concat();
    let runs: Vec<_> = (0..4).map(|_| world.agent(&args).spawn().unwrap()).collect();
    runs.into_iter().for_each(|child| drop(finish(child).fails(3, "daily budget of $0.5000")));
    assert!((23..=25).contains(&world.model.requests().len()), "{}", world.model.requests().len());
}

/// Makes six side requests at once.
struct Crowd;

#[async_trait]
impl Driver for Crowd {
    async fn run(&self, turn: &Turn) -> Result<String, Halt> {
        let ask = || {
            turn.aside(
                Aside::new("review".into(), Scope::Nothing, vec![Content::text("hi")]),
                Default::default(),
            )
        };
        tokio::try_join!(ask(), ask(), ask(), ask(), ask(), ask()).map(|_| "done".into())
    }
}

#[tokio::test]
async fn a_request_that_cannot_reserve_waits_for_those_in_flight() {
    let world = World::new();
    let runtime = runtime(&world).with("crowd", |_, _| Ok(Part::Driver(Arc::new(Crowd))));
    // Only one worst case fits at a time, but what all six really use does.
    let ended = Open::new(&world, runtime, json!({"parts.driver.use": "crowd", "budget_tokens": 10_000}))
        .await
        .turn("go")
        .await;
    assert_eq!((ended.outcome, ended.usage.input), (Outcome::Done, 600));
    assert!(world.model.requests().iter().all(|request| request.body["max_tokens"] == 8_192));
}
