//! `hames cost`.

use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::budget::PRICED;
use crate::harness::*;
use crate::kernel::with_probe;
use crate::retries::QUICK;

fn report(world: &World, args: &[&str]) -> Value {
    run(world.hames(&["cost", "--json"]).args(args)).ok().json_lines().remove(0)
}

fn column(report: &Value, field: &str) -> Value {
    report["rows"].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn reply(usage: Value) -> Answer {
    Answer::Raw(format!(
        "data: {}\n\n",
        json!({"choices": [{"delta": {"content": "done"}, "finish_reason": "stop"}], "usage": usage})
    ))
}

fn cached(input: u64, cached: u64, output: u64) -> Answer {
    reply(
        json!({"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}}),
    )
}

#[test]
fn the_ledger_prices_twenty_million_tokens_with_and_without_a_cache() {
    let table = [
        ("1.75", "0.175", "14", "$37.80", "$7.88"),
        ("3", "0.30", "15", "$63.00", "$11.70"),
        ("0.435", "0.003625", "0.87", "$8.87", "$0.68"),
    ];
    for (input, read, output, uncached, mostly_cached) in table {
        for (share, wanted) in [(0, uncached), (19_000_000, mostly_cached)] {
            let world = World::new();
            world.model.will([cached(20_000_000, share, 200_000)]);
            world
                .exec(&[
                    "--set",
                    &format!("parts.model.prices={{input={input}, cache_read={read}, output={output}}}"),
                    "go",
                ])
                .ok();
            assert_has(&run(&mut world.hames(&["cost"])).ok().stdout, &[&format!("{wanted}\n")]);
        }
    }
}

#[test]
fn failed_tasks_are_paid_for_by_accepted_ones() {
    let world = World::new();
    let exec = |args: &[&str]| world.agent(&[&PRICED[..], &QUICK, args].concat());
    world.model.will([
        Answer::error(500, "busy"),
        Answer::shell("touch a b").using(10_000, 1_000),
        Answer::text("done").using(10_000, 1_000),
    ]);
    run(&mut exec(&["--label", "team==1+1", "--verify", "true", "checked"])).ok();
    world.sessions(&["fork"]).ok();
    world.model.will([Answer::shell("echo $$ > pid; sleep 300").using(10_000, 1_000)]);
    let hames = exec(&["--label", "team=web", "interrupted"]).spawn().unwrap();
    world.pid("pid");
    signal(hames.id(), Signal::INT);
    finish(hames);
    world.model.will([Answer::text("done").using(10_000, 1_000)]);
    run(&mut exec(&["--continue", "unchecked"])).ok();

    let total = |fields: &[&str]| {
        fields.iter().map(|field| report(&world, &[])["total"][field].clone()).collect::<Value>()
    };
    assert_eq!(
        total(&[
            "input",
            "output",
            "requests",
            "retries",
            "calls",
            "files_changed",
            "takeovers",
            "peak_agents"
        ]),
        json!([40_000, 4_000, 4, 1, 3, 3, 1, 1])
    );
    assert_eq!(total(&["tasks", "accepted", "cost_usd", "cost_per_accepted_usd"]), json!([3, 1, 0.6, 0.6]));
    world.sessions(&["accept"]).ok();
    assert_eq!(total(&["accepted", "cost_per_accepted_usd"]), json!([2, 0.3]));
    world.sessions(&["reject", "--turn", "9"]).fails(2, "last task is turn 2");

    let teams = report(&world, &["--by", "label:team"]);
    assert_eq!(
        (column(&teams, "name"), column(&teams, "success_rate")),
        (json!(["=1+1", "web"]), json!([1.0, 0.5]))
    );
    for (by, name) in [
        ("entry", "exec"),
        ("model", "scripted"),
        ("agent", "main"),
        ("project", world.project.to_str().unwrap()),
    ] {
        assert_eq!(column(&report(&world, &["--by", by]), "name"), json!([name]));
    }
    assert_eq!(column(&report(&world, &["--by", "session", "--label", "team=web"]), "tasks"), json!([2]));
    assert_eq!(column(&report(&world, &["--since", "2999-01-01"]), "name"), json!([]));
    assert_has(
        &run(&mut world.hames(&["cost", "--csv", "--by", "label:team"])).ok().stdout,
        &["name,input,", "\n\"'=1+1\",20000,"],
    );
}

#[test]
fn each_cache_break_is_named_with_its_cause_and_price() {
    let world = World::new();
    let prices = [&PRICED[..], &["--set", "parts.model.prices.cache_read=1"]].concat();
    let step = |answer: Answer, args: &[&str]| {
        world.model.will([answer]);
        world.exec(&[&prices[..], args].concat()).ok()
    };
    step(cached(10_000, 0, 1), &["go"]);
    step(cached(11_000, 10_000, 1), &["--continue"]);
    step(cached(12_000, 1_000, 1), &["--continue"]);
    world.sessions(&[&["compact"], &prices[..]].concat()).ok();
    step(cached(3_000, 1_000, 1), &["--continue"]);
    step(cached(4_000, 0, 1), &["--continue", "--model", "other"]);
    let report = report(&world, &["--by", "agent"]);
    let breaks: Value = report["cache_breaks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| json!([found["cause"], found["tokens"], found["cost_usd"]]))
        .collect();
    let wanted = json!([
        ["the provider missed an unchanged prefix", 10_000, 0.09],
        ["compaction: the user asked for it", 2_000, 0.018],
        ["a switch to other", 3_000, 0.027]
    ]);
    assert_eq!((breaks, column(&report, "name")), (wanted, json!(["main", "summary"])));
    assert_has(
        &run(&mut world.hames(&["cost"])).ok().stdout,
        &["$0.0900 for 10k tokens after the provider missed"],
    );
}

#[test]
fn what_a_gateway_bills_beyond_the_tokens_is_a_fee() {
    let world = World::new();
    world.model.will([reply(json!({"prompt_tokens": 10_000, "completion_tokens": 1_000, "cost": 0.16}))]);
    world.exec(&[&PRICED[..], &["go"]].concat()).ok();
    let total = &report(&world, &[])["total"];
    assert_eq!((&total["cost_usd"], &total["fees_usd"]), (&json!(0.16), &json!(0.01)));
}

#[tokio::test]
async fn a_tools_fee_is_booked() {
    let world = World::new();
    world.model.will([Answer::call("probe", json!({"fee": 250_000_000}))]);
    assert_eq!(with_probe(&world, "auto").await.turn("go").await.spend.nanos, 250_000_000);
    assert_eq!(report(&world, &[])["total"]["fees_usd"], 0.25);
}
