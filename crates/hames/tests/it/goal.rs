//! `--goal`.

use hames_testkit::Answer;

use crate::harness::*;

#[test]
fn a_goal_outlasts_a_cap_a_compaction_and_a_kill_and_ends_when_its_check_passes() {
    let world = World::new();
    let round = |number: u32| [Answer::shell(&format!("echo {number} >> work")), Answer::text("I give up")];
    world.model.will((0..6).flat_map(round));
    world.exec(&["--goal", "test -e reached", "--max-steps", "12", "paint the fence"]).fails(3, "12 steps");
    world.model.will([Answer::text("a summary")]);
    run(world.configure(&mut world.hames(&["sessions", "compact"]))).ok();

    world.model.will([Answer::shell("touch started; sleep 300")]);
    let mut hames = world.agent(&["--continue"]).spawn().unwrap();
    until("the call", || world.exists("started"));
    hames.kill().unwrap();
    hames.wait().unwrap();
    world.model.will([Answer::text("too early"), Answer::shell("touch reached")]);
    assert_eq!(world.exec(&["--continue"]).ok().stdout, "done\n");
    assert_has(
        &world.model.last().texts("user").concat(),
        &[
            "is reached when `test -e reached` succeeds. It is checked whenever you stop.\npaint the fence",
            "The goal is not reached",
        ],
    );
    world.sh("rm reached");
    world.exec(&["--continue", "something else"]).ok();
}

#[test]
fn a_goal_without_progress_stops_though_its_checks_times_differ() {
    let world = World::new();
    world.model.will((0..20).flat_map(|_| [Answer::shell("touch same"), Answer::text("done")]));
    world.exec(&["--goal", "echo 2 failed in 0.$RANDOM\\s; false", "go"]).fails(3, "nothing new tried");
    assert_eq!(world.model.requests().len(), 8);
    world.model.will([]);
    world.exec(&["--continue", "--goal", "", "never mind"]).ok();
}
