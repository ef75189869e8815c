//! Signatures, tokens and replay.

use hames::protocol::{Event, Head};
use hames_store::audit::Audit;
use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::harness::*;

fn hames(world: &World, args: &[&str]) -> Run {
    run(&mut world.hames(args))
}

fn two_turns() -> World {
    let world = World::new();
    world.model.will([Answer::shell("echo private > f")]);
    world.exec(&["--mode", "ask", "--allow", "tool(shell)", "--allow", "host(a.test)", "go"]).ok();
    world.exec(&["--continue", "again"]).ok();
    world
}

#[test]
fn changing_dropping_or_reordering_any_signed_event_fails_even_with_the_chain_rebuilt() {
    let world = two_turns();
    let jwks: Value = serde_json::from_str(&hames(&world, &["identity"]).ok().stdout).unwrap();
    let events: Vec<Event> = world.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let verifies = |events: Vec<Event>, rebuilds: bool| {
        let (mut audit, mut head) =
            (Audit::new(vec![jwks["keys"][0]["x"].as_str().unwrap().into()]), Head::default());
        let mut linked = events.into_iter().map(|event| {
            Some(if rebuilds { event.moved_after(head) } else { event })
                .inspect(|event| head = event.head())
                .unwrap()
        });
        linked.all(|event| audit.add(&event).is_ok()) && audit.finish().is_ok()
    };
    assert!(verifies(events.clone(), true) && events.len() > 15);
    let changes: [fn(&mut Vec<Event>, usize); 5] = [
        |events, at| events[at].time += 1,
        |events, at| events[at].actor.push('x'),
        |events, at| events[at].data = serde_json::value::RawValue::from_string("{}".into()).ok(),
        |events, at| drop(events.remove(at)),
        |events, at| events.swap(at, at.checked_sub(1).unwrap_or(1)),
    ];
    for (at, (kind, change)) in
        (0..events.len()).flat_map(|at| changes.iter().enumerate().map(move |change| (at, change)))
    {
        let mut changed = events.clone();
        change(&mut changed, at);
        assert!(
            !verifies(changed.clone(), false) && !verifies(changed, true),
            "change {kind} of {:?}",
            events[at]
        );
    }
    std::fs::write(world.log_path(), world.log().replacen("echo private", "echo harmless", 1)).unwrap();
    let bad = events.iter().find(|event| event.kind == "request.finished").unwrap().seq;
    hames(&world, &["audit", "verify"]).fails(1, &format!("event {bad} does not follow"));
}

#[test]
fn an_export_verifies_elsewhere_against_pinned_keys_also_redacted_and_after_a_rotation() {
    let (world, other) = (two_turns(), World::new());
    hames(&world, &["identity", "rotate"]).ok();
    world.exec(&["--continue", "more"]).ok();
    world.sessions(&["accept"]).ok();
    other.write("keys.json", hames(&world, &["identity"]).ok().stdout);
    other.write(
        "whole.jsonl",
        format!("\u{feff}{}", world.sessions(&["export"]).ok().stdout.replace('\n', "\r\n\r\n")),
    );
    other.write("bare.jsonl", world.sessions(&["export", "--redact"]).ok().stdout);
    for file in ["whole.jsonl", "bare.jsonl"] {
        hames(&other, &["audit", "verify", file]).fails(1, "is not pinned");
        assert_has(
            &hames(&other, &["audit", "verify", file, "--jwks", "keys.json"]).ok().stdout,
            &["hold\n", "a person's verdicts"],
        );
    }
    assert!(!other.read("bare.jsonl").contains("private"));
    let shown: Value =
        serde_json::from_str(&hames(&other, &["audit", "show", "whole.jsonl", "--json"]).ok().stdout)
            .unwrap();
    assert_eq!(
        [&shown[0]["allowed_by"], &shown[0]["effects"]["runs"][0], &shown[0]["status"]],
        ["allow tool(shell)", "echo private > f", "ok"]
    );

    let fork = world.sessions(&["fork"]).ok().stdout;
    world.exec(&["--resume", fork.trim(), "on"]).ok();
    hames(&world, &["audit", "verify", fork.trim()]).ok();
}

#[test]
fn show_hides_no_call_and_prints_no_edited_one() {
    let world = two_turns();
    world.model.will([Answer::shell("touch g")]);
    world.exec(&["--continue", "--mode", "ask", "--deny", "tool(shell)", "more"]);
    let show = |export: &str| run_with_input(&mut world.hames(&["audit", "show", "-"]), export.as_bytes());
    let whole = world.sessions(&["export"]).ok().stdout;
    assert_has(&show(&whole).ok().stdout, &["echo private", "nobody", "denied"]);
    let bare = show(&world.sessions(&["export", "--redact"]).ok().stdout).ok();
    assert_has(&(bare.stdout + &bare.stderr), &["(redacted)", "denials and hosts may be missing"]);
    assert_eq!(show(&whole.replace("echo private", "echo forged")).fails(1, "does not follow").stdout, "");
}

#[test]
fn a_key_that_is_empty_or_not_json_is_an_error() {
    let world = World::new();
    run(world.agent(&["go"]).env("HAMES_IDENTITY_KEY", "")).fails(2, "HAMES_IDENTITY_KEY is empty");
    world.write("keys.json", "{");
    hames(&world, &["audit", "verify", "--jwks", "keys.json"]).fails(2, "is not JSON");
}

#[test]
fn a_secret_that_became_known_later_is_left_out_of_an_export() {
    for secret in ["later-5e2a7c9b", "two \"lines\"\nlater-5e2a7c9b"] {
        let world = World::new();
        world.exec(&[&format!("the word is {secret}")]).ok();
        let export = run(world.hames(&["sessions", "export"]).env("MY_TOKEN", secret)).ok();
        assert!(!export.stdout.contains("later-5e2a7c9b") && export.stderr.contains("holds a secret"));
        world.write("export.jsonl", export.stdout);
        assert_has(
            &hames(&world, &["audit", "verify", "export.jsonl"]).ok().stdout,
            &["1 events are redacted"],
        );
    }
}

#[test]
fn a_stock_library_verifies_the_token_that_an_agent_presents_and_commands_never_get_the_key() {
    let world = World::new();
    let key = hames(&world, &["identity", "new"]).ok().stdout;
    world.model.will([Answer::shell("echo \"[$HAMES_IDENTITY_KEY]\"")]);
    run(world.agent(&["--set", "parts.model.login=identity", "go"]).env("HAMES_IDENTITY_KEY", &key)).ok();
    assert_eq!(
        (world.model.last().results(), world.home.join("identity").exists()),
        (vec!["[]".to_owned()], false)
    );
    if has("PyJWT", run(world.command("python3").args(["-c", "import jwt, cryptography"])).code == 0) {
        let script = "import jwt, sys; keys, token, audience = sys.argv[1:]; key = jwt.PyJWKSet.from_json(keys)[jwt.get_unverified_header(token)['kid']]; \
                      claims = jwt.decode(token, key, algorithms=['EdDSA'], audience=audience); print(claims['sub'], claims['grant']['mode'], claims['exp'] - claims['iat'])";
        let with_key = |args: &[&str]| run(world.hames(args).env("HAMES_IDENTITY_KEY", &key)).ok().stdout;
        let token = world.model.last().header("authorization").unwrap().replace("Bearer ", "");
        let claims = run(world.command("python3").args([
            "-c",
            script,
            &with_key(&["identity"]),
            &token,
            &world.model.url(),
        ]))
        .ok()
        .stdout;
        let trail: Value = serde_json::from_str(&with_key(&["audit", "show", "--json"])).unwrap();
        assert_eq!(claims, format!("{} auto 300\n", trail[0]["agent"].as_str().unwrap()));
    }
}

#[test]
fn replay_gives_the_bytes_that_were_sent_across_a_retry_a_compaction_and_a_switch() {
    let world = World::new();
    image::RgbImage::new(4, 4).save(world.project.join("a.png")).unwrap();
    world.model.will([
        Answer::call("read", json!({"path": "a.png"})),
        Answer::error(503, "busy"),
        Answer::shell("echo é"),
    ]);
    world.exec(&["--set", "parts.model.retry_backoff=0.01", "--budget-tokens", "99000", "go"]).ok();
    world.sessions(&["compact", "--set", "roles.summary=cheap"]).ok();
    for api in ["messages", "gemini", "responses"] {
        world.model.will([Answer::shell("true")]);
        world.exec(&["--continue", "--api", api, "--model", api, "--effort", "low", "on"]).ok();
    }
    let requests = world.model.requests();
    assert_eq!(requests.len(), 11);
    for (step, request) in (1..).zip(&requests) {
        assert_eq!(
            world.sessions(&["request", &world.session(), &format!("{step}")]).ok().stdout,
            format!("{}\n", String::from_utf8_lossy(&request.raw)),
            "{step}"
        );
    }
    world.sessions(&["request", &world.session(), "12"]).fails(2, "has no request 12");
}
