//! When the default loop nudges, waits and stops.

use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;
use crate::kernel::{Open, runtime};

#[test]
fn a_loop_is_nudged_once_and_then_stopped_with_its_reason() {
    for (commands, steps) in [(&["ls"][..], 7), (&["ls", "pwd"], 10)] {
        let world = World::new();
        let mut cycle = commands.iter().cycle();
        world.model.answer_with(move |_| Answer::shell(cycle.next().unwrap()));
        let account = world.exec(&["--json", "go"]).fails(3, "loop guard").account();
        assert_eq!((&account["steps"], world.model.last().texts("user").len()), (&json!(steps), 2));
        world.model.will([]);
        world.exec(&["--continue", "try this"]).ok();
    }
}

#[test]
fn fifty_similar_edits_or_a_command_whose_output_changes_are_no_loop() {
    let world = World::new();
    (0..50).for_each(|number| drop(world.write(&format!("f{number}"), "old\n")));
    let edits = (0..50).map(|number| {
        Answer::call("edit", json!({"path": format!("f{number}"), "old_string": "old", "new_string": "new"}))
    });
    world.results(edits.chain(vec![Answer::shell("echo >> n; wc -l n"); 20]));
    assert_eq!(world.model.last().texts("user").len(), 1);
}

#[test]
fn stopping_with_open_todos_gets_one_nudge() {
    let world = World::new();
    world.results([Answer::call(
        "todo",
        json!({"items": [{"text": "Test it", "status": "pending"}, {"text": "Write it", "status": "done"}]}),
    )]);
    let nudge = world.model.last().texts("user").remove(1);
    assert!(nudge.contains("Test it") && !nudge.contains("Write it"));
    world.exec(&["--continue", "what time is it?"]).ok();
    assert_eq!(world.model.requests().len(), 4);
}

#[test]
fn a_call_printed_as_text_is_asked_for_again_and_an_example_is_left_alone() {
    let world = World::new();
    let call = r#"<tool_call>{"name": "shell", "arguments": {"command": "touch ran"}}</tool_call>"#;
    world.model.answer_with(move |_| Answer::text(call));
    world.exec(&["go"]).fails(4, "prints its calls as text");
    assert_eq!(world.model.requests().len(), 3);
    world.model.will([Answer::text(&format!("It looks like `<tool_call>`:\n```\n{call}\n```"))]);
    world.exec(&["go"]).ok();
    assert_eq!((world.model.requests().len(), world.exists("ran")), (4, false));
}

const BUILD: &str = "echo started; until [ -e go-on ]; do sleep 0.02; done; echo tail-$((6*7)); exit 3";

#[test]
fn waiting_for_a_background_job_costs_no_request_and_its_exit_wakes_the_agent_once() {
    let world = World::new();
    world.model.will([
        Answer::call("shell", json!({"command": BUILD, "background": true, "timeout": 1200})),
        Answer::text("waiting"),
    ]);
    let hames = world.agent(&["build"]).spawn().unwrap();
    until("the reply", || world.log().contains("\"waiting\""));
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(world.model.requests().len(), 2);
    world.write("go-on", "");
    assert_eq!((&*finish(hames).ok().stdout, world.model.requests().len()), ("done\n", 3));
    assert_has(&world.model.last().texts("user")[1], &["exit code 3", "tail-42"]);
}

#[test]
fn a_server_in_the_background_does_not_keep_a_run_from_ending() {
    let world = World::new();
    let server = |timeout: Option<u64>| {
        Answer::call(
            "shell",
            json!({"command": "echo up; sleep 300", "background": true, "timeout": timeout}),
        )
    };
    world.model.will([server(None), server(Some(1))]);
    assert_eq!(world.exec(&["--json", "go"]).ok().account()["stopped_jobs"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_jobs_exit_starts_a_turn_in_an_idle_session() {
    let world = World::new();
    world.model.will([Answer::call("shell", json!({"command": BUILD, "background": true}))]);
    let open = Open::new(&world, runtime(&world), json!({})).await;
    open.start("build").await;
    open.until("turn.ended").await;
    world.write("go-on", "");
    open.until("turn.ended").await;
    assert_eq!(world.model.requests().len(), 3);
    assert_has(&world.model.last().texts("user")[1], &["exit code 3"]);
}
