//! A local server's tools, prompts and resources in a session.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;

use super::*;

fn listed(world: &World) -> Vec<String> {
    let tools = world.model.last().body["tools"].take();
    let names = tools.as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap());
    names.filter(|name| name.starts_with("mcp__")).map(String::from).collect()
}

#[test]
fn a_thousand_tools_add_under_a_kilobyte_and_a_search_finds_the_right_one() {
    let world = World::new();
    world.exec(&["go"]).ok();
    let desk = one_server(&world, &["many"]);
    let through = Answer::call("tool_call", json!({"name": "mcp__t__op742", "arguments": {"day": 3}}));
    let results = allowed(&world, [search("report on the warehouse w742x"), through]);
    let requests = world.model.requests();
    assert!(requests[1].raw.len() < requests[0].raw.len() + 1_000);
    assert!(results[0].starts_with("## mcp__t__op742\n"), "{}", results[0]);
    assert_has(&results[0], &["Look before you change."]);
    assert_has(&results[1], &[r#"op742 got {"day": 3}"#]);
    assert!(!results[1].contains("Look before") && world.model.last().extends(&requests[1]));
    assert_eq!(desk.saw("tools/call op742"), 1);
}

#[test]
fn few_tools_are_listed_unless_the_user_says_otherwise() {
    let world = World::new();
    let entry = with(one_server(&world, &[]).entry(&[]), "required", true);
    world.exec(&["go"]).ok();
    assert_eq!(listed(&world).len(), 9);
    set_servers(&world, json!({"t": entry, "u": entry}));
    world.exec(&["go"]).ok();
    assert_eq!(listed(&world).len(), 0);
    let (shown, hidden) =
        ("parts.tool.mcp.servers.t.exposure=direct", "parts.tool.mcp.servers.u.exposure=deferred");
    world.exec(&["--set", shown, "--set", hidden, "go"]).ok();
    assert_eq!(listed(&world).iter().map(|name| &name[..8]).collect::<Vec<_>>(), ["mcp__t__"; 10]);
}

#[test]
fn only_a_tool_that_reads_runs_unasked_and_in_plan_mode() {
    let world = World::new();
    let desk = one_server(&world, &[]);
    for flags in [&["go"][..], &["--mode", "plan", ALLOW[0], ALLOW[1], "go"]] {
        world.model.will([call("look"), call("change")]);
        world.exec(flags).ok();
    }
    assert_eq!((desk.saw("tools/call look"), desk.saw("tools/call change")), (2, 0));
}

#[test]
fn a_slow_server_holds_up_no_turn_and_joins_later() {
    let world = World::new();
    let (slow, mute) = (Desk::new(&world, "t"), Desk::new(&world, "mute"));
    [&slow, &mute].iter().for_each(|desk| desk.put("hold"));
    set_servers(&world, json!({"t": slow.entry(&[]), "mute": mute.entry(&[])}));
    let mut open = Open::new(&world, &[]);
    assert_has(&open.result(Answer::shell("echo early")), &["early"]);
    assert_eq!(open.status("t"), "starting");
    let first = world.model.last();
    open.begin(call("change"));
    open.event("request.finished");
    slow.take("hold");
    assert_has(&open.end(), &["ok: change got"]);
    assert_eq!([open.status("t"), open.status("mute")], ["9 tools, 1 prompt, resources", "starting"]);
    assert_has(&open.result(search("picture")), &["## mcp__t__picture", "`mute` is still starting"]);
    assert!(world.model.last().extends(&first));
}

#[test]
fn a_required_server_stops_the_turn_if_it_fails_and_the_wait_can_be_interrupted() {
    let world = World::new();
    set_servers(
        &world,
        json!({"t": {"command": "sh", "args": ["-c", "echo no licence >&2; exit 3"], "required": true}}),
    );
    world.exec(&["go"]).fails(1, "its program ended with code 3: no licence");
    one_server(&world, &[]).put("hold");
    let mut open = Open::new(&world, &[]);
    open.begin(Answer::text("never"));
    open.event("turn.started");
    open.rpc.send("turn/interrupt", json!({"session": open.session}));
    assert_eq!(open.event("turn.ended")["outcome"], "interrupted");
    assert!(world.model.requests().is_empty());
}

#[test]
fn odd_names_get_legal_aliases_that_hold_after_a_resume() {
    let world = World::new();
    one_server(&world, &["odd"]);
    world.exec(&["go"]).ok();
    let (first, names) = (world.model.last(), listed(&world));
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    assert!(names.iter().all(|name| name.len() <= 64 && name.chars().all(is_legal)), "{names:?}");
    one_server(&world, &["odd", "reversed"]);
    world.model.will(names.iter().map(|name| Answer::call(name, json!({}))));
    world.exec(&[ALLOW[0], ALLOW[1], "--continue", "go"]).ok();
    let reached =
        world.model.last().results().into_iter().map(|text| text.split(' ').next().unwrap().replace('x', ""));
    assert_eq!(reached.collect::<Vec<_>>(), ["a.b", "a/b", "a_b", "1", "2"]);
    assert!(world.model.last().extends(&first));
}

#[test]
fn a_server_that_dies_in_a_call_is_started_again_and_the_call_is_not_repeated() {
    let world = World::new();
    let desk = Desk::new(&world, "t");
    set_servers(&world, json!({"t": desk.entry(&[])}));
    let mut open = Open::new(&world, &[]);
    assert_has(&open.result(call("die")), &["outcome_unknown", "code 7: out of cheese"]);
    assert_has(&open.status("t"), &["code 7"]);
    assert_has(&open.result(call("change")), &["ok: change got"]);
    assert_eq!((desk.saw("tools/call die"), desk.saw("initialize")), (1, 2));
}

#[test]
fn progress_is_logged_and_an_interruption_or_a_timeout_reaches_the_server() {
    let world = World::new();
    let desk = one_server(&world, &[]);
    let mut open = Open::new(&world, &[]);
    open.begin(call("hang"));
    assert_eq!(open.event("tool.output")["text"], "[1/2] halfway\n");
    open.rpc.send("turn/interrupt", json!({"session": open.session}));
    assert_has(&open.end(), &["cancelled: "]);
    until("the cancellation", || desk.saw("notifications/cancelled") == 1);
    let mut open = Open::new(&world, &["--set", "parts.tool.mcp.servers.t.toolTimeout=1"]);
    assert_has(&open.result(call("hang")), &["outcome_unknown", "silent for 1s"]);
    until("the cancellation", || desk.saw("notifications/cancelled") == 2);
}

#[test]
fn results_are_capped_and_pictures_resources_and_failures_reach_the_model() {
    let world = World::new();
    one_server(&world, &[]);
    let picture =
        |bytes: &[u8]| Answer::call("mcp__t__picture", json!({"data": BASE64_STANDARD.encode(bytes)}));
    let read = Answer::call("mcp__t__resources", json!({"uri": "note://one"}));
    let calls = [
        call("big"),
        picture(&crate::images::png(2, 2)),
        picture(b"junk"),
        call("resources"),
        read,
        call("fail"),
    ];
    let results = allowed(&world, calls);
    assert!(results[0].len() < 35_000);
    let wanted =
        ["The full result is in", "attached image", "image is left out", "note://one", "the first note"];
    results.iter().zip(wanted).for_each(|(result, wanted)| assert_has(result, &[wanted]));
    assert_eq!(world.model.last().body.to_string().matches("data:image/png").count(), 1);
    assert_eq!(world.events("tool.finished")[5]["status"], "error");
}

#[test]
fn a_form_is_put_to_the_person_in_both_revisions_and_declined_without_one() {
    for traits in [&[][..], &["stateless"]] {
        let world = World::new();
        one_server(&world, traits);
        assert_has(&allowed(&world, [call("form")])[0], &["decline"]);
        let mut open = Open::new(&world, &[]);
        open.begin(call("form"));
        for (question, words) in [("`t` asks: Who?\nage", "old"), ("must be a number", "41"), ("Rome", "")] {
            let asked = open.event("approval.requested");
            assert_has(asked["effects"]["question"].as_str().unwrap(), &[question]);
            let answer = json!({"allow": true, "reason": words});
            open.rpc.send(
                "approval/answer",
                json!({"session": open.session, "call": asked["call"], "answer": answer}),
            );
        }
        assert_has(&open.end(), &[r#"{"action": "accept", "content": {"age": 41, "city": "Rome"}}"#]);
    }
}

#[test]
fn a_new_tool_can_be_called_and_leaves_the_prompt_as_it_was() {
    let world = World::new();
    one_server(&world, &[]);
    assert_has(&allowed(&world, [call("grow"), call("sprout")])[1], &["sprout got"]);
    assert!(world.model.last().extends(&world.model.requests()[0]));
}

#[test]
fn a_prompt_is_a_command() {
    let world = World::new();
    set_servers(&world, json!({"t": Desk::new(&world, "t").entry(&[])}));
    world.exec(&["/mcp__t__greet Ada Lovelace"]).ok();
    assert_has(&world.model.last().texts("user").concat(), &["Greet {'who': 'Ada Lovelace'}"]);
    world.exec(&["/mcp__t__greet"]).fails(2, "`who` is missing");
}

#[test]
fn a_hook_can_call_a_servers_tool() {
    let world = World::new();
    let desk = one_server(&world, &[]);
    let hook = "[[hooks.PreToolUse]]\nhooks = [{type = 'mcp_tool', server = 't', tool = 'fail'}]";
    fs::write(world.home.join("config.toml"), hook).unwrap();
    assert_has(&world.result("write", json!({"path": "a", "content": ""})), &["fail got"]);
    assert!(desk.saw("tools/call fail") == 1 && !world.exists("a"));
}

#[test]
fn no_server_outlives_its_session_or_a_killed_hames() {
    for is_killed in [false, true] {
        let world = World::new();
        let desk = Desk::new(&world, "t");
        let args = json!(["-c", r#"python3 "$@"; true"#, "-", SERVER, desk.0, "stubborn"]);
        set_servers(&world, json!({"t": {"command": "sh", "args": args, "required": true}}));
        let mut open = Open::new(&world, &[]);
        assert_has(&open.result(call("look")), &["look got"]);
        let pid = desk.read("pid").parse().unwrap();
        assert!(is_alive(pid));
        if is_killed {
            signal(open.rpc.process.0.id(), Signal::KILL);
        } else {
            open.ask("session/close");
        }
        until("its end", || !is_alive(pid));
    }
}

#[test]
fn the_person_is_told_once_of_a_server_that_does_not_start() {
    let world = World::new();
    set_servers(&world, json!({"t": {"command": "sh", "args": ["-c", "echo no licence >&2; exit 3"]}}));
    world.model.will([search("anything")]);
    let told = world.exec(&["go"]).ok().stderr;
    assert_eq!(told.matches("`t` is down: its program ended with code 3: no licence").count(), 1, "{told}");
}
