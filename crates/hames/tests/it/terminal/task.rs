//! Work from start to end: approvals, questions, steering and interrupts.

use hames_testkit::Answer;
use serde_json::json;

use super::pty::*;
use crate::harness::*;

const WAIT: &str = "echo started; until [ -e ../go ]; do sleep 0.05; done";

#[test]
fn a_whole_task_is_typed_streamed_approved_steered_interrupted_undone_and_resumed() {
    let world = World::new();
    world.write("greet.sh", "echo Helo\n");
    world.model.will([
        Answer::text("I will mend the typo.")
            .and("edit", json!({"path": "greet.sh", "old_string": "Helo", "new_string": "Hello"})),
        Answer::shell("echo checking; until [ -e .git/go ]; do sleep 0.05; done"),
        stalled("The first words"),
        Answer::text("Welcome back."),
    ]);
    let mut terminal = Terminal::open(&world, &["--mode", "ask"]);
    terminal.press("fix the typo").sees("› fix the typo").press(ENTER);
    terminal.sees("I will mend the typo.").sees("1 + echo Hello").sees("Allow this?");
    assert_eq!(world.read("greet.sh"), "echo Helo\n");
    terminal.answer("Allow this?", "1").sees("Wants to run").answer("Allow this?", ENTER).sees("│ checking");
    assert_eq!(world.read("greet.sh"), "echo Hello\n");

    terminal.say("keep it short").sees("next step: keep it short");
    world.write(".git/go", "");
    terminal.sees("The first words");
    assert_has(&last_said(&world), &["keep it short"]);
    terminal.press("\x1b").rests_after("Interrupted.").sees("1 file changed, +1 -1");

    terminal.say("/undo").sees("restore greet.sh").sees("Go ahead?").press("1").sees("Restored 1 file.");
    assert_eq!(world.read("greet.sh"), "echo Helo\n");
    terminal.quit();
    assert_has(&terminal.text(), &[&format!("hames --resume {}", world.session())]);

    let mut terminal = Terminal::open(&world, &["-c"]);
    terminal.sees("› fix the typo").sees("Edited greet.sh").say("go on").rests_after("Welcome back.").quit();
    assert_has(&world.model.last().texts("user").join("\n"), &["fix the typo", "keep it short", "go on"]);
}

#[test]
fn queued_messages_stay_editable_and_survive_an_interrupt_in_order() {
    let world = World::new();
    world.model.will([stalled("Thinking aloud")]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("begin").sees("Thinking aloud");
    terminal.press("one\t").sees("queued: one").press("two\t").sees("queued: two");
    terminal.press(UP).sees("› two").press(" more\t").sees("queued: two more");
    terminal.press(ESC).rests_after("Interrupted.").sees("queued: one\n  queued: two more");
    assert_eq!(world.model.requests().len(), 1);
    terminal.press(ENTER).rests_after("› two more");
    let said = world.model.last().texts("user").join("\n");
    assert!(said.rfind("one").unwrap() < said.rfind("two more").unwrap(), "{said}");
}

#[test]
fn escape_stops_a_command_and_a_wait_for_a_retry() {
    let world = World::new();
    let busy = Answer::Error {
        status: 429,
        message: "slow down".into(),
        headers: vec![("Retry-After".into(), "50".into())],
    };
    world.model.will([Answer::shell(&format!("echo $$ >pid; {WAIT}")), busy]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("run").sees("│ started");
    let pid = world.pid("pid");
    terminal.press(ESC).rests_after("(stopped)");
    assert!(!is_alive(pid));
    terminal.say("again").sees("slow down").sees("Trying again in");
    assert_eq!(terminal.text().split("Trying again in ").nth(1).unwrap().split(' ').nth(1), Some("·"));
    terminal.press(ESC).loses("Trying again in");
    assert_eq!(world.model.requests().len(), 2);
}

#[test]
fn typing_never_answers_an_approval_and_a_no_carries_its_reason() {
    let (world, (release, held)) = (World::new(), std::sync::mpsc::channel());
    let mut answers = vec![Answer::text("As you wish."), Answer::shell("touch made")];
    world.model.answer_with(move |_| held.recv().map(|()| answers.pop().unwrap()).unwrap());
    let mut terminal = Terminal::open(&world, &["--mode", "ask"]);
    terminal.say("go").sees("esc interrupts").press("see part ").sees("› see part");
    (0..2).for_each(|_| release.send(()).unwrap());
    terminal.answer("Keys go to your draft", "1").sees("› see part 1");
    assert!(terminal.has_written("\x1b]9;hames needs your answer"));
    assert!(world.events("approval.answered").is_empty());
    terminal
        .press("\t")
        .press(UP)
        .press(ENTER)
        .sees("Why not")
        .say("use a branch")
        .rests_after("As you wish.");
    assert_has(&world.model.last().results()[0], &["use a branch"]);
    assert!(!world.exists("made") && terminal.text().contains("› see part 1"));
}

#[test]
fn always_names_its_rule_and_holds_in_the_next_session() {
    let world = World::new();
    for is_first in [true, false] {
        world.model.will([Answer::shell("touch made"), Answer::text("Made it.")]);
        let mut terminal = Terminal::open(&world, &["--mode", "ask"]);
        terminal.say("go");
        if is_first {
            terminal
                .answer("3. Yes, and always in this project allow command(touch", "3")
                .sees("from now on: command(touch");
        }
        terminal.rests_after("Made it.").quit();
    }
}

#[test]
fn a_question_and_a_plan_are_answered_and_one_key_cycles_the_mode() {
    let world = World::new();
    world.model.will([
        Answer::call("ask_user", json!({"question": "Which colour?", "choices": ["red", "blue"]})),
        Answer::call("exit_plan", json!({"plan": "1. Paint it **blue**"})),
        Answer::text("Painted."),
    ]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.press("\x1b[Z").sees("ask mode:").press("\x1b[Z").sees("plan mode:");
    terminal.say("paint").sees("Which colour?").answer("2. blue", "2");
    terminal
        .sees("1. Paint it blue")
        .answer("Go ahead with this plan?", "1")
        .rests_after("Painted.")
        .loses("plan ·");
    assert_has(&world.model.last().results()[0], &["blue"]);
}

#[test]
fn a_first_run_sets_up_an_endpoint_and_goes_to_work() {
    let world = World::new();
    let mut terminal = Terminal::start(&mut world.hames(&["say hello"]), 100, 30);
    terminal
        .sees("Chat subscriptions")
        .say("another endpoint")
        .sees("Its address")
        .say("nonsense")
        .sees("is not an address");
    terminal.say(&world.model.url()).sees("Which model?").say("scripted").rests_after("\ndone").quit();
    Terminal::start(&mut world.hames(&[]), 100, 30).sees("auto · scripted").quit();
}

#[test]
fn a_first_run_hides_the_key_and_offers_a_daily_cap() {
    let world = World::new();
    let mut terminal = Terminal::start(&mut world.hames(&[]), 100, 30);
    terminal
        .sees("Where does your model run?")
        .say("anthropic")
        .sees("Your API key")
        .paste(KEY)
        .sees("••••")
        .press(ENTER);
    terminal.sees("Which model of anthropic?").press(ENTER).sees("A daily cap").say("12.5");
    terminal.sees("for up to $12.5 a day").sees("auto · ").quit();
    assert!(!terminal.has_written(KEY));
}

#[test]
fn a_first_run_and_the_model_command_offer_the_models_of_a_local_server() {
    let world = World::new();
    world.model.answer_with(|request| match &*request.target {
        "/v1/models" => Answer::Raw(json!({"data": [{"id": "small"}, {"id": "org/big:8b"}]}).to_string()),
        _ => Answer::text("done"),
    });
    let mut command = world.hames(&["say hello"]);
    let mut terminal = Terminal::start(command.env("VLLM_BASE_URL", world.model.url()), 100, 30);
    terminal.sees("Where does your model run?").say("vllm").sees("❯ small");
    terminal.press(DOWN).press(ENTER).rests_after("\ndone");
    assert_eq!(world.model.last().body["model"], "org/big:8b");
    terminal.say("/model").sees("vllm/small").press(DOWN).press(ENTER).sees("The model is now vllm/small.");
}

#[test]
fn a_first_run_says_when_a_local_server_does_not_answer() {
    let (world, listener) = (World::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let mut terminal = Terminal::start(world.hames(&[]).env("VLLM_BASE_URL", &url), 100, 30);
    terminal.sees("Where does your model run?").say("vllm").sees(&format!("No server answers at {url}"));
    terminal.say("later").sees("auto · vllm/later").quit();
}
