//! Commands: none hangs the agent, floods it or outlives it.

use std::process::{Command, Stdio};

use hames_testkit::{Answer, Received};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

/// A child that leaves its session, ignores SIGTERM and writes its process id to the file `pid`.
const STUBBORN: &str =
    r#"perl -MPOSIX -e 'setsid; $SIG{TERM}="IGNORE"; open F, ">pid"; print F "$$\n"; close F; sleep 300'"#;

fn job_in(result: &str) -> u64 {
    result.split("background job ").nth(1).unwrap().split('.').next().unwrap().parse().unwrap()
}

/// A call on the job that the conversation's first call started.
fn job(request: &Received, mut arguments: Value) -> Answer {
    arguments["id"] = job_in(&request.results()[0]).into();
    Answer::call("tool_call", json!({"name": "job", "arguments": arguments}))
}

#[test]
fn a_call_returns_when_its_shell_exits_and_survivors_become_jobs() {
    for start in [
        "sleep 300 & echo $! > pid".to_owned(),
        format!("{STUBBORN} & until [ -s pid ]; do sleep 0.01; done"),
    ] {
        let world = World::new();
        world.model.will([
            Answer::shell(&format!("{start}; echo ok")),
            Answer::shell("kill -0 $(cat pid) && echo alive"),
            Answer::call("job", json!({})),
        ]);
        let account = world.exec(&["--json", "go"]).ok().account();
        let results = world.model.last().results();
        assert_has(&results[0], &["ok\n[It left 1 process(es) running as background job"]);
        assert_eq!(
            (&*results[1], &*results[2]),
            ("alive", &*format!("job {}: {start}; echo ok", job_in(&results[0])))
        );
        assert_eq!(account["stopped_jobs"][0]["id"], job_in(&results[0]));
        assert!(!is_alive(world.pid("pid")));
        world.exec(&["--continue"]).ok();
        assert_has(&world.model.last().texts("user")[1], &["These jobs were stopped"]);
    }
}

#[test]
fn pagers_editors_and_prompts_fail_fast_with_a_hint() {
    let world = World::new();
    let git =
        "git -c user.name=n -c user.email=n@example.com -c core.pager='sleep 300' -c core.editor='sleep 300'";
    let results = world.results([
        Answer::shell(&format!(
            "git init -q; {git} commit -q --allow-empty -m first; {git} -p log --format=%s"
        )),
        Answer::shell(&format!("{git} commit --allow-empty")),
        Answer::shell("cat"),
        Answer::shell("read -s password < /dev/tty"),
    ]);
    assert!(results[0].ends_with("first"), "{results:?}");
    results[1..].iter().for_each(|result| assert_has(result, &[r#""interactive": true"#]));
}

#[test]
fn an_interactive_job_has_a_terminal_and_takes_input() {
    let world = World::new();
    let command = "[ -t 0 ] && read -sp 'password: ' word < /dev/tty; echo \"got ${#word}\"; sleep 300";
    world.model.answer_with(move |request| match request.results().len() {
        0 => Answer::call("shell", json!({"command": command, "interactive": true})),
        1 => job(request, json!({"input": "secret\n", "wait": 1})),
        2 => job(request, json!({"input": "\u{3}", "wait": 30})),
        3 => job(request, json!({})),
        _ => Answer::text("done"),
    });
    world.exec(&["go"]).ok();
    assert_has(
        &world.model.last().results().join("\n"),
        &["password:", "got 6", "ended, with exit code 130", "There is no job"],
    );
}

#[test]
fn a_background_job_can_be_awaited_or_killed() {
    for (command, arguments, ending) in [
        ("sleep 1.5; echo built; exit 3", json!({"wait": 60}), "exit code 3"),
        (STUBBORN, json!({"kill": true}), "was killed"),
    ] {
        let world = World::new();
        world.model.answer_with(move |request| match request.results().len() {
            0 => Answer::call("shell", json!({"command": command, "background": true})),
            1 => job(request, arguments.clone()),
            _ => Answer::text("done"),
        });
        assert_eq!(world.exec(&["--json", "go"]).ok().account()["stopped_jobs"], json!([]));
        assert_has(&world.model.last().results()[1], &[ending]);
    }
}

#[test]
fn a_timeout_kills_the_whole_tree_and_spares_other_jobs() {
    let world = World::new();
    world.model.will([
        Answer::shell("sleep 300 & echo $! > other"),
        Answer::shell(&format!("echo partial; (({STUBBORN}) &); sleep 300")),
        Answer::shell("kill -0 $(cat other) && ! kill -0 $(cat pid) 2>/dev/null && echo right"),
    ]);
    world.exec(&["--set", "parts.tool.shell.timeout=2", "go"]).ok();
    let results = world.model.last().results();
    assert_has(&results[1], &["partial", "Timed out after 2 s"]);
    assert_eq!(results[2], "right");
}

#[test]
fn nothing_outlives_hames_and_no_unrelated_process_is_signalled() {
    let mut unrelated = Command::new("sleep").arg("300").stdout(Stdio::null()).spawn().unwrap();
    // Only Linux can find an orphan that has also cleared its environment.
    let wrapper = if cfg!(target_os = "linux") { "env -i PATH=\"$PATH\"" } else { "env" };
    for end in [Signal::KILL, Signal::TERM, Signal::HUP] {
        let world = World::new();
        world.model.will([
            Answer::shell(&format!("({wrapper} {STUBBORN} >/dev/null 2>&1 &)")),
            Answer::shell("echo $$ > shell; sleep 300"),
        ]);
        let hames = world.agent(&["go"]).spawn().unwrap();
        let (server, shell) = (world.pid("pid"), world.pid("shell"));
        signal(hames.id(), end);
        finish(hames);
        until("their end", || !is_alive(server) && !is_alive(shell));
    }
    assert!(unrelated.try_wait().unwrap().is_none());
    unrelated.kill().unwrap();
    unrelated.wait().unwrap();
}

#[test]
fn a_flood_is_capped_and_the_model_gets_both_ends_and_a_way_to_the_rest() {
    let world = World::new();
    let size = "cat \"$TMPDIR\"/hames-*/* | wc -c";
    let results = world.results([
        Answer::shell("echo FIRST; head -c 50000000 /dev/zero | tr '\\0' x; echo LAST"),
        Answer::call("shell", json!({"command": "yes", "timeout": 1})),
        Answer::call("shell", json!({"command": "yes", "background": true})),
        Answer::shell(&format!("for i in 1 2 3 4; do sleep 0.2; done; {size}")),
        Answer::shell("seq 100000"),
        Answer::shell("grep -c . \"$TMPDIR\"/hames-*/output-4.txt"),
    ]);
    assert_has(
        &results[0],
        &["FIRST\nxxx", "49970011 bytes omitted. The first 16777216 bytes are in", "xxxLAST"],
    );
    assert!(results.iter().all(|result| result.len() < 32_000) && world.log().len() < 300_000);
    assert!(results[3].trim().parse::<u64>().unwrap() <= 3 << 24);
    assert_has(&results[4], &["All output is in", "output-4.txt"]);
    assert_eq!(results[5], "100000");
    assert_eq!(names(&world.root.join("tmp")).len(), 0);
}

#[test]
fn binary_and_terminal_output_becomes_readable_and_keeps_its_exit_code() {
    let world = World::new();
    let command = r"printf 'a\0b \033[1;31mred\033[0m \033]0;title\007\377\n10%%\r50%%\r100%%\r\n\033]unended\nlast\033[?1049h'; exit 7";
    world.model.will([Answer::text("\u{1b}[2Jboo").and("shell", json!({"command": command}))]);
    let done = world.exec(&["go"]).ok();
    assert_eq!(world.model.last().results(), ["a␀b red \u{fffd}\n100%\n\nlast\n[Exit code 7]"]);
    assert!(!done.stderr.contains(['\u{1b}', '\0', '\r']) && done.stderr.contains("␛[2Jboo"));
}

#[test]
fn cd_lasts_across_calls_and_resumes_and_a_deleted_folder_is_explained() {
    let world = World::new();
    world.write("sub/f", "inside\n");
    assert_has(&world.results([Answer::shell("cd sub")])[0], &["now start in sub/"]);
    let recreate = "rm -r ../sub; mkdir \"$PWD\"; echo anew > \"$PWD/f\"";
    let commands = [recreate, "cat f", "rm -r \"$PWD\"", "touch marker", "pwd"].map(Answer::shell);
    world.model.will([Answer::call("read", json!({"path": "f"}))].into_iter().chain(commands));
    world.exec(&["--continue"]).ok();
    let results = world.model.last().results();
    assert_eq!(
        (&*results[1], &*results[3], &*results[6]),
        ("inside\n", "anew", world.project.to_str().unwrap())
    );
    assert_has(&results[5], &["did not run", "sub/, no longer exists", "project root"]);
    assert!(!world.exists("marker"));
}

#[test]
fn a_command_is_run_as_written_whatever_its_length() {
    let world = World::new();
    let long = format!("cat > f <<'END'\n{}\\n $x é\nEND\nwc -l < f | tr -d ' '", "line\n".repeat(50_000));
    assert_eq!(
        world.results([Answer::shell("  echo \"$# $0\"\n"), Answer::shell(&long)]),
        ["0 bash", "50001"]
    );
    assert!(world.read("f").ends_with("line\n\\n $x é\n"));
}
