//! `hames run`.

use super::*;

fn run_tasks(world: &World, more: &[&str]) -> Run {
    run(world.configure(&mut world.hames(&["run", "../tasks.toml"])).args(more))
}

#[test]
fn after_a_kill_midway_the_graph_finishes_with_no_task_done_twice() {
    let world = repository();
    let place = meeting_place(&world);
    let task = |id: &str, after: &str| {
        format!("[[task]]\nid = {id:?}\nprompt = \"#{id}\"\nworktree = true\nafter = [{after}]\n")
    };
    world.write(
        "../tasks.toml",
        [
            task("one", ""),
            task("two", ""),
            task("slow", ""),
            task("last", "\"one\", \"slow\""),
            task("never", "\"two\""),
        ]
        .concat(),
    );
    let work = |id: &str, more: &str| Answer::shell(&format!("echo {id} >> {place}/ledger; {more}"));
    let all_started = format!("until [ $(wc -l < {place}/ledger) -ge 3 ]; do sleep 0.02; done");
    let after_one = format!("until grep -q one {}/a.txt; do sleep 0.02; done", world.project.display());
    scripts(
        &world,
        &[
            ("one", &[work("one", &format!("{all_started}; sed -i s/1/one/ a.txt"))]),
            ("two", &[work("two", &format!("sed -i s/1/two/ a.txt; {after_one}"))]),
            ("slow", &[work("slow", "sed -i s/9/slow/ a.txt; sleep 300")]),
            ("last", &[work("last", "cp a.txt copy")]),
        ],
    );
    kill_when(&world, &["run", "../tasks.toml", "--add-dir", &place], "the conflict", || {
        record(&world, "two")["state"] == "conflict"
    });
    let report =
        run_tasks(&world, &["--continue", "--add-dir", &place]).fails(1, "3 of 5 tasks are done").stderr;
    assert_has(
        &report,
        &["## two: conflict", "## never: not started; blocked by two", "## last: done; merged copy"],
    );
    assert_eq!(world.sh(&format!("sort {place}/ledger")), "last\none\nslow\ntwo\n");
    assert_eq!(
        (world.read("copy"), requests_of(&world, "one").len()),
        ("one\n2\n3\n4\n5\n6\n7\n8\nslow\n".into(), 2)
    );
    assert_has(
        &requests_of(&world, "last")[0].texts("user").concat(),
        &["Report of the task one:\none ends"],
    );
    verify_all(&world);
}

#[test]
fn a_failed_task_blocks_only_its_dependants_and_is_tried_again_by_a_later_run() {
    let world = World::new();
    world.write("../tasks.toml", "\u{feff}parallel = 1\r\ntasks = [{id = 'a', prompt = '#a', verify = 'test -e ok'}, {id = 'b', prompt = '#b', after = ['a']}, {id = 'c', prompt = '#c'}]\r\n");
    scripts(&world, &[("a", &[]), ("b", &[]), ("c", &[])]);
    assert_has(
        &run_tasks(&world, &[]).fails(1, "1 of 3").stderr,
        &["## a: failed", "## b: not started; blocked by a", "## c: done"],
    );
    world.write("ok", "");
    assert_has(&run_tasks(&world, &["--continue"]).ok().stdout, &["3 of 3 tasks are done"]);
    assert_eq!(requests_of(&world, "c").len(), 1);
}

#[test]
fn a_done_task_stays_done_if_only_its_line_ends_or_its_check_change() {
    let world = World::new();
    let task =
        |check: &str| format!("[[task]]\nid = 'a'\nprompt = '''#a\nb'''\nverify = '''\ntrue\n{check}\n'''\n");
    world.write("../tasks.toml", task("true").replace('\n', "\r\n"));
    assert_has(&run_tasks(&world, &[]).ok().stderr, &["• tasks a\n"]);
    assert_has(&world.sessions(&["list"]).ok().stdout, &["A call of tasks"]);
    world.write("../tasks.toml", task("true"));
    run_tasks(&world, &["--continue"]).ok();
    world.write("../tasks.toml", task("false"));
    run_tasks(&world, &["--continue"]).ok();
    run_tasks(&world, &["--continue", "--verify", "false"]).fails(1, "`false`");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn the_exit_code_tells_a_refused_key_a_cap_and_a_profile_without_agents_from_failed_work() {
    let world = World::new();
    world.write("../tasks.toml", "task = [{id = 'a', prompt = 'x', verify = 'false'}]");
    run_tasks(&world, &["--profile", "minimal"]).fails(2, "has no agents");
    run_tasks(&world, &["--max-steps", "1"]).fails(3, "cap of 1 steps");
    world.model.will([Answer::error(401, "bad key")]);
    run_tasks(&world, &[]).fails(4, "bad key");
    world.write("../tasks.toml", "task = [{id = 'a', prompt = 'y', verify = 'false'}]");
    run_tasks(&world, &["--continue"]).fails(1, "0 of 1");
    world.model.will([Answer::error(401, "bad key")]);
    let detached = run_tasks(&world, &["--detach"]).ok().stdout;
    run(&mut world.hames(&["attach", detached.trim()])).fails(4, "bad key");
    run(&mut world.hames(&["daemon", "stop"])).ok();
}

#[test]
fn a_wrong_graph_is_refused_before_anything_runs() {
    let world = World::new();
    let task = |id: &str, after: &str| format!("[[task]]\nid = {id:?}\nprompt = 'x'\nafter = [{after:?}]\n");
    for (text, code, message) in [
        ([task("a", "b"), task("b", "c"), task("c", "b")].concat(), 2, "wait for each other: b → c → b"),
        (task("build", "biuld"), 2, "did you mean `build`?"),
        (task("a", "a").repeat(2), 2, "taken"),
        (task("a", "a").replace("after", "aftre"), 2, "tasks.toml:4: unknown field `aftre`"),
        (String::new(), 2, "Each [[task]] needs"),
        ("task = [{id = 'a', prompt = 'x', role = 'explor'}]".into(), 2, "did you mean `explore`?"),
    ] {
        world.write("../tasks.toml", text);
        run_tasks(&world, &[]).fails(code, message);
    }
    assert_eq!(world.model.requests().len(), 0);
}
