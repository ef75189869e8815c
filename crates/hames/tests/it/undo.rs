//! Checkpoints: diff, undo, redo and rewind.

use std::fs;

use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn hames(world: &World, args: &[&str]) -> Run {
    run(&mut world.hames(args))
}

fn turn(world: &World, flags: &[&str], answers: impl IntoIterator<Item = Answer>) -> Run {
    world.model.will(answers);
    world.exec(flags).ok()
}

#[test]
fn what_the_shell_did_is_undone_and_redone_and_the_users_file_stays() {
    let world = World::new();
    fs::remove_dir(world.project.join(".git")).unwrap();
    world.sh("echo words > draft; echo 1 > conf; chmod 640 draft");
    turn(&world, &["go"], [Answer::shell("rm draft; sed -i s/1/2/ conf; echo x > junk")]);
    world.write("mine", "kept\n");
    assert_has(
        &hames(&world, &["diff"]).ok().stdout,
        &["--- a/conf\n+++ b/conf\n@@ -1 +1 @@\n-1\n+2\n", "deleted file mode", "+++ b/junk"],
    );
    assert_eq!(
        hames(&world, &["undo"]).fails(2, "--yes").stdout,
        "restore conf\nrestore draft\nremove junk\n"
    );
    hames(&world, &["undo", "--yes"]).ok();
    assert_eq!(
        world.sh("ls; cat draft conf mine; ls -l draft | cut -c1-10"),
        "conf\ndraft\nmine\nwords\n1\nkept\n-rw-r-----\n"
    );
    hames(&world, &["undo", "--yes"]).fails(1, "undone already");
    hames(&world, &["audit", "verify"]).ok();

    let before = world.model.last();
    turn(&world, &["--continue", "again"], []);
    assert!(
        world.model.last().extends(&before)
            && world.model.last().texts("user")[1].contains("The user undid changes of yours: restore conf")
    );
    hames(&world, &["redo", "--yes"]).ok();
    assert_eq!(world.sh("ls; cat conf"), "conf\njunk\nmine\n2\n");
    let cost: Value = serde_json::from_str(&hames(&world, &["cost", "--json"]).ok().stdout).unwrap();
    assert_eq!(["lines_added", "lines_removed", "takeovers"].map(|key| &cost["total"][key]), [2, 2, 1]);
}

#[test]
fn undo_merges_around_the_users_edits_and_shows_an_overlap_first() {
    let world = World::new();
    world.sh("seq 9 | tee a b > c");
    let project = world.project.clone();
    let mut answers =
        [Answer::shell("sed -i s/2/agent/ a c"), Answer::shell("sed -i s/5/agent/ a"), Answer::text("done")]
            .into_iter();
    world.model.answer_with(move |request| {
        if request.results().len() == 1 {
            fs::write(
                project.join("a"),
                format!("{}meanwhile\n", fs::read_to_string(project.join("a")).unwrap()),
            )
            .unwrap();
        }
        answers.next().unwrap()
    });
    world.exec(&["go"]).ok();
    world.sh("sed -i s/7/user/ a b; sed -i s/agent/both/ c");
    assert_eq!(
        hames(&world, &["undo", "--yes"]).fails(1, "done in part").stdout,
        "conflict, left as it is: c\nrestore a\n"
    );
    assert_eq!(
        world.sh("for f in a b c; do xargs < $f; done"),
        "1 2 3 4 5 6 user 8 9 meanwhile\n1 2 3 4 5 6 user 8 9\n1 both 3 4 5 6 7 8 9\n"
    );
    // What was left is taken up again, and forcing it loses nothing.
    assert_eq!(hames(&world, &["undo", "--yes"]).fails(1, "--force").stdout, "conflict, left as it is: c\n");
    hames(&world, &["undo", "--yes", "--force"]).ok();
    assert_eq!(world.sh("xargs < c; echo other > c"), "1 2 3 4 5 6 7 8 9\n");
    hames(&world, &["redo", "--yes"]).fails(1, "aside");
    world.sh("mv c d");
    hames(&world, &["redo", "--yes"]).ok();
    assert_eq!(world.sh("xargs < c"), "1 both 3 4 5 6 7 8 9\n");
}

#[test]
fn a_turn_that_also_built_is_undone_cleanly_from_a_subfolder_in_a_small_project_and_a_large_one() {
    for files in [1, 10_100].into_iter().filter(|files| *files == 1 || cfg!(target_os = "linux")) {
        let world = World::new();
        world.sh(&format!("echo words > draft; echo 1 > conf; printf '__pycache__/\\ntarget/\\n' > .gitignore; mkdir many; cd many; seq {files} | xargs touch"));
        let work = "rm draft; sed -i s/1/2/ conf; echo x > junk; mkdir __pycache__ target; echo > target/a";
        turn(
            &world,
            &["go"],
            [Answer::shell(work), Answer::shell("mv target/a target/b; touch __pycache__/c")],
        );
        turn(&world, &["--continue", "test"], [Answer::shell("rm __pycache__/c; touch target/c")]);
        let undone = hames(&world, &["undo", "--yes", "-C", "many"]).ok();
        assert_eq!(undone.stdout, "restore conf\nrestore draft\nremove junk\n");
        assert_has(&undone.stderr, &["turn 1 of 2", "left in place", "target (it is ignored)"]);
    }
}

#[test]
fn a_file_that_was_moved_in_from_an_added_folder_stays() {
    let world = World::new();
    world.sh("mkdir ../other; echo precious > ../other/x; sleep 0.05");
    turn(&world, &["--add-dir", "../other", "go"], [Answer::shell("mv ../other/x x; echo > junk")]);
    let undone = hames(&world, &["undo", "--yes"]).fails(1, "other (it is outside the project)");
    assert_has(&undone.stdout, &["cannot restore: x: it may have come from", "remove junk"]);
    assert_eq!(world.read("x"), "precious\n");
}

#[test]
fn a_turn_without_a_checkpoint_is_never_passed_over_or_called_restored() {
    let world = World::new();
    turn(&world, &["go"], [Answer::shell("echo > a")]);
    turn(
        &world,
        &["--continue", "--set", "parts.checkpoints.enabled=false", "on"],
        [Answer::shell("echo > b")],
    );
    let missing = |turn: u64| format!("cannot restore: the files of turn {turn}: it has no checkpoint\n");
    assert_eq!(hames(&world, &["undo", "--yes"]).fails(1, "done in part").stdout, missing(2));
    fs::remove_dir_all(world.home.join("checkpoints")).unwrap();
    assert_has(&hames(&world, &["rewind", "1", "--yes"]).fails(1, "done in part").stdout, &[&missing(1)]);
    turn(&world, &["--continue", "next"], []);
    assert_has(&world.model.last().texts("user").concat(), &["Some could not be"]);
}

#[test]
fn a_hard_reset_is_undone_and_the_users_repository_is_never_touched() {
    // The second is large enough for its index and objects to be borrowed.
    for files in [3, 6_000] {
        let world = World::new();
        let git = "git -c gc.auto=0 -c maintenance.auto=false -c user.name=t -c user.email=t@example.com";
        world.sh(&format!(
            "git init -q; mkdir d; for i in $(seq {files}); do echo $i > d/file-$i; done; git add .; {git} commit -qm a; \
             echo stashed > d/file-3; {git} stash -q; echo unsaved > d/file-1; sleep 0.1"
        ));
        let repository = || world.sh("cat .git/index | cksum; git for-each-ref; git count-objects");
        let before = repository();
        turn(&world, &["go"], [Answer::shell("rm d/file-2")]);
        hames(&world, &["undo", "--yes"]).ok();
        assert_eq!((repository(), world.read("d/file-2")), (before, "2\n".into()));
        assert!(world.sh("find ../home/checkpoints -type f").lines().count() < 20);
        turn(&world, &["go"], [Answer::shell("git reset -q --hard")]);
        hames(&world, &["undo", "--yes"]).ok();
        assert_eq!(world.read("d/file-1"), "unsaved\n");
    }
}

#[test]
fn after_a_crash_changes_are_doubtful_and_listed() {
    let world = World::new();
    world.write("draft", "words\n");
    world
        .model
        .will([Answer::shell("touch sure"), Answer::shell("rm draft; echo $$ > ../project/pid; sleep 300")]);
    let agent = world.agent(&["go"]).spawn().unwrap();
    world.pid("pid");
    signal(agent.id(), Signal::KILL);
    finish(agent);
    hames(&world, &["audit", "verify"]).fails(1, "unsigned tail");
    assert_eq!(hames(&world, &["undo", "--keep-doubtful"]).stdout, "remove sure\n");
    hames(&world, &["undo", "--yes"]).fails(2, "--keep-doubtful or --take-doubtful");
    assert_has(
        &hames(&world, &["undo", "--yes", "--take-doubtful"]).ok().stdout,
        &["may be your change, not the agent's: draft"],
    );
    assert_eq!(names(&world.project), [".git", "draft"]);
    assert_has(&hames(&world, &["audit", "verify"]).ok().stdout, &["signed only by a later run"]);
}

#[test]
fn what_is_not_covered_is_said_and_success_is_never_claimed_for_it() {
    let world = World::new();
    world.sh("printf 'local\\nedited\\nbuild/\\n' > .gitignore; echo a > local; echo a > edited; mkdir build ../outside");
    let edit = Answer::call("edit", json!({"path": "edited", "old_string": "a", "new_string": "b"}));
    turn(
        &world,
        &["--add-dir", "../outside", "go"],
        [Answer::shell("rm local"), edit.and("write", json!({"path": "../outside/x", "content": ""}))],
    );
    let undone = hames(&world, &["undo", "--yes"]).fails(1, "outside the project), build (it is ignored)");
    assert_has(
        &undone.stdout,
        &["cannot restore: local: it is ignored", "outside/x: it is outside", "restore edited"],
    );

    let world = World::new();
    world.write("../home/checkpoints", "not a folder");
    assert_has(
        &turn(&world, &["go"], [Answer::shell("touch x")]).stderr,
        &["undo will not cover all of this turn", "home/checkpoints/"],
    );
    hames(&world, &["undo", "--yes"]).fails(1, "cannot use the checkpoints");
}

#[test]
fn rewind_takes_back_files_or_conversation_or_both_but_not_the_bill() {
    let world = World::new();
    turn(&world, &["first"], [Answer::shell("echo 1 > f")]);
    for number in ["2", "3"] {
        turn(
            &world,
            &["--continue", &format!("turn-{number}")],
            [Answer::shell(&format!("echo {number} > f"))],
        );
    }
    hames(&world, &["rewind", "9", "--yes"]).fails(2, "its last is 3");
    let said = || {
        turn(&world, &["--continue", "next"], []);
        (
            world.read("f"),
            ["first", "turn-2", "turn-3"]
                .map(|word| world.model.last().texts("user").concat().contains(word)),
        )
    };
    hames(&world, &["rewind", "3", "--only", "files", "--yes"]).ok();
    assert_eq!(said(), ("2\n".into(), [true; 3]));
    hames(&world, &["rewind", "3", "--only", "conversation", "--yes"]).ok();
    assert_eq!(said(), ("2\n".into(), [true, true, false]));
    hames(&world, &["rewind", "2", "--yes"]).ok();
    assert_eq!(said(), ("1\n".into(), [true, false, false]));
    world.exec(&["--continue", "--budget-tokens", "2000", "go"]).fails(3, "990 tokens spent");
}

#[test]
fn deleting_a_session_deletes_what_only_its_checkpoints_held() {
    let world = World::new();
    let blobs = || world.sh("find ../home/checkpoints -path '*/objects/*' -type f | wc -l").trim().to_owned();
    turn(&world, &["go"], [Answer::shell("echo private > f"), Answer::shell("rm f")]);
    let first = world.session();
    turn(&world, &["go"], [Answer::shell("echo other > g")]);
    assert_eq!(blobs(), "2");
    world.sessions(&["delete", &first]).ok();
    assert_eq!(blobs(), "1");
    world.sessions(&["delete", &world.session()]).ok();
    assert!(names(&world.home.join("checkpoints")).is_empty());
}
