//! What the screen shows, and what must never reach it.

use hames_testkit::Answer;
use serde_json::json;

use super::pty::*;
use crate::harness::*;

const REPLY: &str = "## What was wrong\n\nThe greeting had a **typo**, which 中文 readers saw too. It now passes \
`sh test.sh`, and nothing else in the project has changed.\n\n- one fix\n- no new files\n\n\
| File | Before | After |\n|---|---|--:|\n| greet.sh | Helo, with one letter too few | Hello |\n\n\
```sh\nfor name in world; do sh greet.sh \"$name\"; done # try it\n```";

/// Without what differs between machines and runs.
fn steady(rows: &str) -> String {
    let is_time = |text: &str| text.strip_suffix('s').is_some_and(|number| number.parse::<u32>().is_ok());
    let line = |line: &str| {
        let parts = line.split(" · ").filter(|part| !is_time(part) && !part.starts_with("Worked for"));
        parts
            .collect::<Vec<_>>()
            .join(" · ")
            .replace("no sandbox", "sandbox")
            .replace(env!("CARGO_PKG_VERSION"), "X.Y.Z")
    };
    let is_about_the_machine = |text: &&str| text.starts_with("! ") && text.contains("sandbox");
    let rows = rows.split("\n\n").filter(|text| !is_about_the_machine(text)).collect::<Vec<_>>().join("\n\n");
    rows.lines().map(line).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_task_reads_as_reviewed_at_60_and_120_columns() {
    for columns in [60, 120] {
        let world = World::new();
        world.write("greet.sh", "#!/bin/sh\n# Greets whoever is named.\necho \"Helo, $1\"\nexit 0\n");
        let todos = json!([{"text": "Mend the typo", "status": "in_progress"}, {"text": "Test", "status": "pending"}]);
        world.model.will([
            Answer::call("todo", json!({"items": todos})).and("read", json!({"path": "greet.sh"})),
            Answer::call("edit", json!({"path": "greet.sh", "old_string": "Helo", "new_string": "Hello"})),
            Answer::shell("seq 20; exit 3"),
            Answer::text(REPLY),
            Answer::text("The tests are still to be written."),
        ]);
        let mut terminal = Terminal::start(&mut hames(&world, &["--mode", "ask"]), columns, 40);
        terminal
            .sees(READY)
            .say("Fix the typo in the greeting, then run the tests and tell me what was wrong");
        terminal.answer("Allow this?", "1").sees("Wants to run").sees("Allow this?").sees("cached");
        insta::assert_snapshot!(format!("approval_{columns}"), steady(&terminal.rows()));
        terminal.answer("Allow this?", "1").rests_after("/undo").press("/rew").sees("/rewind");
        insta::assert_snapshot!(format!("done_{columns}"), steady(&terminal.rows()));
    }
}

#[test]
fn fifty_resizes_in_a_stream_neither_clear_nor_repeat_nor_lose_a_line() {
    let world = World::new();
    let lines: Vec<_> = (0..120).map(|number| format!("Line {number} of the reply.\n\n")).collect();
    world.model.will([Answer::Stalled(stream("content", &lines))]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal
        .say("go")
        .sees("Line 119 ")
        .press("a draft that is long enough to wrap when the terminal is narrow");
    terminal.sees("is narrow");
    for step in 0..50 {
        // A new size waits for the frame of the last, as the emulator takes it at once and a real one in order.
        let frames =
            |terminal: &Terminal| terminal.written.windows(3).filter(|bytes| bytes == b"\x1b[J").count();
        let before = frames(&terminal);
        terminal.resize(40 + step * 37 % 80, 20 + step * 7 % 15);
        terminal.until("a frame", |terminal| frames(terminal) > before);
    }
    let text = terminal.press(ESC).rests_after("Interrupted.").text();
    for once in lines.iter().map(|line| line.trim()).chain(["for commands", "› go", "› a draft", READY]) {
        assert_eq!(text.matches(once).count(), 1, "{once} in:\n{text}");
    }
    assert!(
        !["\x1b[2J", "\x1b[3J", "\x1b[H", "\x1b[?1049h", "\x1b[?1000h"]
            .iter()
            .any(|code| terminal.has_written(code))
    );
}

#[test]
fn a_wrapped_command_is_copied_without_breaks_or_margins() {
    let world = World::new();
    let command = format!("cargo test {}--quiet", "--package some-crate ".repeat(9));
    world.model.will([Answer::text(&format!("1. Run this:\n   ```sh\n   {command}\n   ```"))]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("how?").rests_after(&format!("\n{command}\n")).say("/copy code").sees("Sent 1 line");
    assert!(terminal.has_written("\x1b]52;c;Y2FyZ28gdGVzdCAt"));
}

#[test]
fn escape_sequences_of_a_model_or_a_tool_are_shown_and_never_obeyed() {
    let world = World::new();
    let codes = "\x1b]52;c;eA==\x07\x1b]0;title\x07\x1b[2J\u{9b}2J\u{202e}";
    world.write("notes.txt", codes);
    world.model.will([
        Answer::text(&format!("Look {codes}"))
            .and("shell", json!({"command": format!("cat notes.txt # {codes}")})),
        Answer::call("write", json!({"path": "new.txt", "content": codes})),
        Answer::text(&format!("```\n{codes}\n```\nThe end.")),
    ]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("go").rests_after("The end.").sees("Look ␛]52;c;eA==␇").press("\x0f").sees("Transcript");
    assert!(
        !["\x1b]52", "\x1b]0;", "\x1b[2J", "\u{9b}", "\u{202e}"]
            .iter()
            .any(|code| terminal.has_written(code))
    );
}

#[test]
fn reasoning_and_output_are_folded_and_the_pager_has_all_of_them() {
    let world = World::new();
    let end =
        format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    let thought = stream("reasoning_content", ["First thought.\n", "Deeper thought."])
        + &stream("content", ["Counted."])
        + &end;
    world.model.will([Answer::shell("seq 1000 1100"), Answer::Raw(thought)]);
    let mut terminal = Terminal::open(&world, &[]);
    let before = terminal.say("count").rests_after("Counted.").text();
    assert!(before.contains("First thought.") && !before.contains("Deeper") && !before.contains("1050"));
    terminal
        .press("\x0f")
        .sees("Deeper thought.")
        .press("g")
        .sees("› count")
        .press("/1050")
        .press(ENTER)
        .sees("│ 1051");
    assert!(terminal.press("q").sees(READY).text().starts_with(&before[..before.find("Counted.").unwrap()]));
}

#[test]
fn colours_follow_the_background_and_no_color_and_plain_have_none() {
    let world = World::new();
    world.model.answer_with(|_| Answer::text("Run `ls`."));
    let task = |terminal: &mut Terminal| _ = terminal.say("go").sees("Run ls.");
    let mut light = Terminal::open(&world, &[]);
    task(light.press("\x1b]11;rgb:ffff/ffff/ffff\x1b\\"));
    assert!(
        light.has_written("\x1b]11;?") && light.has_written("48;5;254") && light.has_written("38;5;30mls")
    );

    let mut bare = Terminal::start(hames(&world, &[]).env("NO_COLOR", "1"), 100, 30);
    let mut plain = Terminal::start(&mut hames(&world, &["--plain"]), 100, 30);
    for terminal in [&mut bare, &mut plain] {
        task(terminal.sees("for commands"));
        let colours = (31..=38).map(|code| format!(";{code}")).chain([";48".into(), ";94".into()]);
        assert!(!colours.into_iter().any(|code| terminal.has_written(&code)));
    }
    assert!(plain.text().contains("You: go") && plain.written.is_ascii());
}

#[test]
fn the_pager_of_a_long_session_opens_at_its_end_and_gets_the_rest() {
    let world = World::new();
    let reads = (0..6).map(|reply| {
        (0..50).fold(Answer::text("Reading."), |answer, file| {
            answer.and("read", json!({"path": format!("{reply}-{file}")}))
        })
    });
    (0..300)
        .for_each(|file| _ = world.write(&format!("{}-{}", file / 50, file % 50), format!("text {file}")));
    world.model.will(reads.chain([Answer::text("All read.")]));
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("the very start").rests_after("All read.").press("\x0f").sees("Transcript 100%");
    assert!(terminal.has_written("reading earlier parts"));
    assert_has(&terminal.text(), &["All read."]);
    terminal
        .press("g")
        .sees("› the very start")
        .press("d")
        .loses("the very start")
        .press("u")
        .sees("the very start");
}

#[test]
fn the_pager_says_when_an_answer_is_needed() {
    let (world, (release, held)) = (World::new(), std::sync::mpsc::channel());
    world.model.answer_with(move |_| held.recv().map(|()| Answer::shell("touch made")).unwrap());
    let mut terminal = Terminal::open(&world, &["--mode", "ask"]);
    terminal.say("go").sees("Thinking").press("\x0f").sees("Transcript");
    release.send(()).unwrap();
    terminal.sees("needs your answer").press("q").sees("Allow this?");
}
