//! `hames exec` as a script sees it: input, output, exit codes and configuration.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn progress_goes_to_stderr_and_the_answer_alone_to_stdout() {
    let world = World::new();
    world.model.will([
        Answer::text("Looking.").and("shell", json!({"command": "echo $((6*7)) | tee out"})),
        Answer::text("It is 42."),
    ]);
    let done = world.exec(&["go"]).ok();
    assert_eq!(done.stdout, "It is 42.\n");
    assert_has(
        &done.stderr,
        &["Looking.\n• shell echo $((6*7)) | tee out\n  42\n", "changed: out", "200 tokens in"],
    );
}

#[test]
fn the_final_event_accounts_for_the_run() {
    let world = World::new();
    ["moved", "same", ".gitignore"].into_iter().for_each(|name| drop(world.write(name, "ignored\n")));
    let write = |path| json!({"path": path, "content": "x"});
    let reply = Answer::call("write", write("new"))
        .and("write", write("../out"))
        .and("shell", json!({"command": "mv moved there; touch ignored"}));
    world.model.will([reply, Answer::text("a\u{2028}b\u{2029}c")]);
    let done = world.exec(&["--json", "go"]).ok();
    let account = done.account();
    assert_eq!(account["changed_files"], json!(["moved", "new", "there"]));
    assert_eq!(
        (&account["denials"][0]["what"], &account["answer"]),
        (&json!("write ../out"), &json!("a\u{2028}b\u{2029}c"))
    );
    assert_eq!(
        (&account["usage"]["input"], &account["usage"]["output"], &account["steps"]),
        (&json!(200), &json!(20), &json!(2))
    );
    assert!(!done.stdout.contains(['\u{2028}', '\u{2029}']));
    assert!(done.json_lines().iter().all(|line| line["v"] == 1 && line["session"] == world.session()));
    let numbers: Vec<_> = done.json_lines().iter().filter_map(|line| line["seq"].as_u64()).collect();
    assert_eq!(numbers, (1..=world.log().lines().count() as u64).collect::<Vec<_>>());
}

#[test]
fn each_ending_has_its_exit_code_and_exactly_one_final_event() {
    let cases = [
        (0, &[][..], Answer::text("done")),
        (1, &["--verify", "false"], Answer::text("done")),
        (2, &["--set", "nonsense=1"], Answer::text("done")),
        (3, &["--max-steps", "2"], Answer::shell("true")),
        (3, &["--max-time", "0.5"], Answer::shell("sleep 300")),
        (4, &[], Answer::error(401, "bad key")),
        (143, &[], Answer::shell("echo $$ > pid; sleep 300")),
    ];
    for (code, args, answer) in cases {
        let world = World::new();
        world.model.answer_with(move |_| answer.clone());
        let hames = world.agent(&[args, &["--json", "go"]].concat()).spawn().unwrap();
        if code == 143 {
            world.pid("pid");
            signal(hames.id(), Signal::TERM);
        }
        let ended = finish(hames);
        assert_eq!(
            (ended.code, &ended.account()["exit_code"], ended.account()["error"].is_null()),
            (code, &json!(code), code == 0),
            "{ended:#?}"
        );
        if code > 2 {
            assert!(world.model.requests().len() <= 2);
            world.model.will([]);
            world.exec(&["--continue"]).ok();
        }
    }
}

#[test]
fn piped_text_is_added_to_the_prompt() {
    let world = World::new();
    let utf16: Vec<_> = "\u{feff}é\r\nlog".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (args, input, ending) in [
        (&["explain"][..], "\u{feff}é\r\nlog".as_bytes(), "explain\n\né\nlog"),
        (&["-"], &utf16, "é\nlog"),
        (&[], b"hi", "hi"),
    ] {
        run_with_input(&mut world.agent(args), input).ok();
        assert_eq!(world.model.last().texts("user"), [ending]);
    }
    run_with_input(&mut world.agent(&["go"]), &vec![b'x'; 5 << 20]).fails(2, "save it to a file");
    run_with_input(&mut world.agent(&["--context-window", "1000", "go"]), &[b'x'; 9_000])
        .fails(2, "save it to a file");
    world.exec(&[" "]).fails(2, "there is no task");
    assert_eq!(world.session_ids().len(), 3);
}

#[test]
fn a_silent_pipe_does_not_hold_up_the_run_and_late_text_steers() {
    let (world, patient) = (World::new(), World::new());
    world.model.will([Answer::shell("touch started; until [ -e go-on ]; do sleep 0.01; done")]);
    let mut waiting = patient.agent(&["-"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut hames = world.agent(&["go"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = hames.stdin.take().unwrap();
    until("the start", || world.exists("started"));
    pipe.write_all(b"use tabs\n").unwrap();
    until("the steer", || world.log().contains("use tabs"));
    world.write("go-on", "");
    assert_has(&finish(hames).ok().stderr, &["open but silent"]);
    assert_eq!((world.model.requests().len(), &*world.model.last().texts("user")[1]), (2, "use tabs\n"));

    assert_eq!(patient.model.requests().len(), 0);
    waiting.stdin.take().unwrap().write_all(b"at last").unwrap();
    finish(waiting).ok();
    assert!(patient.model.last().texts("user")[0].ends_with("at last"));
}

#[test]
fn a_call_that_needs_approval_becomes_a_reported_denial() {
    let world = World::new();
    world.model.will([Answer::shell("touch ran")]);
    let account = world.exec(&["--mode", "ask", "--verify", "true", "--json", "go"]).ok().account();
    assert_has(account["denials"][0]["result"].as_str().unwrap(), &["nobody is here to approve"]);
    assert!(!world.exists("ran"));
}

#[test]
fn a_failing_check_is_shown_to_the_model_and_runs_where_the_session_started() {
    let world = World::new();
    world.write("sub/f", "");
    world.model.will([
        Answer::shell("cd sub"),
        Answer::text("too soon"),
        Answer::shell("touch ../made"),
        Answer::text("now"),
    ]);
    assert_eq!(world.exec(&["--verify", "ls made", "go"]).ok().stdout, "now\n");
    assert_has(&world.model.last().texts("user")[1], &["the check `ls made` fails", "No such file"]);
    assert_eq!(world.exec(&["--verify", "false", "go"]).fails(1, "does not pass").stdout, "");
    assert_eq!(world.model.requests().len(), 4 + 3);
}

#[test]
fn the_answer_is_held_to_the_output_schema() {
    let world = World::new();
    let schema = json!({"type": "object", "properties": {"port": {"type": "integer"}}, "required": ["port"]});
    world.write("schema.json", format!("\u{feff}{schema}\r\n"));
    let args = ["--output-schema", "schema.json", "go"];
    world.model.will([
        Answer::text(r#"{"port": "80"}"#),
        Answer::error(400, "response_format is unknown"),
        Answer::text("Here:\n```json\n{\"port\": 80}\n```"),
    ]);
    assert_eq!(world.exec(&args).ok().stdout, "{\"port\":80}\n");
    let requests = world.model.requests();
    assert_eq!(
        requests.iter().map(|request| request.body["response_format"].is_object()).collect::<Vec<_>>(),
        [false, true, false]
    );
    assert_has(&requests[2].texts("user").concat(), &["\"required\":[\"port\"]", "at $/port"]);
    world.exec(&args).fails(1, "does not fit the output schema");
    for (text, message) in [
        ("{", "not JSON"),
        (r#"{"type": 3}"#, "not a valid JSON Schema"),
        (r#"{"$ref": "http://schema.invalid/a"}"#, "not a valid JSON Schema"),
    ] {
        world.write("schema.json", text);
        world.exec(&args).fails(2, message);
    }
}

#[test]
fn wrong_flags_and_keys_give_one_message_and_exit_2() {
    let world = World::new();
    let cases = [
        (&["--max-step", "1"][..], "--max-steps"),
        (&["--max-steps", "0"], "--max-steps: `max_steps`"),
        (&["--max-time", "soon"], "90s, 45m or 1h30m"),
        (&["--base-url", "localhost:8080"], "http"),
        (&["-C", "absent"], "cannot work in absent"),
        (&["--config", "absent.toml"], "cannot read the configuration"),
        (&["--image", "absent.png"], "--image: cannot read"),
        (&["--resume", "../x"], "there is no session"),
        (&["--set", "max_steps"], "KEY=VALUE"),
        (&["--set", "api_key=k"], "HAMES_API_KEY"),
        (&["--set", "parts.tool.shel.timeout=1"], "did you mean `tool.shell`?"),
        (&["--set", "parts.tool.shell.use=shel"], "did you mean `shell`?"),
        (&["--set", "parts.driver.use=read"], "not the kind of part"),
        (&["--set", "parts.env.enabled=false"], "cannot be disabled"),
        (&["--set", "parts.tool.extra.use=read"], "two tools are called `read`"),
    ];
    for (args, message) in cases {
        world.exec(&[args, &["go"]].concat()).fails(2, message);
    }
    let files = [
        ("\n\nMax_Steps = 5", "c.toml:3: unknown key `Max_Steps`; did you mean `max_steps`?"),
        (
            "[parts.tool.shell]\ntimout = 5",
            "c.toml:2: unknown key `parts.tool.shell.timout`; did you mean `timeout`?",
        ),
        (
            "[parts.\"tool.shell\"]\r\ntimeout = \"long\"",
            "c.toml:2: `parts.tool.shell.timeout`: invalid type",
        ),
        (
            "[parts.policy.reviewer]\nenable = true",
            "c.toml:2: unknown key `parts.policy.reviewer.enable` for reviewer; did you mean `enabled`?",
        ),
        (
            "[[hooks.PreToolUse]]\nmatchr = 'Edit'\ncommand = 'true'",
            "c.toml: unknown key `matchr` in `hooks.PreToolUse`; did you mean `matcher`?",
        ),
        ("mode = \"auto\"\nmodel = gpt", "c.toml:2: this is not valid TOML"),
    ];
    for (text, message) in files {
        world.write("c.toml", text);
        assert_eq!(world.exec(&["--config", "c.toml", "go"]).fails(2, message).stderr.lines().count(), 1);
    }
    assert_eq!((world.model.requests().len(), world.session_ids().len()), (0, 0));
    assert_has(
        &run(&mut world.hames(&["exec", "go"])).fails(2, "no model is configured").stderr,
        &["--base-url", "HAMES_API_KEY", "config.toml"],
    );
}

#[test]
fn later_layers_of_configuration_win() {
    let world = World::new();
    let user = format!("\u{feff}base_url = \"{}\"\r\n\r\nmodel = \"user\"\r\n", world.model.url());
    fs::create_dir_all(world.root.join(".config/hames")).unwrap();
    fs::write(world.root.join(".config/hames/config.toml"), user).unwrap();
    world.write("c.toml", "model = \"file\"");
    let layers = ["--set", "model=set", "--model", "flag", "--config", "c.toml", "go"];
    for (from, wanted) in [(6, "user"), (4, "file"), (2, "flag"), (0, "set")] {
        run(world.hames(&["exec"]).args(&layers[from..]).env_remove("HAMES_HOME")).ok();
        assert_eq!(world.model.last().body["model"], wanted);
    }
    assert_eq!(names(&world.root.join(".local/share/hames/sessions")).len(), 4);
}
