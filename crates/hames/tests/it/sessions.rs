//! `hames sessions`, `--continue` and `--resume`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::harness::*;
use crate::images::png;

fn rows(world: &World, args: &[&str], field: &str) -> Vec<Value> {
    let rows: Vec<Value> =
        serde_json::from_str(&world.sessions(&[args, &["--json"]].concat()).ok().stdout).unwrap();
    rows.iter().map(|row| row[field].clone()).collect()
}

#[test]
fn resume_and_fork_keep_the_prefix_though_tools_and_instructions_change() {
    let world = World::new();
    world.write("AGENTS.md", "Use tabs.");
    world.results([Answer::shell("echo one")]);
    let first = world.model.last();
    world.write("AGENTS.md", "Use spaces.");
    world.write("new-file", "");
    let changes = [
        "--set",
        "parts.tool.edit.enabled=false",
        "--set",
        "parts.tool.apply_patch.exposure=direct",
        "--set",
        "parts.context.prompt.text=Other",
    ];
    world.exec(&[&changes[..], &["--continue", "more"]].concat()).ok();
    let resumed = world.model.last();
    assert!(resumed.extends(&first));
    assert_has(
        &resumed.texts("user")[1],
        &["Use spaces.", "edit is no longer available", "apply_patch is available"],
    );

    let parent = world.session();
    let fork = world.sessions(&["fork"]).ok().stdout;
    world.sessions(&["delete", &parent]).ok();
    assert_eq!(world.events("session.created")[0]["parent"]["id"], parent);
    assert!(!world.exec(&["--resume", &fork[..6].to_uppercase(), "on"]).ok().stderr.contains("changed"));
    assert!(world.model.last().extends(&resumed));
}

#[test]
fn a_session_resumes_by_id_from_anywhere_after_its_folder_is_renamed() {
    let world = World::new();
    world.exec(&["first"]).ok();
    let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(90 * 86_400);
    fs::File::open(world.log_path()).unwrap().set_modified(long_ago).unwrap();
    let from = |folder| {
        world.model.will([Answer::shell("pwd")]);
        let resumed = run(world.agent(&["--resume", &world.session()]).current_dir(folder)).ok();
        (world.model.last().results().pop().unwrap(), resumed.stderr.contains("is gone"))
    };
    assert_eq!(from(&world.root), (world.project.display().to_string(), false));
    let renamed = world.root.join("renamed");
    fs::rename(&world.project, &renamed).unwrap();
    assert_eq!(from(&renamed), (renamed.display().to_string(), true));
    run(world.agent(&["--continue"]).current_dir(&renamed)).ok();
}

#[test]
fn resume_uses_the_logged_model_unless_the_log_came_from_elsewhere() {
    let world = World::new();
    world.exec(&["--context-window", "9000", "--set", "parts.model.body.temperature=0.5", "first"]).ok();
    run(world.hames(&["exec", "--continue"]).env("HAMES_API_KEY", KEY)).ok();
    assert_eq!(
        (world.model.last().body["temperature"].clone(), world.events("model.set").len()),
        (json!(0.5), 1)
    );

    let other = World::new();
    run_with_input(
        &mut other.hames(&["sessions", "import", "-"]),
        world.sessions(&["export"]).ok().stdout.as_bytes(),
    )
    .ok();
    run(other.hames(&["exec", "--resume", &world.session()]).env("HAMES_API_KEY", KEY))
        .fails(2, "no model is configured");
    assert_eq!(world.model.requests().len(), 2);
}

#[test]
fn twenty_instances_at_once_lose_nothing_and_leave_the_configuration_alone() {
    let world = World::new();
    let config = "# by hand\nmax_steps   = 7\n";
    fs::write(world.home.join("config.toml"), config).unwrap();
    let start = |number| {
        [
            world.agent(&[&format!("task-{number}")]).spawn().unwrap(),
            world.hames(&["sessions", "list"]).spawn().unwrap(),
        ]
    };
    (0..20).flat_map(start).collect::<Vec<_>>().into_iter().for_each(|child| drop(finish(child).ok()));
    let mut titles: Vec<_> = rows(&world, &["list"], "title").iter().map(Value::to_string).collect();
    titles.sort();
    titles.dedup();
    assert_eq!((titles.len(), rows(&world, &["search", "task-"], "seq").len()), (20, 20));
    assert_eq!(fs::read_to_string(world.home.join("config.toml")).unwrap(), config);
    world.exec(&["--continue"]).ok();
}

#[test]
fn lists_and_search_survive_a_lost_or_damaged_index() {
    let world = World::new();
    world.model.will([Answer::shell("echo $((6*7)) 解析エラー in parse_invoice")]);
    world.exec(&["Mend the \"parser\"\nplease"]).ok();
    let index = world.home.join("index-1.sqlite");
    let harms: [&dyn Fn(); 3] =
        [&|| (), &|| fs::remove_file(&index).unwrap(), &|| fs::write(&index, [7; 9000]).unwrap()];
    for harm in harms {
        harm();
        assert_eq!(rows(&world, &["list"], "title"), ["Mend the \"parser\""]);
        assert_eq!(
            rows(&world, &["search", "INVOICE", "42", "エラー"], "excerpt"),
            ["42 解析エラー in parse_invoice"]
        );
        assert_eq!(rows(&world, &["search", "\"parser\" OR NEAR(x *"], "seq").len(), 0);
    }
    assert_eq!(rows(&world, &["list", "-C", "../tmp"], "title").len(), 0);
    fs::remove_dir_all(world.home.join("latest")).unwrap();
    world.exec(&["--continue", "afterwards"]).ok();
    assert_eq!(rows(&world, &["search", "afterwards"], "session"), [world.session()]);
}

#[test]
fn an_export_imports_byte_for_byte_however_it_was_saved() {
    let world = World::new();
    world.write("a.png", png(8, 8));
    world.exec(&["--image", "a.png", "look é"]).ok();
    let export = world.sessions(&["export"]).ok().stdout;
    let windows = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [export.as_bytes(), export.trim_end().as_bytes(), windows.as_bytes(), &utf16] {
        let other = World::new();
        other.write("saved", saved);
        assert_eq!(other.sessions(&["import", "saved"]).ok().stdout.trim(), world.session());
        assert_eq!(other.sessions(&["export", &world.session()]).ok().stdout, export);
        other.sessions(&["import", "saved"]).fails(1, "already exists");
        assert_eq!(other.log(), world.log());
    }
}

#[test]
fn a_changed_or_cut_export_imports_nothing() {
    let (world, other) = (World::new(), World::new());
    world.exec(&["pay 10"]).ok();
    let export = world.sessions(&["export"]).ok().stdout;
    let cases = [
        (export.replace("pay 10", "pay 99"), "line 4: event 4 does not follow"),
        (export[..export.len() - 9].into(), "not a whole event"),
        (export.replace("\"format\":1", "\"format\":2"), "update hames"),
        ("hello".into(), "not the start of a session"),
    ];
    for (text, message) in cases {
        run_with_input(&mut other.hames(&["sessions", "import", "-"]), text.as_bytes()).fails(1, message);
        assert_eq!(other.session_ids().len(), 0);
    }
}

#[test]
fn deleting_removes_the_text_from_the_index_and_a_blob_with_its_last_user() {
    let world = World::new();
    world.write("a.png", png(8, 8));
    world.exec(&["--image", "a.png", "confidential"]).ok();
    let first = world.session();
    assert_eq!(fs::metadata(world.log_path()).unwrap().permissions().mode() & 0o077, 0);
    let fork = world.sessions(&["fork"]).ok().stdout;
    assert_eq!(rows(&world, &["search", "confidential"], "seq").len(), 2);
    world.sessions(&["delete", &first, "zzz"]).fails(2, "there is no session");
    world.sessions(&["delete", ""]).fails(2, "give more of the id");
    world.sessions(&["delete", &first]).ok();
    assert_eq!(names(&world.home.join("blobs")).len(), 1);
    world.sessions(&["delete", fork.trim()]).ok();
    assert_eq!((names(&world.home.join("blobs")).len(), world.session_ids().len()), (0, 0));
    assert!(
        !String::from_utf8_lossy(&fs::read(world.home.join("index-1.sqlite")).unwrap())
            .contains("confidential")
    );
    world.exec(&["--continue"]).fails(2, "no session has worked in");
}
