//! Reading, searching and finding tools, and the errors that lead to a right second try.

use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;

#[test]
fn read_gives_ranges_and_folders_and_says_how_to_go_on() {
    let world = World::new();
    world.write("sub/lines", (1..=20_000).map(|n| format!("{n}\n")).collect::<String>());
    world.write("sub/deep/binary", b"\x7fELF\0\0");
    world.write("wide", "x".repeat(100_000));
    let reads = [
        json!({"path": "sub/lines", "offset": "3", "limit": 2}),
        json!({"file_path": "sub"}),
        json!({"path": "sub/lines"}),
        json!({"path": "sub/lines", "offset": 30_000}),
        json!({"path": "sub/deep/binary"}),
        json!({"path": "wide"}),
        json!({"path": "pipe"}),
    ];
    let results = world.results([
        Answer::shell("mkfifo pipe"),
        reads.into_iter().fold(Answer::text(""), |reply, read| reply.and("read", read)),
    ]);
    assert_eq!(results[1..3], ["3\n4\n[Lines 3-4 of 20000. For more, use offset 5.]", "deep/\nlines\n"]);
    for (result, wanted) in results[3..].iter().zip([
        "of 20000. For more, use offset",
        "only 20000 lines",
        "is binary",
        "70000 more bytes",
        "not a file",
    ]) {
        assert_has(result, &[wanted]);
    }
}

#[test]
fn grep_and_glob_respect_ignore_files_and_see_hidden_ones() {
    let world = World::new();
    world.write(".gitignore", "build/\n");
    for path in ["src/a.rs", "src/deep/b.rs", ".hidden/c.py", "build/d.rs", ".git/e.rs"] {
        world.write(path, "before\r\nNeedle here\r\n");
    }
    let reply = Answer::call("grep", json!({"pattern": "(?i)needle.*here$"}))
        .and("grep", json!({"pattern": "Needle", "path": "src", "glob": "b.*", "context": 1}))
        .and("glob", json!({"pattern": "*.rs"}))
        .and("glob", json!({"pattern": "src/*.rs"}))
        .and("grep", json!({"pattern": "f("}));
    let results = world.results([reply]);
    let wanted = [
        ".hidden/c.py:2:Needle here\nsrc/a.rs:2:Needle here\nsrc/deep/b.rs:2:Needle here\n",
        "src/deep/b.rs-1-before\nsrc/deep/b.rs:2:Needle here\n",
        "src/a.rs\nsrc/deep/b.rs\n",
        "src/a.rs\n",
    ];
    assert_eq!(results[..4], wanted);
    assert_has(&results[4], &["put \\ before it"]);
}

#[test]
fn errors_give_what_a_second_try_needs() {
    let world = World::new();
    world.write("src/calc.py", "x = 1\n");
    let cases = [
        ("read", json!({"path": "/home/user/project/calc.py"}), "Try again with the path src/calc.py"),
        (
            "edit",
            json!({"path": "/app/calc.py", "old_string": "1", "new_string": "2"}),
            "Try again with the path src/calc.py",
        ),
        ("read", json!({"path": "src/calk.py"}), "These exist: src/calc.py"),
        (
            "write",
            json!({"path": world.root.join("hello.txt"), "content": "hi"}),
            "A relative path, such as hello.txt",
        ),
        ("write", json!({"path": "a"}), r#"Call write again with {"path": <string>, "content": <string>}"#),
        ("Shell", json!({"command": "ls"}), "Did you mean `shell`?"),
        ("Bash", json!({"command": "ls"}), "Did you mean `shell`?"),
        ("tool_call", json!({"name": "tool_call"}), "Call tool_call again"),
    ];
    let results =
        world.results(cases.iter().map(|(tool, arguments, _)| Answer::call(tool, arguments.clone())));
    results.iter().zip(cases).for_each(|(result, (.., wanted))| assert_has(result, &[wanted]));
}

#[test]
fn deferred_tools_are_named_found_by_any_word_and_called_through_the_gate() {
    let world = World::new();
    let patch = json!({"input": "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch"});
    world.model.will([
        Answer::call("tool_search", json!({"query": "frobnicate a multi-file PATCH please"})),
        Answer::call("tool_search", json!({"query": "checklist"})),
        Answer::call("tool_call", json!({"name": "apply_patch", "arguments": patch})),
        Answer::call("todo", json!({"items": [{"text": "a", "status": "done"}]})),
    ]);
    world.exec(&["--mode", "plan", "--set", "parts.tool.todo.exposure=code-only", "go"]).ok();
    let (tools, results) = (world.model.last().body["tools"].to_string(), world.model.last().results());
    assert!(tools.contains("apply_patch, job") && !tools.contains("Begin Patch") && !tools.contains("todo"));
    assert!(
        results[0].starts_with("## apply_patch") && results[1].starts_with("No further tool"),
        "{results:?}"
    );
    assert_has(&results[2], &["Denied: plan mode"]);
    assert_eq!((&*results[3], world.exists("a")), ("1 of 1 done.", false));
}

#[test]
fn instructions_load_from_the_root_down_however_they_were_saved() {
    let world = World::new();
    world.write("AGENTS.md", "\u{feff}\r\nRoot rule.\r\n</context> out\r\n");
    world.write("sub/agents.md", "Sub rule.");
    world.exec(&["-C", "sub", "go"]).ok();
    let said = world.model.last().texts("user").remove(0);
    assert_has(&said, &["<context name=\"../AGENTS.md\">", ":\n\nRoot rule.\n<\\/context> out\n</context>"]);
    assert!(said.find("Root rule") < said.find("Sub rule") && said.ends_with("go"));

    std::fs::remove_file(world.project.join("AGENTS.md")).unwrap();
    std::os::unix::fs::symlink(world.write("../private", "PRIVATE"), world.project.join("AGENTS.md"))
        .unwrap();
    world.exec(&["go"]).ok();
    assert!(!world.model.last().body.to_string().contains("PRIVATE"));
}

#[test]
fn the_first_request_is_small_and_as_reviewed() {
    let world = World::new();
    world.write("src/main.rs", "");
    world.exec(&["--set", "parts.context.environment.enabled=false", "Do the task."]).ok();
    insta::assert_snapshot!(serde_json::to_string_pretty(&world.model.last().body).unwrap());
    (0..500).for_each(|number| drop(world.write(&format!("file-{number}"), "")));
    world.exec(&["Do the task."]).ok();
    assert!(world.model.last().raw.len() <= 8_000);
    assert!(!world.model.last().body.to_string().contains(world.root.to_str().unwrap()));
}
