//! Typing, pasting and completing.

use hames_testkit::Answer;

use super::pty::*;
use crate::harness::*;

#[test]
fn chinese_korean_and_emoji_go_by_grapheme_with_the_cursor_at_the_caret() {
    let world = World::new();
    let mut terminal = Terminal::start(&mut hames(&world, &[]), 20, 24);
    let stands = |terminal: &mut Terminal, row: &str, column| {
        terminal
            .until(&format!("the cursor in {row} at {column}"), |now| now.cursor() == (row.into(), column));
    };
    stands(terminal.sees(READY).press("请修复这个拼写错"), "› 请修复这个拼写错", 18);
    stands(terminal.press("误한글"), "  误한글", 8);
    stands(terminal.press(LEFT).press(BACKSPACE), "  误글", 4);
    terminal.press("👩‍👩‍👧🇨🇳👍🏽").press(LEFT).press(BACKSPACE).press(LEFT).press("!").press(ENTER).sees("done");
    assert!(last_said(&world).ends_with("请修复这个拼写错误!👩‍👩‍👧👍🏽글"), "{}", last_said(&world));
}

#[test]
fn five_hundred_lines_pasted_in_mid_turn_are_one_editable_unsent_draft() {
    let world = World::new();
    world.model.will([stalled("Busy")]);
    let lines: Vec<_> = (1..=500).map(|number| format!("\tpasted {number} 中")).collect();
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("begin").sees("Busy");
    // This is how tmux sends a pasted line break once extended keys are on.
    terminal
        .paste(&lines.join("\x1b[27;5;106~"))
        .sees("line 500 of 500")
        .press(UP)
        .press("?")
        .sees("pasted 499 中?");
    assert_eq!(world.events("input.added").len(), 1);
    terminal
        .press(ESC)
        .rests_after("Interrupted.")
        .press(ENTER)
        .rests_after("\ndone")
        .sees("… 489 more lines");
    assert!(last_said(&world).ends_with(&lines.join("\n").replace("499 中", "499 中?")));
}

#[test]
fn ctrl_c_only_clears_a_draft_and_history_brings_back_what_was_sent() {
    let world = World::new();
    world.model.will([Answer::text("One."), stalled("Two")]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("first message").rests_after("One.").say("second\nmessage").sees("Two");
    terminal.press("oops").sees("› oops").press(CTRL_C).loses("› oops").sees("brings the draft back");
    assert_eq!(world.events("turn.ended").len(), 1);
    terminal.press(CTRL_C).rests_after("Interrupted.").quit();

    let mut terminal = Terminal::open(&world, &[]);
    terminal.press(UP).sees("› second\n  message").press(CTRL_C);
    terminal.press("\x12").sees("History").say("fir").loses("History").sees("› first message");
}

#[test]
fn files_skills_and_commands_complete_and_a_bang_runs_the_shell() {
    let world = World::new();
    world.write("src/deep/parser.rs", "fn parse() {}\n");
    world.write(
        ".claude/skills/release/SKILL.md",
        "---\nname: release\ndescription: Ships it\n---\nTag first.\n",
    );
    let mut terminal = Terminal::open(&world, &[]);
    terminal.press("read @sdprs").sees("❯ @src/deep/parser.rs").press("\t");
    terminal.press("$rel").sees("❯ $release").press("\t").press(ENTER).rests_after("\ndone");
    assert_has(
        &world.model.last().texts("user").join("\n"),
        &["read @src/deep/parser.rs $release", "Tag first."],
    );
    terminal.press("/conte").sees("❯ /context").press(ENTER).sees("Context about");
    terminal
        .say("!echo $((6 * 7))")
        .rests_after("│ 42")
        .say("/nonsense")
        .sees("/nonsense is not a command")
        .sees("› /nonsense");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn the_editor_changes_the_draft_and_a_dropped_picture_is_attached() {
    let world = World::new();
    let picture = world.project.join("a shot.png");
    image::RgbImage::new(8, 8).save(&picture).unwrap();
    let mut terminal =
        Terminal::start(hames(&world, &[]).env("EDITOR", "printf ' and after\\r\\n' >>"), 100, 30);
    terminal.sees(READY).press("before\x07").sees("› before and after");
    terminal.paste(&format!("'{}'", picture.display())).sees("[image ").press(ENTER).rests_after("\ndone");
    assert_has(&last_said(&world), &["before and after", "data:image/png;base64"]);
}

#[test]
fn keys_are_configurable_and_a_wrong_one_is_named() {
    let world = World::new();
    let file = world.home.join("terminal.toml");
    std::fs::write(&file, "\u{feff}[keys]\r\n\r\nsend = \"ctrl+s\"\r\nnewline = [\"enter\"]\r\n").unwrap();
    Terminal::open(&world, &[]).press("a\r").sees("› a").press("b\x13").rests_after("\ndone").quit();
    assert!(last_said(&world).ends_with("a\nb"));

    std::fs::write(&file, "keys.send = \"ctrl+shout\"").unwrap();
    let mut terminal = Terminal::start(&mut hames(&world, &[]), 100, 30);
    assert_eq!(terminal.ends(), 2);
    assert_has(&terminal.text(), &["terminal.toml", "keys.send", "is not a key such as"]);

    std::fs::write(&file, "plain = true\nnotify = \"yes\"").unwrap();
    let mut terminal = Terminal::start(&mut hames(&world, &[]), 100, 30);
    assert_eq!(terminal.ends(), 2);
    assert_has(&terminal.text(), &["line 2", "notify", "expected a boolean"]);
}
