//! Agents that edit copies of the project.

use super::*;

fn worktrees(world: &World) -> usize {
    world.sh("git worktree list").lines().count() - 1
}

#[test]
fn of_three_agents_the_clean_ones_merge_and_a_conflict_overwrites_nothing() {
    let (world, start) = (
        repository(),
        "sed -i s/9/mine/ a.txt; echo new > untracked; git add untracked; echo key > ignored-key; echo x > ignored-other; echo loose > loose",
    );
    world.sh(start);
    let place = meeting_place(&world);
    // Each waits for the others, so that all start from the same files.
    let edit = |name: &str, change: &str| {
        Answer::shell(&format!(
            "cat untracked loose ignored-* ready; touch {place}/{name}; until [ $(ls {place} | wc -l) = 3 ]; do sleep 0.02; done; {change}"
        ))
    };
    let all = ["one", "two", "far"].iter().fold(Answer::text(""), |all, name| {
        all.and("agent", json!({"prompt": format!("#{name}"), "worktree": true}))
    });
    let far = edit("far", "sed -i s/5/far/ a.txt; printf '\\0\\1' > 'b c.bin'; rm loose");
    scripts(
        &world,
        &[
            ("top", &[all]),
            ("one", &[edit("one", "sed -i s/1/one/ a.txt")]),
            ("two", &[edit("two", "sed -i s/1/two/ a.txt"), Answer::shell("sleep 2")]),
            ("far", &[far]),
        ],
    );
    let settings =
        "parts.tool.agent={worktree_setup='echo set-up > ignored-ready', worktree_copy=['ignored-key']}";
    world.exec(&["--add-dir", &place, "--set", settings, "#top"]).ok();
    assert_has(&results_of(&world, "one")[0], &["new\nloose\nkey\nset-up\n"]);

    let reports = results_of(&world, "top");
    let (kept, lost) = if reports[0].contains("done; merged a.txt") { ("one", 1) } else { ("two", 0) };
    assert_eq!(
        (world.read("a.txt"), world.read("b c.bin"), world.exists("loose")),
        (format!("{kept}\n2\n3\n4\nfar\n6\n7\n8\nmine\n"), "\0\u{1}".into(), false)
    );
    assert_has(&reports[lost], &["conflict; nothing was merged", "the same lines of a.txt"]);
    let path = reports[lost].split("is kept in ").nth(1).unwrap().lines().next().unwrap();
    assert!(fs::read_to_string(format!("{path}/a.txt")).unwrap().starts_with(["one", "two"][lost]));
    assert_eq!(
        (worktrees(&world), world.sh("git log --oneline --all | wc -l; git diff --cached --name-only")),
        (1, "1\nuntracked\n".into())
    );
    run(&mut world.hames(&["undo", "--yes"])).ok();
    assert!(world.read("a.txt").starts_with("1\n2\n3\n4\n5\n") && world.exists("loose"));
}

#[test]
fn changes_that_pass_alone_and_fail_together_are_not_merged() {
    let world = repository();
    let place = meeting_place(&world);
    let top = [
        agent(
            json!({"prompt": "#child", "worktree": true, "verify": "! (test -e left && test -e right)", "background": true}),
        ),
        Answer::shell(&format!("until [ -e {place}/made ]; do sleep 0.02; done; touch left {place}/go")),
        Answer::text("waiting"),
    ];
    scripts(
        &world,
        &[
            ("top", &top),
            (
                "child",
                &[Answer::shell(&format!(
                    "touch right {place}/made; until [ -e {place}/go ]; do sleep 0.02; done"
                ))],
            ),
        ],
    );
    world.exec(&["--add-dir", &place, "#top"]).ok();
    assert_has(
        record(&world, "general-1")["detail"].as_str().unwrap(),
        &["fails with its changes and the project's together"],
    );
    assert!(world.exists("left") && !world.exists("right"));
}

#[test]
fn a_worktree_is_bound_by_the_projects_rules_and_cannot_write_in_the_project() {
    let world = repository();
    let child = [
        Answer::call("write", json!({"path": "a.txt", "content": ""})),
        Answer::shell(&format!("echo x > {}/direct", world.project.display())),
        Answer::shell("touch fine"),
    ];
    scripts(&world, &[("top", &[agent(json!({"prompt": "#child", "worktree": true}))]), ("child", &child)]);
    world.exec(&["--deny", "write(a.txt)", "#top"]).ok();
    assert_has(&results_of(&world, "child")[0], &["Denied"]);
    assert!(world.exists("fine") && !world.exists("direct") && worktrees(&world) == 0);

    let world = World::new();
    fs::remove_dir(world.project.join(".git")).unwrap();
    assert_has(
        &world.result("agent", json!({"prompt": "x", "worktree": true})),
        &["worktrees need a git repository"],
    );
}

#[test]
fn the_cheapest_attempt_that_passes_is_kept() {
    let world = repository();
    let mut started = 0;
    world.model.answer_with(move |request| match (script_of(request).0.as_str(), request.results().len()) {
        ("top", 0) => agent(json!({"prompt": "#try", "attempts": 3, "verify": "grep -q pass result"})),
        ("try", 0) => {
            started += 1;
            let (word, tokens) = [("pass-dear", 9_000), ("fail-free", 1), ("pass-cheap", 2_000)][started - 1];
            Answer::shell(&format!("echo {word} > result")).using(tokens, 10)
        }
        _ => Answer::text("done"),
    });
    world.exec(&["#top"]).ok();
    assert_eq!((world.read("result").as_str(), worktrees(&world)), ("pass-cheap\n", 0));
}

#[test]
fn a_top_level_session_gets_a_worktree_and_finds_it_again() {
    let world = repository();
    world.sh("echo mine >> a.txt");
    world.model.will([Answer::shell("git branch --show-current; tail -n 1 a.txt; echo one > own")]);
    let flags = ["--worktree", "try", "--set", "parts.tool.agent.worktree_setup=echo x >> ignored-runs"];
    world.exec(&[&flags[..], &["go"]].concat()).ok();
    world.model.will([Answer::shell("cat own ignored-runs")]);
    world.exec(&[&flags[..], &["--continue", "on"]].concat()).ok();
    assert_eq!(
        (world.model.last().results(), world.exists("own")),
        (vec!["hames/try\nmine".into(), "one\nx".into()], false)
    );
}

#[test]
fn a_merge_keeps_permissions_line_ends_and_the_folder_and_loses_no_inner_repository() {
    let world = repository();
    world
        .sh("echo '* text=auto' > .gitattributes; printf 'a\\r\\nb' > windows; chmod 600 a.txt; mkdir empty");
    let inner = "git init -q lib; cd lib; touch own; git add own; git -c user.name=t -c user.email=t@example.com commit -qm x";
    let top = ["#edit", "#inner"].map(|prompt| agent(json!({"prompt": prompt, "worktree": true})));
    scripts(
        &world,
        &[
            ("top", &top),
            ("edit", &[Answer::shell("touch here; sed -i s/a/A/ ../windows; echo 10 >> ../a.txt")]),
            ("inner", &[Answer::shell(inner)]),
        ],
    );
    world.exec(&["-C", "empty", "#top"]).ok();
    assert_eq!(
        (world.read("windows").as_str(), world.sh("ls -l a.txt | cut -c 1-10; tail -n 1 a.txt").as_str()),
        ("A\r\nb", "-rw-------\n10\n")
    );
    assert_has(
        &results_of(&world, "top")[1],
        &["conflict", "repositories within it: empty/lib", "is kept in"],
    );
    assert!(world.exists("empty/here") && !world.exists("empty/lib") && worktrees(&world) == 1);
}
