//! Changing files: every other byte stays, and nobody's work is lost.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::harness::*;

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!({"path": path, "old_string": old, "new_string": new})
}

fn patch(body: &str) -> Value {
    json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch\n")})
}

/// The result and the file's bytes after one call on a file `f` with these bytes.
fn changed(bytes: &[u8], tool: &str, arguments: Value) -> (String, Vec<u8>) {
    let world = World::new();
    let path = world.write("f", bytes);
    let results = world.results([Answer::call("read", json!({"path": "f"})), Answer::call(tool, arguments)]);
    (results[1].clone(), fs::read(path).unwrap())
}

#[test]
fn lf_text_matches_mixed_endings_and_new_lines_copy_their_neighbours() {
    let (before, after) = (b"one\ntwo\r\nthree\r\nfour", b"one\ntwo\r\nnew\r\nthree\r\nFOUR");
    assert_eq!(changed(before, "edit", edit("f", "two\nthree\nfour", "two\nnew\nthree\nFOUR")).1, after);
    assert_eq!(
        changed(before, "apply_patch", patch("*** Update File: f\n@@\n two\n+new\n three\n-four\n+FOUR")).1,
        after
    );
    assert_eq!(
        changed(before, "write", json!({"path": "f", "content": "one\ntwo\nnew\nthree\nFOUR"})).1,
        after
    );
}

#[test]
fn an_edit_lands_in_any_encoding_and_every_other_byte_stays() {
    let utf16 = |text: &str, to: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(to).collect::<Vec<_>>();
    type Encode<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let encodings: [Encode; 5] = [
        &|word| format!("\u{feff}é {word}\r\n").into(),
        &|word| utf16(&format!("\u{feff}é🦀 {word}\r\n"), u16::to_le_bytes),
        &|word| utf16(&format!("\u{feff}é🦀 {word}\n"), u16::to_be_bytes),
        &|word| [b"caf\xE9 ", word.as_bytes(), b" \x80\n"].concat(),
        &|word| [b"\xD6\xD0\xCE\xC4 ", word.as_bytes(), b" \xC4\xA3\x81\x40"].concat(),
    ];
    for encode in encodings {
        assert_eq!(changed(&encode("old"), "edit", edit("f", "old", "newer")).1, encode("newer"));
    }
}

#[test]
fn unknown_bytes_can_be_copied_and_text_that_cannot_be_represented_is_refused() {
    let before = b"caf\xE9 old\n";
    assert_eq!(changed(before, "edit", edit("f", "caf⟨E9⟩ old", "new caf⟨E9⟩")).1, b"new caf\xE9\n");
    for (tool, arguments) in
        [("edit", edit("f", "old", "né")), ("write", json!({"path": "f", "content": "caf\u{fffd} new\n"}))]
    {
        let (result, bytes) = changed(before, tool, arguments);
        assert_has(&result, &["not UTF-8", "cannot be written"]);
        assert_eq!(bytes, before);
    }
}

#[test]
fn spaces_match_tabs_loosely_and_the_tabs_are_kept() {
    let (result, bytes) = changed(
        b"all:\n\tcc a.c\n\tstrip a\n",
        "edit",
        edit("f", "    cc a.c\n    strip a", "    cc -O2 a.c\n    strip a\n    ls"),
    );
    assert_eq!(bytes, b"all:\n\tcc -O2 a.c\n\tstrip a\n\tls\n");
    assert_has(&result, &["loose"]);
}

#[test]
fn no_match_shows_the_nearest_text_and_several_show_their_lines() {
    let text = format!("x = 1\n{}\tlet total = sum(items);  \nx = 1\nx = 1\n", "filler\n".repeat(40));
    let (result, bytes) = changed(text.as_bytes(), "edit", edit("f", "let total = sum(item);", "y"));
    assert_has(&result, &["lines 40-44", "→let total = sum(items);··"]);
    assert_eq!(bytes, text.as_bytes());
    let (result, bytes) = changed(text.as_bytes(), "edit", edit("f", "x = 1", "y"));
    assert_has(&result, &["3 times, at lines 1, 43, 44"]);
    assert_eq!(bytes, text.as_bytes());
    assert_has(&changed(b"a\n", "edit", edit("f", "a", "a")).0, &["nothing was changed"]);
    assert_eq!(
        changed(
            b"a a\n",
            "edit",
            json!({"path": "f", "old_string": "a", "new_string": "b", "replace_all": true})
        )
        .1,
        b"b b\n"
    );
}

#[test]
fn links_and_modes_survive_an_edit() {
    let world = World::new();
    let script = world.write("run.sh", "one\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    symlink("run.sh", world.project.join("soft")).unwrap();
    fs::hard_link(world.write("data", "one\n"), world.project.join("hard")).unwrap();
    world.results([
        Answer::call("edit", edit("soft", "one", "two")).and("edit", edit("hard", "one", "three"))
    ]);
    assert_eq!((world.read("run.sh"), world.read("data")), ("two\n".into(), "three\n".into()));
    assert!(world.project.join("soft").is_symlink());
    assert_eq!(
        (
            fs::metadata(script).unwrap().mode() & 0o777,
            fs::metadata(world.project.join("hard")).unwrap().nlink()
        ),
        (0o755, 2)
    );
}

#[test]
fn permission_is_judged_on_the_resolved_path_even_of_a_link_made_in_the_same_reply() {
    let world = World::new();
    let outside = world.write("../outside/file", "old\n");
    symlink(&outside, world.project.join("link")).unwrap();
    symlink("../outside/new", world.project.join("dangling")).unwrap();
    let write = |path| json!({"path": path, "content": "x"});
    let reply = Answer::call("edit", edit("link", "old", "new"))
        .and("write", write("dangling"))
        .and("write", write("a/../../outside/new"));
    let results = world.results([reply
        .and("shell", json!({"command": "ln -s ../outside fresh"}))
        .and("write", write("fresh/new"))]);
    assert_eq!(
        results.iter().map(|result| result.contains("which the sandbox does not give")).collect::<Vec<_>>(),
        [true, true, true, false, true]
    );
    assert_eq!((world.read("../outside/file").as_str(), world.exists("../outside/new")), ("old\n", false));

    world.model.will([Answer::call("edit", edit("link", "old", "new"))]);
    world.exec(&["--add-dir", "../outside", "go"]).ok();
    assert_eq!(world.read("../outside/file"), "new\n");
}

#[test]
fn a_write_over_the_users_later_save_is_refused_with_the_diff() {
    let world = World::new();
    let path = world.write("f", "one\ntwo\n");
    world.results([Answer::call("read", json!({"path": "f"}))]);
    fs::write(&path, "one\ntwo\nthe user's\n").unwrap();
    // An edit elsewhere in the file does not make the user's line known.
    world.model.will([
        Answer::call("edit", edit("f", "one", "1")),
        Answer::call("write", json!({"path": "f", "content": "1\n2\n"})),
    ]);
    world.exec(&["--continue"]).ok();
    assert_has(&world.model.last().results()[2], &["changed on disk", "-the user's"]);
    assert_eq!(world.read("f"), "1\ntwo\nthe user's\n");
}

#[test]
fn a_touch_or_the_agents_own_change_is_no_conflict() {
    let world = World::new();
    world.write("notes", "one\n");
    let results = world.results([
        Answer::call("read", json!({"path": "notes"})),
        Answer::shell("touch -t 200101010000 *"),
        Answer::call("edit", edit("notes", "one", "two")),
        Answer::shell("echo three >> notes"),
        Answer::call("write", json!({"path": "notes", "content": "four\n"})),
    ]);
    assert_eq!((&*results[4], &*world.read("notes")), ("Replaced notes.", "four\n"));
}

#[test]
fn an_unread_file_is_shown_instead_of_overwritten_and_the_second_try_lands() {
    let world = World::new();
    world.write("f", "precious\n");
    let write = |content| Answer::call("write", json!({"path": "f", "content": content}));
    assert_has(
        &world.results([write("new\n"), write("precious\nnew\n")])[0],
        &["Nothing was written", "precious"],
    );
    assert_eq!(world.read("f"), "precious\nnew\n");
}

#[test]
fn six_edits_to_one_file_under_several_names_apply_in_order() {
    let world = World::new();
    fs::hard_link(world.write("sub/f", "0\n"), world.project.join("hard")).unwrap();
    world.write("sub/g", "0\n");
    symlink("sub", world.project.join("soft")).unwrap();
    for spellings in [["sub/f", "hard"], ["./sub/../sub/g", "soft/g"]] {
        let step = |reply: Answer, n: usize| {
            reply.and("edit", edit(spellings[n % 2], &n.to_string(), &(n + 1).to_string()))
        };
        let results = world.results([(0..6).fold(Answer::text(""), step)]);
        assert!(results.iter().all(|result| result.starts_with("Edited")), "{results:?}");
        assert_eq!(world.read(spellings[0]), "6\n");
    }
}

#[test]
fn a_patch_adds_updates_moves_and_deletes() {
    let world = World::new();
    fs::set_permissions(world.write("old.sh", "a\nb\n"), fs::Permissions::from_mode(0o755)).unwrap();
    world.write("target", "kept\n");
    symlink("target", world.project.join("link")).unwrap();
    let body = "*** Add File: new/deep.txt\n+hello\n*** Update File: old.sh\n*** Move to: bin/new.sh\n@@\n a\n-b\n+c\n*** Delete File: link";
    assert_eq!(
        world.result("apply_patch", patch(body)),
        "Added new/deep.txt.\nMoved old.sh to bin/new.sh.\nDeleted link."
    );
    assert_eq!(names(&world.project), [".git", "bin", "new", "target"]);
    assert_eq!(
        [world.read("new/deep.txt"), world.read("bin/new.sh"), world.read("target")],
        ["hello\n", "a\nc\n", "kept\n"]
    );
    assert_eq!(fs::metadata(world.project.join("bin/new.sh")).unwrap().mode() & 0o777, 0o755);
}

#[test]
fn a_patch_changes_all_of_its_files_or_none() {
    let world = World::new();
    let large = format!("old\n{}", "filler\n".repeat(40_000));
    let files = [("a", "old\n"), ("b", "old\n"), ("large", &large), ("linked", &large)];
    files.iter().for_each(|(name, content)| drop(world.write(name, content)));
    fs::hard_link(world.project.join("linked"), world.root.join("other-name")).unwrap();
    let with = |third: &str| {
        patch(&format!(
            "*** Update File: a\n-old\n+new\n*** Delete File: b\n*** Add File: dir/c\n+c\n*** Update File: {third}"
        ))
    };
    // A mismatch; no space for the new copy; no space to grow a file that must be changed in place.
    for third in ["large\n-absent\n+new", "large\n-old\n+newer", "linked\n-old\n+newer"] {
        world.model.will([Answer::call("apply_patch", with(third))]);
        run(&mut world.agent_with_little_space(100, &["go"])).ok();
        assert_has(&world.model.last().results()[0], &["No file was changed"]);
        assert_eq!(names(&world.project), [".git", "a", "b", "large", "linked"]);
        assert!(files.iter().all(|(name, content)| world.read(name) == *content), "{third}");
    }
}
