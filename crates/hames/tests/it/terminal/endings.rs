//! Quitting, detaching, signals, hang-ups and panics.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hames::protocol::methods::Setup;
use hames::protocol::{Client, RpcError};
use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::json;

use super::pty::*;
use crate::harness::*;

/// Starts a session with a background job, and returns that job's process.
fn with_a_job(world: &World) -> (Terminal, u32) {
    let job = json!({"command": "echo $$ >pid; exec sleep 600", "background": true});
    world.model.will([Answer::call("shell", job), Answer::text("It runs.")]);
    let mut terminal = Terminal::open(world, &[]);
    terminal.say("serve").rests_after("It runs.").sees("1 job");
    (terminal, world.pid("pid"))
}

#[test]
fn without_a_terminal_it_points_to_exec() {
    let world = World::new();
    run(&mut hames(&world, &[])).fails(2, "hames exec");
}

#[test]
fn a_detached_session_keeps_its_jobs_and_quitting_ends_them() {
    let world = World::new();
    let (mut terminal, job) = with_a_job(&world);
    assert_eq!(terminal.say("/detach").ends(), 0);
    let mut terminal = Terminal::open(&world, &["attach"]);
    terminal.sees("It runs.").sees("1 job");
    assert!(is_alive(job));
    assert_eq!(terminal.press(CTRL_D).sees("1 job still running").press("1").ends(), 0);
    until("the job's end", || !is_alive(job));
}

#[test]
fn a_signal_or_a_hang_up_ends_the_jobs_and_the_draft_survives() {
    for sent in [Some(Signal::TERM), Some(Signal::HUP), None] {
        let world = World::new();
        let (mut terminal, job) = with_a_job(&world);
        terminal.press("half a thought").sees("half a thought").press("\x0f").sees("Transcript");
        match sent {
            Some(sent) => signal(terminal.child.id(), sent),
            None => terminal.hang_up(),
        }
        assert_eq!(terminal.ends(), sent.map_or(0, |sent| 128 + sent.as_raw()));
        until("the job's end", || !is_alive(job));
        Terminal::open(&world, &[]).sees("› half a thought");
    }
}

#[test]
fn when_the_daemon_dies_the_session_goes_on_in_a_new_one() {
    let world = World::new();
    world.model.will([Answer::text("Before."), Answer::text("After.")]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.say("one").rests_after("Before.");
    let status = run(&mut world.hames(&["daemon", "status", "--json"])).ok().json_lines();
    signal(status[0]["pid"].as_u64().unwrap() as u32, Signal::KILL);
    terminal.sees("Connecting again").say("two").rests_after("After.");
    assert_eq!((terminal.text().matches("Before.").count(), world.events("turn.ended").len()), (1, 2));
}

#[test]
fn an_idle_interface_writes_nothing() {
    let world = World::new();
    let mut terminal = Terminal::open(&world, &[]);
    let written = terminal.say("go").rests_after("\ndone").sees("cached").written.len();
    std::thread::sleep(std::time::Duration::from_millis(700));
    assert_eq!(terminal.sees(READY).written.len(), written);
}

struct Faulty;

impl hames_tui::Host for Faulty {
    async fn connect(&self) -> Result<Arc<dyn Client>, RpcError> {
        std::future::pending().await
    }

    fn edit(&self, _: &str) -> Result<String, String> {
        unreachable!()
    }

    fn subcommand(&self, _: &[String], _: &Path) -> Result<(), String> {
        unreachable!()
    }

    async fn served_models(&self, _: String) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }

    fn paste_image(&self) -> Result<PathBuf, String> {
        panic!("on purpose")
    }

    fn copy(&self, _: &str) {}
}

/// No input makes the binary panic, so this test runs itself on a terminal, with a host that does.
#[test]
fn a_panic_restores_the_terminal_and_the_draft_survives() {
    if let Some(home) = std::env::var_os("FAULTY_HOME") {
        let options = hames_tui::Options {
            setup: Setup { folder: std::env::current_dir().unwrap(), ..Setup::default() },
            start: hames_tui::Start::New,
            prompt: None,
            preferences: Default::default(),
            data: Path::new(&home).join("terminal"),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        println!(
            "{}",
            runtime.block_on(hames_tui::run(options, &Faulty, std::future::pending())).unwrap_err()
        );
        std::process::exit(1);
    }
    let world = World::new();
    let mut itself = world.command(std::env::current_exe().unwrap().to_str().unwrap());
    itself.args(["--nocapture", "a_panic_restores_the_terminal"]).env("FAULTY_HOME", &world.home);
    let mut terminal = Terminal::start(&mut itself, 100, 30);
    assert_eq!(terminal.sees("for commands").press("precious words\x16").ends(), 1);
    assert_has(&terminal.text(), &["on purpose", "Your draft is kept"]);
    Terminal::open(&world, &[]).sees("› precious words");
}
