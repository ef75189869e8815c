//! Whole sessions on each model API, and across them.

use hames_testkit::{Answer, Received};
use serde_json::json;

use crate::harness::*;

const APIS: [&str; 5] = ["chat", "responses", "messages", "gemini", "ollama"];

fn has_signature(request: &Received) -> bool {
    request.body.to_string().contains("c2lnbmVk")
}

#[test]
fn the_prefix_is_stable_across_steps_resume_and_fork() {
    for api in APIS {
        let world = World::new();
        let both = Answer::shell("echo one > a").and("shell", json!({"command": "true"}));
        world.model.will([
            both,
            Answer::call("read", json!({"path": "a"})),
            Answer::text("first"),
            Answer::shell("true"),
        ]);
        assert_eq!(world.exec(&["--api", api, "go"]).ok().stdout, "first\n");
        world.exec(&["--continue", "--effort", "high", "again"]).ok();
        let fork = world.sessions(&["fork"]).ok().stdout;
        world.exec(&["--resume", fork.trim(), "more"]).ok();
        let requests = world.model.requests();
        assert_eq!((requests.len(), world.read("a")), (6, "one\n".into()), "{api}");
        for pair in requests.windows(2) {
            assert!(
                pair[1].extends(&pair[0]) && pair[1].target == pair[0].target,
                "{api}: {:#}\n{:#}",
                pair[0].body,
                pair[1].body
            );
            assert_eq!(pair[1].body["prompt_cache_key"], pair[0].body["prompt_cache_key"]);
        }
        assert_eq!(has_signature(&requests[5]), !matches!(api, "chat" | "ollama"), "{api}");
    }
}

#[test]
fn a_session_moves_through_every_api_and_each_gets_back_only_its_own_reasoning() {
    let world = World::new();
    world.exec(&["go"]).ok();
    for (round, api) in APIS.iter().chain(&APIS).enumerate() {
        world.model.will([Answer::shell(&format!("echo {api} >> seen"))]);
        let before = world.model.requests().len();
        world.exec(&["--continue", "--api", api, "next"]).ok();
        assert_eq!(
            has_signature(&world.model.requests()[before]),
            round >= 5 && !matches!(*api, "chat" | "ollama"),
            "{api}"
        );
    }
    assert_eq!(world.read("seen").lines().count(), 10);
}

#[test]
fn a_refused_signature_is_stripped_and_the_request_tried_once_more() {
    let refusal = || Answer::error(400, "Invalid `signature` in `thinking` block");
    for api in ["responses", "messages", "gemini"] {
        let world = World::new();
        world.model.will([Answer::shell("true"), refusal()]);
        world.exec(&["--api", api, "go"]).ok();
        assert_eq!(
            world.model.requests().iter().map(has_signature).collect::<Vec<_>>(),
            [false, true, false],
            "{api}"
        );
        world.model.answer_with(move |_| refusal());
        world.exec(&["--continue", "again"]).fails(4, "signature");
        assert_eq!(world.model.requests().len(), 5, "{api}");
    }
}

#[test]
fn reasoning_content_follows_the_profile_after_resume_and_compaction() {
    let world = World::new();
    let call = json!({"id": "a", "function": {"name": "shell", "arguments": r#"{"command": "true"}"#}});
    let chunk = json!({"choices": [{"delta": {"reasoning_content": "hm", "tool_calls": [call]}, "finish_reason": "tool_calls"}]});
    world.model.will([Answer::Raw(format!("data: {chunk}\n\n")), Answer::shell("true")]);
    world.exec(&["--set", "parts.model.reasoning_required=true", "go"]).ok();
    let replayed = || -> Vec<_> {
        let calls = world
            .model
            .last()
            .messages()
            .iter()
            .filter(|message| message["tool_calls"].is_array())
            .cloned()
            .collect::<Vec<_>>();
        calls.iter().map(|message| message["reasoning_content"].as_str().map(String::from)).collect()
    };
    run(world.hames(&["sessions", "compact"]).env("HAMES_API_KEY", KEY)).ok();
    world.exec(&["--continue", "again"]).ok();
    assert_eq!(replayed(), [Some("hm".into()), Some(" ".into())]);
    world.exec(&["--continue", "--model", "other", "again"]).ok();
    assert_eq!(replayed(), [None, None]);
}

#[test]
fn a_providers_compaction_stands_for_the_history_and_another_model_is_told_that_it_cannot_read_it() {
    let world = World::new();
    let settings = [
        "--api",
        "responses",
        "--set",
        "parts.model.compaction=true",
        "--set",
        "parts.compactor.use=provider",
    ];
    let output = json!([{"type": "message", "role": "user"}, {"type": "compaction", "id": "cmp", "encrypted_content": "FOLDED"}]);
    let compacted = json!({"object": "response.compaction", "output": output, "usage": {"input_tokens": 70, "output_tokens": 7}});
    world.model.will([
        Answer::shell("echo OLD-OUTPUT"),
        Answer::text("ok"),
        Answer::Raw(format!("{compacted:#}")),
    ]);
    world.exec(&[&settings[..], &["never touch x"]].concat()).ok();
    run(world.hames(&["sessions", "compact"]).args(settings).env("HAMES_API_KEY", KEY)).ok();
    assert_eq!(world.model.last().target, "/v1/responses/compact");
    world.exec(&["--continue", "again"]).ok();
    let body = world.model.last().body.to_string();
    assert!(
        body.contains("FOLDED") && body.contains("never touch x") && !body.contains("OLD-OUTPUT"),
        "{body}"
    );
    assert_has(
        &world.exec(&["--continue", "--api", "messages", "again"]).ok().stderr,
        &["cannot read what another model compacted"],
    );
}

#[test]
fn a_printed_call_runs_if_the_profile_allows_it() {
    let world = World::new();
    let printed = |file: &str| {
        format!(r#"<tool_call>{{"name": "shell", "arguments": {{"command": "touch {file}"}}}}</tool_call>"#)
    };
    world.model.will([Answer::text(&format!("```\n{}\n```\n{}", printed("example"), printed("real")))]);
    world.exec(&["--set", "parts.model.text_calls=true", "go"]).ok();
    assert_eq!((world.exists("real"), world.exists("example")), (true, false));
}

#[test]
fn a_prompt_that_ollama_cuts_is_noticed_and_no_other_server_is_judged_so() {
    let prompt = "lorem ipsum ".repeat(5_000);
    let world = World::new();
    world.model.answer_with(|request| match &*request.target {
        "/api/ps" => {
            Answer::Raw(json!({"models": [{"name": "scripted:latest", "context_length": 4096}]}).to_string())
        }
        _ => Answer::shell("touch acted").using(2_050, 5),
    });
    let cut = world.exec(&[
        "--api",
        "ollama",
        "--context-window",
        "32768",
        "--set",
        "parts.compactor.enabled=false",
        &prompt,
    ]);
    assert_has(
        &cut.fails(4, "Ollama read only 2050 of about").stderr,
        &["a window of 4096", "--context-window"],
    );
    assert_eq!(
        (world.exists("acted"), &world.model.requests()[0].body["options"]["num_ctx"]),
        (false, &json!(32768))
    );
    assert_has(&world.log(), &[":4096"]);

    world.model.will([Answer::text("fine").using(2_050, 5)]);
    world.exec(&[&prompt]).ok();
}
