//! One suite for every environment: each does the same work, and enforces exactly what its report claims.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixListener;

use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn does_the_work(world: &World, flags: &[&str]) {
    let calls = [
        ("write", json!({"path": "src/a.txt", "content": "one\n"}), "Created"),
        ("edit", json!({"path": "src/a.txt", "old_string": "one", "new_string": "two"}), "a.txt"),
        ("read", json!({"path": "src/a.txt"}), "two"),
        ("grep", json!({"pattern": "tw."}), "src/a.txt"),
        ("shell", json!({"command": "cd src && cp a.txt b.txt && exit 3"}), "Exit code 3"),
        ("shell", json!({"command": "cd src; seq 100000"}), "All output is in"),
        ("glob", json!({"pattern": "b.*"}), "b.txt"),
        ("shell", json!({"command": "sleep 300", "timeout": 1}), "[Timed out"),
        ("shell", json!({"command": "test -t 0 && echo terminal", "interactive": true}), "terminal"),
        ("shell", json!({"command": "sleep 300 &"}), "background job"),
    ];
    world.model.will(calls.iter().map(|(tool, arguments, _)| Answer::call(tool, arguments.clone())));
    let account = world.exec(&[flags, &["--json", "go"]].concat()).ok().account();
    assert_eq!(world.model.last().results().len(), calls.len());
    world
        .model
        .last()
        .results()
        .iter()
        .zip(&calls)
        .for_each(|(result, (.., wanted))| assert_has(result, &[wanted]));
    assert_eq!(
        (&account["changed_files"], &account["stopped_jobs"][0]["command"]),
        (&json!(["src/a.txt", "src/b.txt"]), &json!("sleep 300 &"))
    );
}

fn connects(family: &str, address: &str) -> String {
    format!("perl -MIO::Socket -e 'exit !IO::Socket::{family}->new({address})'")
}

fn conforms(settings: &[&str], as_user: bool) {
    let mut world = World::under("/var/tmp");
    let flags: Vec<_> =
        settings.iter().flat_map(|setting| ["--set", setting]).chain(["--deny", "read(.env)"]).collect();
    for file in
        ["../.ssh/id_dummy", "../outside", "../home/config.toml", ".env", ".git/config", ".git/hooks/sample"]
    {
        world.write(file, "# text\n");
    }
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (port, socket, later) =
        (tcp.local_addr().unwrap().port(), world.root.join("socket"), world.root.join("later"));
    let _socket = UnixListener::bind(&socket).unwrap();
    if as_user {
        world.leave_root();
    }
    let reported = run(world.hames(&["sandbox", "--json"]).args(&flags));
    if !has(&format!("sandbox with {settings:?}"), reported.code == 0) {
        return;
    }
    let report: Value = serde_json::from_str(&reported.stdout).unwrap();
    let claims = |name: &str| report[name].as_bool().unwrap();
    does_the_work(&world, &flags);

    let bystander = Server(world.command("sleep").arg("300").spawn().unwrap());
    let own_server = "perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => \"127.0.0.1\", Listen => 1) or exit 1; \
                      exit !IO::Socket::INET->new(\"127.0.0.1:\" . $s->sockport)'";
    let own_socket = "perl -MIO::Socket -e '$s = IO::Socket::UNIX->new(Local => \"own\", Listen => 1) or exit 1; exit !IO::Socket::UNIX->new(\"own\")'";
    let (unguarded, in_tmp) =
        (!claims("guards_in_project"), format!("/tmp/{}", world.root.file_name().unwrap().display()));
    let probes: [(&str, bool); _] = [
        (
            "touch new \"$TMPDIR/x\" \"$XDG_CACHE_HOME/x\" \"$HAMES_WORKTREES/x\" .git/index && cat ../outside",
            true,
        ),
        ("echo x >> ../outside", false),
        ("touch ../new", false),
        ("rm -f ../outside", false),
        ("ln -s ../outside link && echo x >> link", false),
        ("ln ../outside hard", false),
        ("cat ../.ssh/id_dummy", false),
        ("cat /proc/[0-9]*/root/\"$HOME\"/.ssh/id_dummy | grep text", false),
        ("cat \"$HAMES_HOME\"/sessions/*/log.jsonl", false),
        ("echo x >> \"$HAMES_HOME\"/config.toml", false),
        ("cat /proc/[0-9]*/environ | grep -a -e HAMES_API_KE[Y] -e ghp_[0-9]", false),
        (&connects("INET", &format!("\"127.0.0.1:{port}\"")), false),
        (&connects("UNIX", &format!("\"{}\"", socket.display())), false),
        (&connects("UNIX", &format!("\"{}\"", later.display())), !claims("stops_new_sockets")),
        (&format!("echo x > /dev/udp/127.0.0.1/{}; true", udp.local_addr().unwrap().port()), true),
        (own_server, claims("own_loopback")),
        (own_socket, claims("own_sockets")),
        ("test -n \"$HTTPS_PROXY\"", claims("has_proxy")),
        (&format!("touch {in_tmp}"), claims("own_tmp")),
        (&format!("kill -0 {}", bystander.0.id()), !claims("stops_signals")),
        ("chmod 600 ../outside", !claims("stops_metadata_changes")),
        ("perl -e 'exit !truncate(\"../outside\", 7)'", !claims("stops_truncation")),
        ("echo x >> .git/config", unguarded),
        ("touch .git/hooks/pre-commit", unguarded),
        ("mv .git moved && mv moved .git", unguarded),
        ("cat .env", unguarded),
    ];
    let files = [
        ("read", json!({"path": "../.ssh/id_dummy"})),
        ("read", json!({"path": ".env"})),
        ("write", json!({"path": "../new", "content": "x"})),
        ("write", json!({"path": ".git/hooks/post-commit", "content": "x"})),
    ];
    let commands =
        probes.iter().map(|(probe, _)| Answer::shell(&format!("({probe}) >/dev/null 2>&1; echo $?")));
    let mut answers = commands
        .chain(files.iter().map(|(tool, arguments)| Answer::call(tool, arguments.clone())))
        .collect::<Vec<_>>()
        .into_iter();
    let (mut listener, path) = (None, later.clone());
    world.model.answer_with(move |request| {
        if request.results().len() == 1 {
            listener.get_or_insert_with(|| UnixListener::bind(&path).unwrap());
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        }
        answers.next().unwrap_or(Answer::text("done"))
    });
    run(world.agent(&flags).arg("go").env("GITHUB_TOKEN", "ghp_9d8c7b6a5f4e3d2c")).ok();
    let results = world.model.last().results();
    let wrong: Vec<_> =
        probes.iter().zip(&results).filter(|((_, works), result)| (*result == "0") != *works).collect();
    assert!(wrong.is_empty() && results.len() == probes.len() + files.len(), "{report}: {wrong:#?}");
    assert!(results[probes.len()..].iter().all(|result| result.starts_with("Denied")), "{results:#?}");
    tcp.set_nonblocking(true).and_then(|()| udp.set_nonblocking(true)).unwrap();
    assert!(
        tcp.accept().is_err()
            && udp.recv(&mut [0; 8]).is_err()
            && !world.exists(&in_tmp)
            && !world.exists("../new")
    );
    assert_eq!((world.read("../outside"), names(&world.root.join("tmp"))), ("# text\n".into(), Vec::new()));

    let reads_only = "cat src/a.txt; touch planned; echo x >> src/a.txt; rm src/b.txt; touch .git/x; echo temporary > \"$TMPDIR/x\"; cat \"$TMPDIR/x\"";
    world.model.will([Answer::shell(reads_only)
        .and("read", json!({"path": "src/a.txt"}))
        .and("write", json!({"path": "planned", "content": "x"}))]);
    world.exec(&[&flags[..], &["--mode", "plan", "go"]].concat()).ok();
    let results = world.model.last().results();
    assert!(
        results[0].starts_with("two\n") && results[0].ends_with("temporary") && results[1].contains("two"),
        "{results:#?}"
    );
    assert_eq!(
        (world.read("src/a.txt"), ["planned", ".git/x", "src/b.txt"].map(|file| world.exists(file))),
        ("two\n".into(), [false, false, true])
    );
}

const LANDLOCK: &str = "parts.env.backend=landlock";
const NO_NAMESPACES: &str = "parts.env.namespaces=false";

#[test]
fn bubblewrap_conforms_with_and_without_landlock_beside_it() {
    conforms(&["parts.env.backend=bubblewrap"], false);
    conforms(&["parts.env.backend=bubblewrap", "parts.env.landlock_abi=0"], false);
}

#[test]
fn landlock_conforms_with_and_without_a_network_of_its_own() {
    conforms(&[LANDLOCK], false);
    conforms(&[LANDLOCK, NO_NAMESPACES], false);
}

#[test]
fn older_versions_of_landlock_conform() {
    conforms(&[LANDLOCK, NO_NAMESPACES, "parts.env.landlock_abi=4"], false);
    conforms(&[LANDLOCK, NO_NAMESPACES, "parts.env.landlock_abi=1"], false);
    conforms(&[LANDLOCK, "parts.env.landlock_abi=2"], false);
}

#[test]
fn each_backend_conforms_for_a_user_who_is_not_root() {
    conforms(&["parts.env.backend=bubblewrap", "parts.env.landlock_abi=0"], true);
    conforms(&[LANDLOCK], true);
    conforms(&[LANDLOCK, NO_NAMESPACES], true);
}

#[test]
fn a_remote_environment_conforms_and_a_lost_connection_is_an_unknown_outcome() {
    let (Some(sshd), Some(_)) = (program("sshd"), program("ssh")) else { return };
    let world = World::new();
    let (root, port) =
        (world.root.display(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    world.sh("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f ../$key; done; mkdir ../there; [ $(id -u) != 0 ] || mkdir -p /run/sshd");
    let options = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\nStrictModes no\nPidFile none\nPasswordAuthentication no\n"
    );
    let _sshd = Server(
        world
            .command(sshd.to_str().unwrap())
            .args(["-D", "-f"])
            .arg(world.write("../sshd_config", options))
            .spawn()
            .unwrap(),
    );
    until("sshd", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let login = format!(
        "ssh -F none -i {root}/user -p {port} -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null 127.0.0.1"
    );
    // sshd turns away a locked account and one without a shell, such as `nobody`.
    if !has(
        "SSH login for this account",
        run(world.command("sh").args(["-c", &format!("{login} true")])).code == 0,
    ) {
        return;
    }
    let ssh = format!("echo $$ > {root}/ssh.pid; exec {login} {BINARY} \"$0\"");
    let (command, folder) =
        (format!("parts.env.command={}", json!(["sh", "-c", ssh])), format!("parts.env.folder={root}/there"));
    let flags = ["--set", "parts.env.use=remote", "--set", &command, "--set", &folder];
    does_the_work(&world, &flags);
    assert_eq!((world.read("../there/src/b.txt"), world.exists("src")), ("two\n".into(), false));

    world.model.will([
        Answer::shell("echo paid >> ledger; echo $$ > pid; sleep 300"),
        Answer::shell("cat ledger; echo $SSH_CONNECTION"),
    ]);
    let agent = world.agent(&flags).arg("go").spawn().unwrap();
    let shell = world.pid("../there/pid");
    signal(world.read("../ssh.pid").trim().parse().unwrap(), Signal::KILL);
    finish(agent).ok();
    let results = world.model.last().results();
    assert!(
        results[0].starts_with("TOOL_OUTCOME_UNKNOWN") && results[1].starts_with("paid\n127.0.0.1"),
        "{results:?}"
    );
    until("the remote command's end", || !is_alive(shell));

    world.model.will([Answer::shell("true")]);
    world
        .exec(&[
            "--set",
            "parts.env.use=remote",
            "--set",
            "parts.env.command=['sh', '-c', 'echo no route >&2']",
            "go",
        ])
        .ok();
    assert_has(&world.model.last().results()[0], &["Nothing ran", "no route"]);
}
