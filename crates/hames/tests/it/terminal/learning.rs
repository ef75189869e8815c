//! Memory learns in the daemon, after the terminal has gone.

use hames_testkit::Answer;
use serde_json::json;

use super::pty::*;
use crate::harness::*;

#[test]
fn a_wish_is_learned_after_the_exit_and_the_next_session_says_so() {
    let world = World::new();
    let note = json!({"quote": "Always use pnpm", "text": "Use pnpm.", "name": "tools", "level": "user"});
    world.model.will([Answer::text("Noted."), Answer::text(&json!({"notes": [note]}).to_string())]);
    Terminal::open(&world, &[])
        .say("Always use pnpm.")
        .sees("memory: after this")
        .rests_after("Noted.")
        .quit();
    let marks = world.home.join("learning");
    until("the news", || names(&marks).iter().any(|folder| marks.join(folder).join("news").exists()));

    let release = format!("Release checklist\nSign the tag. {}", "more ".repeat(500));
    world.write("../home/memory/user/release.md", release);
    Terminal::open(&world, &[])
        .say("Follow the release checklist.")
        .sees("memory: Remember user/tools")
        .sees("Recalled user/release")
        .rests_after("done")
        .quit();
    assert_has(&world.model.last().texts("user").concat(), &["user/tools: Use pnpm.", "Sign the tag."]);
}
