//! Ordinary work goes through the sandbox unasked, and what it guards stays guarded.

use std::os::unix::net::UnixListener;

use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;
use crate::kernel::{Open, runtime};

const IDENTITY: &str = "git config --global user.name t; git config --global user.email t@example.com; git config --global protocol.file.allow always";

fn inside(world: &World, args: &[&str], script: &str) -> Run {
    run(world.hames(&["sandbox"]).args(args).args(["--", script]))
}

#[test]
fn commits_work_in_a_clone_a_worktree_and_a_submodule_whose_hooks_and_configuration_stay_guarded() {
    let world = World::new();
    world.sh(&format!(
        "{IDENTITY}; git init -q ../lib; git -C ../lib commit -q --allow-empty -m a; git init -q; git submodule -q add \"$HOME/lib\" sub; \
         git commit -qm a; git worktree add -q ../tree"
    ));
    let guards = world.has_bubblewrap();
    for folder in [".", "../tree", "sub"] {
        inside(
            &world,
            &["-C", folder],
            "test -z \"$(git status --porcelain)\" && echo x > f && git add f && git commit -qm b",
        )
        .ok();
        assert_eq!(world.sh(&format!("cd {folder}; git status --porcelain; git log -1 --format=%s")), "b\n");
        let tampering =
            "touch \"$(git rev-parse --git-path hooks)/pre-commit\" || git config a.b c || echo x >> .git";
        assert!(!guards || inside(&world, &["-C", folder], tampering).code != 0, "{folder}");
    }
    assert!(
        !guards
            || inside(
                &world,
                &[],
                "git -C sub config a.b c || echo x >> sub/.git || echo x >> .git/worktrees/tree/commondir"
            )
            .code
                != 0
    );
    assert_eq!(names(&world.root), [".gitconfig", "home", "lib", "project", "tmp", "tree"]);
}

#[test]
fn neither_a_git_file_nor_a_commondir_sends_git_or_the_sandbox_elsewhere() {
    let world = World::new();
    world.write("../other/.git", "gitdir: ../project\n");
    assert_ne!(inside(&world, &["-C", "../other"], "touch ../project/x").code, 0);
    inside(&world, &[], "echo ../evil > .git/commondir").ok();
    assert!(!world.exists(".git/commondir"));
}

#[test]
fn the_git_configuration_stays_guarded_after_the_user_has_replaced_it() {
    let world = World::new();
    if !world.has_bubblewrap() {
        return;
    }
    world.sh("git init -q");
    let config = world.project.join(".git/config");
    world.model.answer_with(move |request| {
        // Twice, as the second file may get the first one's inode.
        for _ in 0..2 {
            std::fs::copy(&config, config.with_extension("lock"))
                .and_then(|_| std::fs::rename(config.with_extension("lock"), &config))
                .unwrap();
        }
        let round = request.results().len();
        if round < 10 {
            Answer::shell(&format!("echo '#{round}' >> .git/config"))
        } else {
            Answer::text("done")
        }
    });
    world.exec(&["go"]).ok();
    assert!(!world.read(".git/config").contains('#') && world.model.last().results().len() == 10);
}

#[test]
fn cargo_pytest_and_npm_run_their_tests() {
    let world = World::new();
    world.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n[dependencies]\nhex = '0.4'\n");
    world.write("src/lib.rs", "#[test] fn t() { assert_eq!(hex::encode([1]), \"01\") }");
    world.write("test_a.py", "def test(tmp_path):\n    (tmp_path / 'x').write_text('')\n");
    world.write(
        "package.json",
        r#"{"scripts": {"test": "node -e \"require('fs').mkdtempSync(require('os').tmpdir() + '/x')\""}}"#,
    );
    for (tool, script) in
        [("cargo", "cargo test --offline"), ("pytest", "pytest -q"), ("npm", "npm test && npm cache verify")]
    {
        let mut command = world.hames(&["sandbox", "--", script]);
        // The tester's own toolchains and downloads, which are read-only in there.
        command.envs(
            ["HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"]
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        program(tool).map(|_| run(&mut command).ok());
    }
}

#[test]
fn a_secret_file_is_revealed_by_nothing_and_its_neighbours_need_no_prompt() {
    let world = World::new();
    world.write("api/.env", "foo=hush\n");
    world.write("api/.env.example", "foo=\n");
    world.sh("ln -s api/.env link");
    let mut reply =
        Answer::call("read", json!({"path": "api/.env.example"})).and("grep", json!({"pattern": "foo"}));
    reply = ["api/.env", "link"].iter().fold(reply, |reply, path| {
        reply.and("read", json!({"path": path})).and("grep", json!({"pattern": "foo", "path": path}))
    });
    let commands = [
        "grep -r foo .",
        "cat api/.env link",
        "ln api/.env hard; cp api/.env copy; mv api moved; cat hard copy",
        "cat moved/.env",
    ];
    reply = commands
        .iter()
        .filter(|_| world.has_bubblewrap())
        .fold(reply, |reply, command| reply.and("shell", json!({"command": command})));
    world.model.will([
        reply.clone(),
        Answer::text("done"),
        Answer::call("grep", json!({"pattern": "foo"})).and("read", json!({"path": "link"})),
    ]);
    world.exec(&["--deny", "read(**/.env)", "go"]).ok();
    let results = world.model.last().results();
    assert!(
        results.iter().take(2).chain(results.get(6)).all(|result| result.contains("foo=")),
        "{results:#?}"
    );
    world.exec(&["--continue", "--mode", "full", "--deny", "read(**/.env)", "go"]).ok();
    assert!(!world.log().contains("hush"));
}

#[test]
fn a_home_folder_as_the_project_keeps_its_credentials_and_the_configuration_guarded() {
    let world = World::new();
    if world.has_bubblewrap() {
        world.sh("cd; mkdir .ssh; echo key > .ssh/id_dummy; touch .bashrc");
        let mut command = world.hames(&["sandbox", "-C", "..", "--", "touch fine; cat .ssh/id_dummy; echo x >> .bashrc; mv .config c; echo x > .config/hames/config.toml"]);
        assert!(!run(command.env_remove("HAMES_HOME")).stdout.contains("key"));
        assert_eq!(
            (world.exists("../fine"), world.read("../.bashrc"), world.exists("../.config/hames/config.toml")),
            (true, String::new(), false)
        );
    }
}

#[test]
fn a_repository_left_in_a_shared_folder_does_not_widen_the_project() {
    let world = World::new();
    world.sh("mkdir mine; chmod 1777 .");
    run(&mut world.hames(&["sandbox", "-C", "mine", "--", "touch inside ../outside"]));
    assert_eq!((world.exists("mine/inside"), world.exists("outside")), (true, false));
}

#[test]
fn without_a_backend_exec_stops_before_any_request_and_names_the_remedies() {
    let world = World::new();
    let none = ["--set", "parts.env.namespaces=false", "--set", "parts.env.landlock_abi=0"];
    assert_has(
        &world.exec(&[&none[..], &["go"]].concat()).fails(2, "no sandbox works here").stderr,
        &["bubblewrap", "Landlock", "--mode full"],
    );
    assert!(world.model.requests().is_empty() && world.session_ids().is_empty());
    world.model.will([Answer::shell("touch x")]);
    assert_has(
        &world.exec(&[&none[..], &["--mode", "plan", "go"]].concat()).ok().stderr,
        &["plan mode runs no commands"],
    );
    assert!(!world.exists("x"));
    assert_has(
        &world.exec(&[&none[..], &["--mode", "full", "go"]].concat()).ok().stderr,
        &["no sandbox in full mode"],
    );
}

#[test]
fn a_backend_is_tested_once_and_one_that_fails_the_test_is_passed_over() {
    let world = World::new();
    let remembered = || world.home.join("sandbox").metadata().unwrap().modified().unwrap();
    inside(&world, &[], "true").ok();
    let first = remembered();
    assert_eq!((inside(&world, &[], "exit 7").code, remembered()), (7, first));

    // Where no further user namespace can be made, as in most containers.
    let script = format!("echo 0 > /proc/sys/user/max_user_namespaces && exec {BINARY} sandbox --json");
    let confined =
        program("unshare").map(|_| run(world.command("unshare").args(["-Ur", "sh", "-c", &script])));
    if let Some(confined) =
        confined.filter(|confined| has("user namespace or Landlock", !confined.stdout.is_empty()))
    {
        assert_has(&confined.stdout, &[r#""backend":"landlock""#, r#""own_loopback":false"#]);
        assert_has(&confined.stderr, &["cannot keep commands from git's hooks"]);
    }
}

#[test]
fn a_command_that_kills_the_sandbox_gets_a_new_one_and_no_more_rights() {
    let world = World::new();
    let results =
        world.results([Answer::shell("kill -9 $PPID; sleep 300"), Answer::shell("touch ../out; echo alive")]);
    assert!(
        results[0].starts_with("TOOL_OUTCOME_UNKNOWN")
            && results[1].contains("alive")
            && !world.exists("../out"),
        "{results:?}"
    );
}

#[tokio::test]
async fn a_lost_sandbox_starts_again_after_another_programs_socket_has_gone() {
    let world = World::new();
    let socket = world.root.join("daemon.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    let open = Open::new(&world, runtime(&world), json!({})).await;
    for command in ["true", "kill -9 $PPID; sleep 300", "echo alive > out"] {
        world.model.will([Answer::shell(command)]);
        open.start("go").await;
        open.until("turn.ended").await;
        open.wait().await;
        let _ = std::fs::remove_file(&socket);
    }
    assert_eq!(world.read("out"), "alive\n", "{:?}", world.model.last().results());
}

#[test]
fn a_grant_for_the_git_configuration_or_for_a_new_path_works() {
    let world = World::new();
    world.sh("git init -q; git config extensions.worktreeConfig true");
    assert!(
        !world.has_bubblewrap()
            || inside(&world, &[], "git remote add a b || echo x > .git/config.worktree").code != 0
    );
    inside(&world, &["--allow", "write(.git/config)"], "git remote add c d").ok();
    inside(
        &world,
        &["--allow", "write(../new.txt)", "--allow", "write(~/made/)"],
        "echo x > ../new.txt && touch ../made/x",
    )
    .ok();
    assert!(
        world.result("write", json!({"path": ".hames/config.toml", "content": ""})).starts_with("Denied")
    );
}

#[test]
fn without_a_loopback_of_its_own_a_test_reaches_its_server_only_with_all_ports() {
    let (world, flags) = (World::new(), ["--set", "parts.env.namespaces=false"]);
    let script = "perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => \"127.0.0.1\", Listen => 1); IO::Socket::INET->new(\"127.0.0.1:\" . $s->sockport) or die \"connect: $!\"'";
    if has("Landlock with TCP rules", inside(&world, &flags, "test -n \"$HTTP_PROXY\"").code == 0) {
        assert_has(&inside(&world, &flags, script).stderr, &["it needs unsandboxed"]);
        inside(&world, &[&flags[..], &["--allow", "port(*)"]].concat(), script).ok();
    }
}
