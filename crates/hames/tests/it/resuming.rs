//! What a session keeps when it is continued, whatever the defaults are by then.

use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;

#[test]
fn an_unfinished_task_keeps_its_check_and_a_finished_one_does_not() {
    let world = World::new();
    world.model.will([Answer::shell("true")]);
    world.exec(&["--verify", "test -e proof", "--max-steps", "1", "go"]).fails(3, "cap");
    world.exec(&["--continue"]).fails(1, "keeps its check: test -e proof");
    world.write("proof", "");
    world.exec(&["--continue"]).ok();
    world.sh("rm proof");
    world.exec(&["--continue"]).ok();
    world.exec(&["--verify", &format!("echo {KEY}"), "go"]).fails(2, "holds a secret");
}

#[test]
fn a_narrower_mode_and_the_effort_last_until_they_are_changed_and_full_mode_does_not() {
    let world = World::new();
    let writes = |flags: &[&str], file: &str| {
        world.model.will([Answer::shell(&format!("touch {file}"))]);
        world.exec(&[flags, &["go"]].concat()).ok();
        world.exists(file)
    };
    assert!(!writes(&["--mode", "plan", "--effort", "high"], "a") && !writes(&["--continue"], "b"));
    assert_eq!(world.model.last().body["reasoning_effort"], "high");
    assert!(
        writes(&["--continue", "--mode", "full"], "../c")
            && writes(&["--continue"], "d")
            && !writes(&["--continue"], "../e")
    );
}

#[test]
fn a_default_lifts_neither_a_sessions_cap_nor_its_model_even_before_its_first_request() {
    let world = World::new();
    world.write("../home/config.toml", "budget_tokens = 900000");
    world.exec(&["--model", "org/own", "--budget-tokens", "10", "go"]).fails(3, "10 tokens");
    world.exec(&["--continue"]).fails(3, "10 tokens");
    world.exec(&["--continue", "--budget-tokens", "50000"]).ok();
    assert_eq!(world.model.last().body["model"], "org/own");
    run(&mut world.hames(&["exec", "--continue", "--model", "org/next"])).ok();
    assert_eq!(world.model.last().body["model"], "org/next");
}

#[test]
fn another_model_gets_neither_the_prices_nor_the_key_of_the_default_one() {
    let world = World::new();
    world.write("../home/config.toml", "model = 'vllm/own'\napi = 'chat'\n[parts.model]\nkey_command = 'echo own'\nprices = { input = 0, output = 0 }");
    let mut command = world.hames(&["exec", "--json", "--model", "anthropic/claude-sonnet-5-5", "go"]);
    let account = run(command.env("ANTHROPIC_BASE_URL", world.model.url()).env("ANTHROPIC_API_KEY", KEY))
        .ok()
        .account();
    assert!(
        world.model.last().header("x-api-key") == Some(KEY) && account["cost_usd"] != json!(0.0),
        "{account}"
    );
}

#[test]
fn a_key_in_a_header_or_a_label_is_masked() {
    let (world, token) = (World::new(), "tok-91c3e7a5d2");
    let literal = format!("parts.model.headers.Authorization=Bearer {token}");
    for setting in [&*literal, "parts.model.headers_env=MINE"] {
        world.model.will([Answer::error(401, &format!("bad {token}"))]);
        let failed = run(world
            .agent(&["--set", setting, "--label", &format!("a={KEY}"), "go"])
            .env("MINE", format!("X-Pass: {token}")))
        .fails(4, "masked");
        let told = failed.stderr + &world.sessions(&["export"]).ok().stdout;
        assert!(!told.contains(token) && !told.contains(KEY), "{told}");
    }
}
