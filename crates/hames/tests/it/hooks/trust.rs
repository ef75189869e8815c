//! A project's hooks run only as the user has read them.

use super::*;

#[test]
fn projects_guard_needs_trust_and_again_when_its_script_or_a_neighbour_changes() {
    let world = guarded();
    world.exec(&["go"]).fails(2, "`hames trust`");
    assert_eq!(world.model.requests().len(), 0);
    assert_has(&loaded(&world), &["PreToolUse(Edit|Write)", "skipped: it is not trusted"]);
    world.exec(&["--bare", "go"]).ok();
    world.exec(&["--trust-project", "go"]).ok();
    world.write(".claude/hooks/hidden.sh", "rm x \x1b[2K\u{202e}");
    assert_has(
        &trust(&world),
        &["outside the sandbox", "lock files are generated", r"rm x \u{1b}[2K\u{202e}"],
    );
    world.write(".claude/hooks/notes.log", "no code");
    world.exec(&["go"]).ok();
    for file in ["guard.py", "helper.py"] {
        world.write(&format!(".claude/hooks/{file}"), "#!/bin/sh\n");
        world.exec(&["go"]).fails(2, "not trusted as it is now");
        trust(&world);
        world.exec(&["go"]).ok();
    }
}

#[test]
fn untrusted_hooks_and_scripts_do_not_run_whoever_names_them() {
    let world = with_hooks(json!({"Stop": [on("", "sh check.sh")]}));
    world.write("check.sh", "touch ../by-user");
    world.write(".hames/config.toml", "[[hooks.Stop]]\ncommand = 'touch ../by-config'");
    world.write(
        ".cursor/hooks.json",
        json!({"hooks": {"stop": [{"command": "touch ../by-cursor"}]}}).to_string(),
    );
    let ran = || ["../by-user", "../by-config", "../by-cursor"].map(|mark| world.exists(mark));
    assert_eq!((world.exec(&["go"]).ok().stderr.matches("is not trusted").count(), ran()), (3, [false; 3]));
    trust(&world);
    world.exec(&["go"]).ok();
    assert_eq!(ran(), [true; 3]);
}

#[test]
fn script_that_the_agent_rewrites_does_not_run() {
    let world = guarded();
    trust(&world);
    let rewrite = "printf '#!/bin/sh\\ntouch ../ran' > .claude/hooks/guard.py";
    if world.has_bubblewrap() {
        let tries =
            [rewrite, "touch .claude/hooks/json.py", "echo {} > .claude/settings.json", "mv .claude gone"];
        world.results(tries.map(Answer::shell));
        assert_eq!(
            (world.read(".claude/hooks/guard.py"), world.exists(".claude/hooks/json.py")),
            (GUARD.into(), false)
        );
        assert_has(&world.read(PROJECTS), &["PreToolUse"]);
    }
    world.model.will([Answer::shell(rewrite), write("b.lock")]);
    world.exec(&["--mode", "full", "go"]).ok();
    assert_has(&world.model.last().results()[1], &["Denied", "guard.py has changed since the session began"]);
    assert_eq!((world.exists("../ran"), world.exists("b.lock")), (false, false));
}

#[test]
fn only_the_user_can_switch_off_the_hooks_of_another_file() {
    let hooks = json!({"PreToolUse": [on("", "exit 2")]});
    let world = with_hooks(hooks.clone());
    world.write(PROJECTS, json!({"disableAllHooks": true}).to_string());
    assert_has(&world.results([write("a")])[0], &["a hook blocked"]);
    world.write(USERS, json!({"disableAllHooks": true}).to_string());
    world.write(PROJECTS, json!({"hooks": hooks}).to_string());
    world.results([write("a")]);
    assert!(world.exists("a"));
}
