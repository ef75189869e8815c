//! Which model each request goes to.

use hames::protocol::methods::ConfigureParams;
use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;
use crate::kernel::{Open, runtime};

fn models(world: &World) -> String {
    world
        .model
        .requests()
        .iter()
        .map(|request| request.body["model"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_spent_quota_moves_down_the_fallback_chain_for_the_rest_of_the_turn() {
    let world = World::new();
    world.model.will([
        Answer::error(429, "monthly quota spent"),
        Answer::error(401, "bad key"),
        Answer::shell("true"),
    ]);
    let chain = ["--fallback", "second", "--fallback", "third"];
    assert_has(
        &world.exec(&[&chain[..], &["go"]].concat()).ok().stderr,
        &["going on with second", "going on with third"],
    );
    world.model.will([Answer::error(400, "unknown field")]);
    world.exec(&[&chain[..], &["--continue"]].concat()).fails(4, "unknown field");
    assert_eq!(models(&world), "scripted second third third scripted");
}

#[test]
fn summaries_go_to_their_own_model_and_to_the_main_one_if_that_fails() {
    let world = World::new();
    world.exec(&["go"]).ok();
    world.model.will([Answer::text("SUMMARY"), Answer::error(401, "bad key")]);
    (0..2).for_each(|_| drop(world.sessions(&["compact", "--set", "roles.summary=cheap"]).ok()));
    assert_eq!(models(&world), "scripted cheap cheap scripted");
    assert!(world.model.requests()[1].body["tools"].is_null());
    world.exec(&["--set", "roles.sumary=cheap", "go"]).fails(2, "did you mean `summary`?");
}

#[tokio::test]
async fn the_model_can_be_switched_within_a_turn() {
    let world = World::new();
    world.model.will([Answer::shell("until [ -e go-on ]; do sleep 0.01; done")]);
    let open = Open::new(&world, runtime(&world), json!({})).await;
    open.start("go").await;
    open.until("tool.started").await;
    open.client.call(ConfigureParams::new(open.session.clone()).model(Some("other".into()))).await.unwrap();
    world.write("go-on", "");
    open.wait().await;
    assert_eq!((models(&world), world.events("model.set").len()), ("scripted other".into(), 2));
}
