//! The slash commands.

use hames_testkit::Answer;
use serde_json::json;

use super::pty::*;
use crate::harness::*;

#[test]
fn sessions_are_searched_previewed_resumed_and_forked() {
    let world = World::new();
    world.model.will(["About the giraffe.", "About the pear.", "In the copy."].map(Answer::text));
    Terminal::open(&world, &[])
        .say("animals")
        .rests_after("giraffe")
        .say("/clear")
        .sees("New session")
        .say("fruit")
        .rests_after("pear")
        .quit();

    let mut terminal = Terminal::start(&mut hames(&world, &["-r"]), 100, 30);
    terminal.sees("│ About the pear.").press("giraffe").sees("❯ animals").sees("│ About the giraffe.");
    terminal.press(ENTER).sees(READY).sees("› animals").say("/fork");
    terminal.until("the copy", |terminal| terminal.text().matches("› animals").count() == 2);
    terminal.say("more").rests_after("In the copy.");
    assert_eq!(
        (world.session_ids().len(), world.model.last().texts("assistant")),
        (3, vec!["About the giraffe.".into()])
    );
}

#[test]
fn diff_shows_the_change_and_rewind_takes_it_and_the_message_back() {
    let world = World::new();
    world.model.will([Answer::shell("echo fresh >new.txt"), Answer::text("Made.")]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("make a file").rests_after("Made.").say("/diff").sees("new.txt (new)\n  1 + fresh");
    terminal
        .press(ESC)
        .press(ESC)
        .sees("before which message?")
        .press(ENTER)
        .sees("What should go back?")
        .press("1");
    terminal.sees("Go ahead?").press("1").sees("Restored 1 file");
    terminal.until("the message in the draft", |terminal| terminal.cursor().0 == "› make a file");
    assert!(!world.exists("new.txt"));
}

#[test]
fn the_model_and_its_effort_change_and_the_conversation_is_compacted_and_exported() {
    let world = World::new();
    world.model.answer_with(|_| Answer::text(&"A long reply. ".repeat(40)));
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("/model other").sees("auto · other").say("/effort high").sees("other high");
    terminal.say("talk").rests_after("A long reply.");
    assert_eq!(world.model.last().body["model"], "other");
    world.model.will([Answer::text("A summary.")]);
    terminal.say("/compact").rests_after("Compacted the conversation, as you asked");
    terminal
        .say("/export talk.md")
        .sees("Saved the conversation")
        .say("/export talk.md")
        .sees("Name another file");
    assert_has(&world.read("talk.md"), &["## You\n\ntalk", "A long reply."]);
}

#[test]
fn reports_say_how_the_session_stands_and_a_job_is_stopped() {
    let world = World::new();
    world.model.will([Answer::call(
        "shell",
        json!({"command": "echo $$ >pid; exec sleep 600", "background": true}),
    )]);
    let mut terminal = Terminal::open(&world, &["--budget-tokens", "500000"]);
    let job = (terminal.say("go").rests_after("\ndone").sees("220 of 500k tokens"), world.pid("pid")).1;
    assert_has(&terminal.text(), &["[Running as background job ", "; /jobs stops it]"]);
    for (command, shows) in [
        ("/help", "steer it at its next step"),
        ("/cost", "2 requests, 1 call"),
        ("/status", &world.session()),
        ("/permissions", "asks only to leave the sandbox"),
        ("/context", "conversation "),
    ] {
        terminal.say(command).sees(shows);
    }
    terminal.say("/jobs").sees("Stop a job?").press("2").sees("Stopped job").loses("1 job");
    until("the job's end", || !is_alive(job));
}

#[test]
fn the_servers_commands_and_review_send_their_prompts() {
    let world = World::new();
    world.write(".claude/commands/greet.md", "Greet $ARGUMENTS warmly.");
    world.model.will(["Reviewed.", "Greeted.", "Written."].map(Answer::text));
    let mut terminal = Terminal::open(&world, &["review", "some-branch"]);
    terminal.rests_after("Reviewed.");
    assert_has(&last_said(&world), &["some-branch"]);
    terminal.say("/greet Ada").sees("› /greet Ada\n\nGreeted.").rests_after("Greeted.");
    assert_has(&last_said(&world), &["Greet Ada warmly."]);
    terminal.say("/init").rests_after("Written.");
    assert_has(&last_said(&world), &["AGENTS.md"]);
}
