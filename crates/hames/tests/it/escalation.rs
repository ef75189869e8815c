//! From a denial to a grant: for once, the session or the project.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use hames::protocol::*;
use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;
use crate::kernel::{Open, runtime};

fn granted(command: &str, grant: &str) -> Answer {
    Answer::call("shell", json!({"command": command, "grants": [grant]}))
}

#[test]
fn a_denial_names_the_one_grant_that_mends_it() {
    let world = World::new();
    world.write("../notes/old", "");
    world.write("../.npmrc", "dummy\n");
    let (tcp, _unix) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        UnixListener::bind(world.root.join("daemon.sock")).unwrap(),
    );
    let (root, port) = (world.root.display(), tcp.local_addr().unwrap().port());
    let mut cases = vec![
        ("echo x > ../notes/new".to_owned(), format!("write({root}/notes)")),
        ("echo x >> ~/notes/old".into(), format!("write({root}/notes/old)")),
        ("mkdir -p ~/.tool/cache".into(), format!("write({root}/.tool/)")),
        ("cat ~/.npmrc".into(), format!("read({root}/.npmrc)")),
        (format!("exec 3<>/dev/tcp/127.0.0.1/{port}"), format!("port({port})")),
        (
            "test -n \"$SSH_AUTH_SOCK\" || { echo 'git@host: Permission denied (publickey).'; false; }"
                .into(),
            "unsandboxed".into(),
        ),
    ];
    let socket = "perl -MIO::Socket -e '$p = \"$ENV{HOME}/daemon.sock\"; IO::Socket::UNIX->new($p) or die \"cannot connect to $p: $!\\n\"'";
    cases.extend(world.has_bubblewrap().then(|| (socket.into(), format!("socket({root}/daemon.sock)"))));
    for (command, grant) in cases {
        let exec = |flags: &[&str]| {
            world.model.will([Answer::shell(&command), granted(&command, &grant)]);
            run(world.agent(flags).arg("go").env("SSH_AUTH_SOCK", "agent")).ok();
            world.model.last().results()
        };
        let results = exec(&[]);
        assert_has(&results[0], &[&format!(r#""grants": ["{grant}"]"#)]);
        assert!(results[1].starts_with("Denied, as nobody is here"), "{results:?}");
        let allowed = exec(&["--allow", &grant]).remove(1);
        assert!(allowed == "dummy" || allowed.contains("Exit code 0"), "{command}: {allowed}");
    }
    let ordinary = world.results([Answer::shell(
        "cat missing ../missing; /etc/passwd; echo 'Permission denied'; exec 3<>/dev/tcp/127.0.0.1/1",
    )]);
    assert!(!ordinary[0].contains("sandbox") || ordinary[0].contains("/etc/passwd"), "{ordinary:?}");
}

#[tokio::test]
async fn a_grant_holds_for_once_the_session_or_the_project() {
    let world = World::new();
    world.write("../notes/log", "");
    let (grant, append) = (format!("write({}/notes)", world.root.display()), |word: &str| {
        format!("echo {word} >> ../notes/log")
    });
    let mut open = Open::new(&world, runtime(&world), json!({})).await;
    for (lasting, written) in
        [(Lasting::Once, "a"), (Lasting::Session, "a a b c"), (Lasting::Project, "a a b c a b c d")]
    {
        world.model.will([
            Answer::shell(&append("a")),
            granted(&append("a"), &grant),
            Answer::shell(&append("b")),
        ]);
        open.start("go").await;
        let asked = open.reply(true, lasting, "").await;
        assert!(Rule::list(&asked.rules) == grant && asked.reason.contains("part of its work"), "{asked:?}");
        open.wait().await;
        for (word, is_new) in [("c", false), ("d", true)] {
            open.close().await;
            if is_new {
                world.sessions(&["delete", &world.session()]).ok();
            }
            open = Open::new(&world, runtime(&world), json!({})).await;
            world.model.will([Answer::shell(&append(word))]);
            open.start("again").await;
            open.until("turn.ended").await;
            open.wait().await;
        }
        assert_eq!(world.read("../notes/log").split_whitespace().collect::<Vec<_>>().join(" "), written);
    }
    assert_has(
        &run(&mut world.hames(&["policy", "list"])).ok().stdout,
        &[&format!("allow {grant}"), ".rule"],
    );
}

#[tokio::test]
async fn a_server_answers_later_commands_after_a_new_grant_and_the_user_once_forwarded() {
    let world = World::new();
    if !world.has_bubblewrap() {
        return;
    }
    world.write("../notes/log", "");
    let server = "perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => \"127.0.0.1:4567\", Listen => 5); open F, \">up\"; print {$s->accept} \"hello\\n\" while 1' & until [ -e up ]; do sleep 0.01; done";
    let client = "cat < /dev/tcp/127.0.0.1/4567";
    world.model.will([
        Answer::shell(server),
        Answer::shell(client),
        granted(&format!("{client} | tee ../notes/log"), "write(../notes)"),
        Answer::shell(client),
    ]);
    let open = Open::new(&world, runtime(&world), json!({})).await;
    open.start("go").await;
    open.reply(true, Lasting::Session, "").await;
    open.wait().await;
    assert_eq!(
        (&world.model.last().results()[1..], &*world.read("../notes/log")),
        (&["hello"; 3].map(String::from)[..], "hello\n")
    );
    let port = open.client.call(methods::ForwardParams::new(open.session.clone(), 4567)).await.unwrap();
    let mut page = String::new();
    tokio::io::AsyncReadExt::read_to_string(
        &mut tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap(),
        &mut page,
    )
    .await
    .unwrap();
    assert_eq!(page, "hello\n");
    open.close().await;
}

#[tokio::test]
async fn input_to_a_job_is_judged_by_that_jobs_grant() {
    let world = World::new();
    let open = Open::new(&world, runtime(&world), json!({})).await;
    world.model.will([Answer::call(
        "shell",
        json!({"command": "echo $$ > pid; bash", "interactive": true, "grants": ["unsandboxed"]}),
    )]);
    open.start("go").await;
    open.reply(true, Lasting::Once, "").await;
    open.until("turn.ended").await;
    open.wait().await;
    world.model.will([Answer::call("job", json!({"id": world.pid("pid"), "input": "touch ../out\n"}))]);
    open.start("type").await;
    assert_eq!(Rule::list(&open.reply(false, Lasting::Once, "").await.rules), "unsandboxed(touch ../out $)");
    open.wait().await;
    open.close().await;
    assert!(!world.exists("../out"));
}

#[tokio::test]
async fn a_file_tool_may_write_just_the_file_that_was_approved() {
    let world = World::new();
    let write = |path: &str| Answer::call("write", json!({"path": path, "content": "x"}));
    world.model.will([
        write("../new/file"),
        Answer::shell("touch ../other ../new/other"),
        write(".git/hooks/pre-commit"),
    ]);
    world.write(".git/config", "");
    let open = Open::new(&world, runtime(&world), json!({})).await;
    open.start("go").await;
    for _ in 0..2 {
        open.reply(true, Lasting::Once, "").await;
    }
    open.wait().await;
    assert_eq!(
        ["../new/file", ".git/hooks/pre-commit", "../other", "../new/other"].map(|file| world.exists(file)),
        [true, true, false, false]
    );
}

#[tokio::test]
async fn grants_in_an_imported_log_allow_nothing() {
    let (world, other) = (World::new(), World::new());
    let notes = other.write("../notes/log", "").canonicalize().unwrap().with_file_name("");
    let touch = |name: &str| format!("touch {}{name}", notes.display());
    world.model.will([granted(&touch("first"), &format!("write({})", notes.display()))]);
    let open = Open::new(&world, runtime(&world), json!({})).await;
    open.start("go").await;
    open.reply(true, Lasting::Session, "").await;
    open.wait().await;
    open.close().await;
    run_with_input(
        &mut other.hames(&["sessions", "import", "-"]),
        world.sessions(&["export"]).ok().stdout.as_bytes(),
    )
    .ok();
    other.model.will([Answer::shell(&touch("second"))]);
    other.exec(&["--resume", &world.session(), "-C", ".", "go"]).ok();
    assert_eq!((other.exists("../notes/first"), other.exists("../notes/second")), (true, false));
}

#[tokio::test]
async fn a_plan_is_carried_out_only_once_approved_and_a_question_gets_its_answer() {
    let world = World::new();
    let plan = || Answer::call("exit_plan", json!({"plan": "Touch it."}));
    let question = Answer::call("ask_user", json!({"question": "Which?", "choices": ["a", "b"]}));
    world.model.will([question, plan(), Answer::shell("touch early"), plan(), Answer::shell("touch late")]);
    let open = Open::new(&world, runtime(&world), json!({"mode": "plan"})).await;
    open.start("go").await;
    assert_eq!(open.reply(true, Lasting::Project, "b").await.reason, "Which?\n- a\n- b");
    assert_eq!(open.reply(false, Lasting::Once, "Not yet.").await.reason, "Touch it.");
    open.reply(true, Lasting::Once, "").await;
    open.wait().await;
    assert_eq!(
        (&*world.model.last().results()[0], world.exists("early"), world.exists("late")),
        ("The user answered: b", false, true)
    );

    world.model.will([plan(), Answer::text("The plan.")]);
    assert_eq!(world.exec(&["--mode", "plan", "go"]).ok().stdout, "The plan.\n");
    assert!(
        world.model.last().results()[0].contains("no tool")
            && !world.model.last().body["tools"].to_string().contains("ask_user")
    );
}

#[tokio::test]
async fn without_a_backend_a_person_is_asked_about_each_command() {
    let world = World::new();
    world.model.will([Answer::shell("touch x")]);
    let open = Open::new(
        &world,
        runtime(&world),
        json!({"parts.env.namespaces": false, "parts.env.landlock_abi": 0}),
    )
    .await;
    open.start("go").await;
    assert_eq!(open.reply(true, Lasting::Once, "").await.reason, "ask mode confirms each command.");
    open.wait().await;
    assert!(world.exists("x"));
}
