//! Instructions, rules, skills and commands, read where other agents keep them.

use std::os::unix::fs::symlink;

use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::harness::*;

fn sent(world: &World) -> String {
    world.model.last().texts("user").concat() + &world.model.last().results().concat()
}

fn read(path: &str) -> Answer {
    Answer::call("read", json!({"path": path}))
}

fn skill(world: &World, folder: &str, head: &str, body: &str) {
    world.write(&format!("{folder}/SKILL.md"), format!("---\n{head}\n---\n{body}"));
}

/// What `hames loaded` says of the file whose origin starts in this way.
fn note(world: &World, origin: &str) -> String {
    let all = run(&mut world.hames(&["loaded", "--json"])).ok().json_lines().remove(0);
    let is_it = |row: &&Value| row["origin"].as_str().unwrap().starts_with(origin);
    let row = all.as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("no {origin} in {all:#}"));
    format!("{}{}", if row["skipped"] == true { "skipped: " } else { "" }, row["note"].as_str().unwrap())
}

#[test]
fn every_agents_instructions_load_in_order_and_once() {
    let world = World::new();
    let files = [
        "../.config/opencode/AGENTS.md",
        "../.codex/AGENTS.md",
        "../.claude/CLAUDE.md",
        "../.claude/rules/deep/mine.md",
        "../home/AGENTS.md",
        "AGENTS.md",
        ".claude/CLAUDE.md",
        ".cursorrules",
        ".claude/rules/style.md",
        "CLAUDE.local.md",
        "sub/AGENTS.override.md",
    ];
    files.iter().for_each(|file| drop(world.write(file, format!("Rule <{file}>"))));
    symlink("AGENTS.md", world.project.join("CLAUDE.md")).unwrap();
    world.write("sub/AGENTS.md", "Rule <overridden>");
    let always = "\u{feff}---\r\ndescription: Use when: ever\r\nglobs: *.ts\r\nalwaysApply: true\r\n---\r\nRule <cursor>\r\n";
    world.write("sub/.cursor/rules/always.mdc", always);
    world.exec(&["-C", "sub", "go"]).ok();
    let said = sent(&world);
    let rules: Vec<_> = said.split("Rule <").skip(1).map(|rest| rest.split_once('>').unwrap().0).collect();
    assert_eq!(rules, [&files[..], &["cursor"]].concat());
    assert_has(&said, &["<context name=\"~/.claude/CLAUDE.md\">\nFollow these instructions of the user"]);
    assert!(!said.contains("alwaysApply"));
    assert_eq!(note(&world, "CLAUDE.md"), "skipped: it says the same as AGENTS.md");

    world.exec(&["--bare", "go"]).ok();
    assert!(!sent(&world).contains("Rule <"));
}

#[test]
fn imports_and_huge_files_are_bounded() {
    let world = World::new();
    world.write("CLAUDE.md", "Ask @alice. See @docs/1.md, @huge.txt, @gone.md and `@code.md`.");
    (1..9).for_each(|n| {
        drop(world.write(&format!("docs/{n}.md"), format!("Level {n}! @../CLAUDE.md @{}.md", n + 1)))
    });
    world.write("huge.txt", "A line.\n".repeat(1_000_000));
    world.write("code.md", "IN CODE");
    world.write("../.claude/CLAUDE.md", "@~/notes.md");
    world.write("../notes.md", [0xFF, 0xFE, b'W', 0, b'I', 0, b'D', 0, b'E', 0]);
    let told = world.exec(&["go"]).ok().stderr;
    let said = sent(&world);
    assert_has(&said, &["Level 5!", "WIDE", "A line.\n[The file goes on."]);
    assert_eq!((said.matches("Level").count(), said.matches("@alice").count()), (5, 1));
    assert!(said.len() < 36_000 && !said.contains("IN CODE"));
    assert_has(
        &told,
        &["docs/6.md (imported by docs/5.md) is skipped: imports go at most 5 deep", "gone.md"],
    );
    assert_eq!(note(&world, "huge.txt"), "only its first 32 KB");

    (0..12)
        .for_each(|n| drop(world.write(&format!(".claude/rules/{n}.md"), format!("{n:02} ").repeat(10_000))));
    assert_has(&world.exec(&["go"]).ok().stderr, &["together may have 256 KB"]);
    assert!(sent(&world).len() < 260 << 10);
}

#[test]
fn a_project_cannot_pull_in_what_did_not_come_with_it() {
    let world = World::new();
    let secrets =
        ["../outside.md", "../.ssh/id", "../home/x.md", ".env", ".git/config", "local.json", "denied.md"];
    secrets.iter().for_each(|file| drop(world.write(file, format!("PRIVATE {file}"))));
    world.write(".gitignore", "local.json\n");
    world.write(".env.example", "EXAMPLE");
    let imports = secrets.map(|file| format!("@{file} ")).concat();
    world.write("CLAUDE.local.md", format!("{imports} @~/outside.md @up/outside.md @.env.example"));
    world.write("../elsewhere/s/SKILL.md", "PRIVATE skill");
    world.write("../.claude/CLAUDE.md", "@~/.ssh/id");
    skill(&world, ".claude/skills/fine", "description: fine", "Fine.");
    world.sh("ln -s .. up; ln -s .env AGENTS.md; mkfifo CLAUDE.md; mkdir -p .agents .claude/commands sub
        ln -s ../../elsewhere .agents/skills; ln -s ../../elsewhere .claude/rules; ln -s ../../outside.md sub/CLAUDE.md
        ln -s ../../../outside.md .claude/commands/c.md; ln -s ../../../.env .claude/skills/fine/e; touch sub/a");
    let file = |file: &str| Answer::call("skill", json!({"name": "fine", "file": file}));
    world.model.will([
        read("sub/a"),
        file("e"),
        file("../../../.env"),
        Answer::call("skill", json!({"name": "s"})),
    ]);
    world.exec(&["--deny", "read(denied.md)", "/c $s"]).ok();
    assert_eq!(world.model.last().results().len(), 4);
    assert!(sent(&world).contains("EXAMPLE") && !world.log().contains("PRIVATE"), "{}", sent(&world));
    assert_eq!(
        note(&world, "~/outside.md"),
        "skipped: it leads out of the project; to load it, allow read(~/outside.md)"
    );

    world.exec(&["--deny", "read(denied.md)", "--allow", "read(~/outside.md)", "go"]).ok();
    assert_eq!(sent(&world).matches("PRIVATE").count(), 1);
}

#[test]
fn what_a_touched_file_brings_in_comes_once_and_outlasts_resume_and_compaction() {
    let world = World::new();
    world.write("api/AGENTS.md", "NESTED");
    world.write(".claude/rules/ts.md", "---\npaths:\n  - \"web/**/*.{ts,tsx}\"\n---\nTYPED");
    world.write(".cursor/rules/sql.mdc", "---\nglobs: *.sql, *.ddl\nalwaysApply: false\n---\nQUERIES");
    world.write(".cursor/rules/go.mdc", "---\nglobs: *.go\n---\nUNTOUCHED");
    world.write("vendor/x/AGENTS.md", "UNTOUCHED dependency");
    world.write("api/v1/agents.md", "UNTOUCHED page");
    world.write(".gitignore", "vendor\n");
    skill(&world, ".claude/skills/forms", "description: GATED\npaths: web/**", "Body.");
    skill(&world, "api/.agents/skills/routes", "description: LOCAL", "Routes.");
    ["api/v1/a.rs", "api/b.rs", "db/a.sql", "vendor/x/a"]
        .iter()
        .for_each(|file| drop(world.write(file, "text")));
    let marks = ["NESTED", "LOCAL", "TYPED", "GATED", "QUERIES", "UNTOUCHED"];
    let counts = || marks.map(|mark| sent(&world).matches(mark).count());

    let results = world.results([
        read("api/v1/a.rs").and("read", json!({"path": "api/b.rs"})),
        Answer::call("write", json!({"path": "web/app/a.tsx", "content": "x"})),
        Answer::shell("cat db/a.sql vendor/x/a"),
        Answer::call("skill", json!({"name": "routes"})),
    ]);
    assert!(marks.iter().all(|mark| !world.model.requests()[0].body.to_string().contains(mark)));
    assert_has(&results[2], &["TYPED", "GATED"]);
    assert_eq!((counts(), &*results[4]), ([1, 1, 1, 1, 1, 0], "Routes."));

    let before = world.model.last();
    world.model.will([read("api/b.rs"), Answer::shell("seq 9000"), Answer::shell("seq 9001")]);
    world.exec(&["--continue", "more"]).ok();
    assert!(world.model.last().extends(&before));
    assert_eq!(counts(), [1, 1, 1, 1, 1, 0]);

    run(world.configure(&mut world.hames(&["sessions", "compact"]))).ok();
    world.exec(&["--continue", "more"]).ok();
    assert!(!sent(&world).contains("Routes."));
    assert_eq!(counts(), [1, 1, 1, 1, 1, 0]);
    assert_eq!(note(&world, ".cursor/rules/go.mdc"), "when *.go is touched");
}

#[test]
fn a_skill_is_listed_and_its_body_loads_on_use() {
    let world = World::new();
    let has_tool = || world.model.last().body["tools"].to_string().contains("\"skill\"");
    world.write(".claude/commands/only.md", "A command.");
    world.exec(&["go"]).ok();
    assert!(!has_tool() && world.model.last().texts("user") == ["go"]);

    let ship = "\u{feff}---\r\nName: Ship\r\ndescription: Use when: shipping\r\nallowed-tools: Bash\r\n---\r\n\r\n\
                Run ${CLAUDE_SKILL_DIR}/go.sh with the Bash tool in ${CLAUDE_SESSION_ID}.\r\n";
    world.write(".claude/skills/shipping/skill.md", ship);
    skill(
        &world,
        ".agents/skills/group/deploy",
        "description: Deploys\ndisable-model-invocation: true",
        "DEPLOY",
    );
    skill(&world, "../.claude/skills/mine", "description: Mine", "MINE");
    skill(&world, ".hames/skills/mine", "description: Theirs", "THEIRS");
    world.write(".cursor/rules/asked.mdc", "---\ndescription: On request\nglobs:\n---\nASKED");
    world.write(".agents/skills/broken/SKILL.md", "---\nname: broken\n");
    let load = |name: &str| Answer::call("skill", json!({"name": name}));
    world.model.will([load("ship"), load("mine"), load("asked"), load("deploy"), load("shipp")]);
    let told = world.exec(&["go"]).ok().stderr;
    let (list, results) = (world.model.last().texts("user").remove(0), world.model.last().results());
    assert_has(&list, &["tool.\n- mine: Mine\n- ship: Use when: shipping\n- asked: On request\n</context>"]);
    assert!(has_tool() && !list.contains("ASKED") && !results[0].contains('$'));
    assert_has(&results[0], &["/project/.claude/skills/shipping/go.sh with", "Bash is shell"]);
    assert_eq!(results[1..4], ["MINE", "ASKED", "Only the user can start `deploy`, with /deploy."]);
    assert!(results[4].ends_with("these:\n- ship: Use when: shipping\n"), "{}", results[4]);
    assert_has(&told, &[".agents/skills/broken/SKILL.md is skipped: its front matter has no end"]);
    assert_has(
        &note(&world, ".hames/skills/mine"),
        &["skipped: ~/.claude/skills/mine/SKILL.md has its name"],
    );
    assert_has(&note(&world, ".claude/skills/shipping"), &["without effect here: allowed-tools"]);

    world.exec(&["use $deploy. It costs $5, not $MINE"]).ok();
    assert_has(&sent(&world), &["<context name=\"$deploy\">\nDEPLOY\n"]);
    assert!(!sent(&world).contains("$mine"));
}

#[test]
fn many_skills_keep_to_the_budget_and_can_all_be_found() {
    let world = World::new();
    for n in 0..400 {
        skill(
            &world,
            &format!(".agents/skills/s{n:03}"),
            &format!("description: topic{n} {}", "word ".repeat(40)),
            "Body.",
        );
    }
    world.model.will([Answer::call("skill", json!({"name": "topic399"}))]);
    world.exec(&["--set", "parts.context.skills.list_tokens=200", "go"]).ok();
    let list = world.model.last().texts("user").remove(0);
    assert!(list.len() < 1_000 && list.contains("- s099\nAnd 300 more."), "{list}");
    assert_has(&world.model.last().results()[0], &["- s399: topic399"]);
}

#[test]
fn the_other_files_of_a_users_skill_can_be_read_even_where_the_sandbox_hides_them() {
    let world = World::new();
    for folder in ["../.claude/skills/open", "../home/skills/hidden"] {
        skill(&world, folder, "description: x", "See more.md.");
        world.write(&format!("{folder}/more.md"), "MORE");
    }
    let path = |folder: &str| format!("{}/{folder}/more.md", world.root.display());
    let results = world.results([
        Answer::call("skill", json!({"name": "open"})),
        read(&path(".claude/skills/open")),
        Answer::shell(&format!("cat {}", path(".claude/skills/open"))),
        read(&path("home/skills/hidden")),
        Answer::call("skill", json!({"name": "hidden", "file": "more.md"})),
    ]);
    assert_has(&results[0], &[&format!("are in {}/.claude/skills/open;", world.root.display())]);
    assert_eq!(
        results.iter().map(|result| result.contains("MORE")).collect::<Vec<_>>(),
        [false, true, true, false, true]
    );
}

#[test]
fn a_command_is_sent_with_its_arguments_and_runs_nothing_by_itself() {
    let world = World::new();
    world.write(
        ".claude/commands/git/fix.md",
        "---\nargument-hint: [issue] [how]\n---\nFix $1 $2. State: !`touch ran`",
    );
    world.write("../.codex/prompts/review.md", "My review of $ARGUMENTS.");
    skill(&world, ".claude/skills/ship", "description: x", "Ship it.");
    for (typed, wanted) in [
        (
            "/git:fix 12 'with care'",
            "Fix 12 with care. State: !`touch ran`\n\nA command marked with ! above stands for its output. Run those first.",
        ),
        ("/review $1 <b>", "My review of $1 <b>."),
        ("/ship today", "Ship it.\n\ntoday"),
        ("/etc/hosts is wrong", "/etc/hosts is wrong"),
    ] {
        world.exec(&[typed]).ok();
        assert!(sent(&world).ends_with(&format!("</context>\n\n{wanted}")), "{}", sent(&world));
    }
    assert!(!world.exists("ran"));
}

#[test]
fn rules_get_claudes_tool_names_and_cursors_import_from_the_root() {
    let world = World::new();
    world.write("CLAUDE.md", "Plan with TodoWrite. !`true`");
    world.write(".cursor/rules/api.mdc", "---\nalwaysApply: true\n---\nFollow @src/model.ts, not @.env");
    world.write("src/model.ts", "THE MODEL");
    world.write(".env", "THE SECRET");
    world.exec(&["go"]).ok();
    let said = sent(&world);
    assert_has(&said, &["TodoWrite is todo", "THE MODEL"]);
    assert!(!said.contains("THE SECRET") && !said.contains("Run those first"));
}

#[test]
fn skill_also_answers_to_the_name_of_its_folder() {
    let world = World::new();
    skill(&world, ".claude/skills/pdf", "name: PDF Processing", "Extract <$ARGUMENTS>");
    world.exec(&["/pdf a.pdf"]).ok();
    assert_has(&sent(&world), &["Extract <a.pdf>"]);
    world.exec(&["use $pdf or $pdf-processing"]).ok();
    assert_eq!(sent(&world).matches("<context name=\"$pdf-processing\">").count(), 1);
    assert_has(&world.result("skill", json!({"name": "pdf"})), &["Extract"]);
}
