use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::Arc;

use hames_protocol::Effects;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::recording::Recording;
use super::*;

const NAMES: [&[u8]; 8] = [
    b"a",
    b"b c\n-\"",
    b"d",
    b"d/e",
    b"nested/f",
    b"ignored",
    b"d/g/h",
    if cfg!(target_os = "linux") { b"\xff" } else { b"z" },
];

struct Scene {
    project: PathBuf,
    shadow: Arc<Shadow>,
    /// The lines that the user has written.
    lines: Vec<String>,
    acts: usize,
    _scratch: tempfile::TempDir,
}

fn session(name: &str) -> SessionId {
    name.to_owned().try_into().unwrap()
}

fn command() -> Effects {
    Effects { runs: vec!["x".into()], ..Effects::default() }
}

/// How the project is looked at.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Size {
    Small,
    Large,
    /// Large, on a system without watches.
    Blind,
}

const SIZES: &[Size] = if cfg!(target_os = "linux") {
    &[Size::Small, Size::Large, Size::Blind]
} else {
    &[Size::Small, Size::Blind]
};
/// Those in which each change's author is known.
const EXACT: &[Size] = SIZES.split_at(SIZES.len() - 1).0;
const ALL: Undoing = Undoing { keep_doubtful: false, force: false, worked: &[] };
const SURE: Undoing = Undoing { keep_doubtful: true, ..ALL };

impl Scene {
    fn new(quota: u64, size: Size) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let project = scratch.path().canonicalize().unwrap().join("project");
        fs::create_dir_all(project.join("nested/.git")).unwrap();
        fs::write(project.join(".gitignore"), "ignored\n").unwrap();
        let shadow = Shadow {
            quick_entries: if size == Size::Small { usize::MAX } else { 0 },
            watch: if size == Size::Blind { || None } else { Watch::new },
            ..Shadow::new(project.clone(), scratch.path(), quota, "", |path| path.ends_with("secret"))
        };
        Self { project, shadow: Arc::new(shadow), lines: Vec::new(), acts: 0, _scratch: scratch }
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.project.join(name), text).unwrap();
    }

    #[expect(clippy::disallowed_methods, reason = "a test's own script")]
    fn sh(&self, script: &str) -> String {
        let output = std::process::Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.project)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The plan that undoes a turn of this one command.
    fn after(size: Size, setup: &str, script: &str) -> (Self, Plan) {
        let scene = Self::new(1 << 30, size);
        scene.sh(&format!("{setup}; sleep 0.05"));
        scene.turn("one", 1, || drop(scene.sh(script))).end().unwrap();
        let plan = scene.undo(ALL).unwrap();
        (scene, plan)
    }

    fn undo(&self, how: Undoing) -> Option<Plan> {
        self.shadow.undo(&session("one"), None, how).unwrap()
    }

    fn redo(&self) -> Option<Plan> {
        self.shadow.redo(&session("one")).unwrap()
    }

    fn turn(&self, name: &str, number: u64, work: impl FnOnce()) -> Recording {
        let mut turn = Recording::start(self.shadow.clone(), &session(name), number, false);
        turn.before(&command()).unwrap();
        work();
        turn.after(&command(), false).unwrap();
        turn
    }

    /// Whatever cannot be done, as below a file, is left undone. Only the agent destroys.
    fn act(&mut self, (kind, one, other): (u8, usize, usize), is_user: bool) {
        let [one, other] = [one, other].map(|at| self.project.join(OsStr::from_bytes(NAMES[at])));
        let is_direct = |path: &Path| path.ancestors().skip(1).all(|folder| !folder.is_symlink());
        if !is_direct(&one) || !is_direct(&other) || fs::create_dir_all(one.parent().unwrap()).is_err() {
            return;
        }
        self.acts += 1;
        let (line, old) = (
            format!("{} {}\n", if is_user { "user" } else { "agent" }, self.acts),
            fs::read_to_string(&one).unwrap_or_default(),
        );
        let _ = match kind {
            0 | 1 if !one.is_symlink() => fs::write(
                &one,
                if kind == 0 { format!("{old}-\n-\n{line}") } else { format!("{line}-\n-\n{old}") },
            )
            .map(|()| self.lines.extend(is_user.then_some(line))),
            2 if one.is_file() && !one.is_symlink() => {
                fs::set_permissions(&one, fs::Permissions::from_mode(one.metadata().unwrap().mode() ^ 0o110))
            }
            3 => symlink(&other, &one),
            4 if !is_user || other.symlink_metadata().is_err() => fs::rename(&one, &other),
            5 if !is_user => fs::remove_file(&one).or_else(|_| fs::remove_dir_all(&one)),
            6 if !is_user && !one.is_symlink() => fs::write(&one, line),
            _ => Ok(()),
        };
    }

    fn files(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let walk = ignore::WalkBuilder::new(&self.project)
            .standard_filters(false)
            .build()
            .flatten()
            .map(ignore::DirEntry::into_path);
        let files = walk.filter_map(|path| {
            path.symlink_metadata()
                .ok()
                .filter(|metadata| !metadata.is_dir())
                .map(|metadata| (path, metadata))
        });
        files
            .map(|(path, metadata)| {
                (path.clone(), (metadata.mode(), version::content(&path, &metadata).unwrap()))
            })
            .collect()
    }

    fn has(&self, line: &str) -> bool {
        self.files().into_values().any(|(_, bytes)| String::from_utf8_lossy(&bytes).contains(line))
    }

    fn user_lines(&self) -> Vec<&String> {
        self.lines.iter().filter(|line| self.has(line)).collect()
    }

    fn carry_out(&self, plan: Option<Plan>) -> bool {
        plan.is_none_or(|plan| {
            assert_eq!(self.shadow.apply(&plan).unwrap(), [""; 0]);
            plan.conflicts.is_empty() && plan.gaps.is_empty()
        })
    }
}

fn actions() -> impl Strategy<Value = Vec<(u8, usize, usize)>> {
    prop::collection::vec((0..7u8, 0..NAMES.len(), 0..NAMES.len()), 0..5)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn undo_and_redo_never_lose_a_line_of_the_users(
        [start, first, meanwhile, second, other, later, last] in [actions(), actions(), actions(), actions(), actions(), actions(), actions()],
        during in prop_oneof![2 => Just(Vec::new()), 1 => actions()],
        size in prop::sample::select(SIZES),
    ) {
        let mut scene = Scene::new(1 << 30, size);
        (0..NAMES.len()).map(|at| (0, at, 0)).filter(|(_, at, _)| *at != 2).chain(start).for_each(|action| scene.act(action, true));
        let original = scene.files();
        let mut turn = Recording::start(scene.shadow.clone(), &session("one"), 1, false);
        let mut mistaken = Vec::new();
        for (agent, saves, user) in [(&first, &during[..], &meanwhile), (&second, &[], &later)] {
            turn.before(&command()).unwrap();
            agent.iter().for_each(|action| scene.act(*action, false));
            // Nothing tells these from the command's own, so they may be undone, but a redo must bring them back.
            let known = scene.lines.len();
            saves.iter().for_each(|action| scene.act(*action, true));
            mistaken.extend(scene.lines.drain(known..));
            turn.after(&command(), false).unwrap();
            user.iter().for_each(|action| scene.act(*action, true));
        }
        turn.end().unwrap();
        // To the first session, what a second one writes is as good as the user's.
        let mut second_session = Recording::start(scene.shadow.clone(), &session("two"), 1, false);
        second_session.before(&command()).unwrap();
        other.iter().for_each(|action| scene.act(*action, true));
        second_session.after(&command(), false).and_then(|()| second_session.end()).unwrap();

        let (done, present) = (scene.files(), scene.user_lines().into_iter().cloned().collect::<Vec<_>>());
        mistaken.retain(|line| scene.has(line));
        let is_whole = scene.carry_out(scene.undo(if size == Size::Blind { SURE } else { ALL }));
        prop_assert!(present.iter().all(|line| scene.has(line)), "{:?} {:?}", present, scene.user_lines());
        if is_whole && size != Size::Blind {
            prop_assert_eq!(scene.user_lines().len(), scene.lines.len());
            prop_assert!([&meanwhile, &other, &later, &during].iter().any(|actions| !actions.is_empty()) || scene.files() == original);
        }
        let known = scene.lines.len();
        last.iter().for_each(|action| scene.act(*action, true));
        let is_redone = scene.carry_out(scene.redo());
        prop_assert!(present.iter().chain(&scene.lines[known..]).all(|line| scene.has(line)));
        prop_assert!(!last.is_empty() || scene.files() == done);
        if !is_redone {
            // The user moves aside what is in the way, and tries again.
            let plan = scene.redo().unwrap();
            for (at, name) in plan.left.iter().enumerate() {
                let full = scene.project.join(version::path(name));
                let obstacle = full.ancestors().find(|place| place.symlink_metadata().is_ok_and(|there| *place == full || !there.is_dir()));
                obstacle.into_iter().for_each(|place| fs::rename(place, scene.project.join(format!("aside{at}"))).unwrap());
            }
            scene.carry_out(scene.redo());
        }
        prop_assert!(mistaken.iter().all(|line| scene.has(line)), "{:?}", mistaken);
    }

    #[test]
    fn what_the_agent_alone_did_to_covered_files_is_undone_exactly(work in [actions(), actions(), actions()], size in prop::sample::select(SIZES)) {
        let mut scene = Scene::new(1 << 30, size);
        [0, 1, 3, 4, 7].into_iter().for_each(|at| scene.act((0, at, 0), true));
        let original = scene.files();
        for (number, work) in (1..).zip(work) {
            let mut turn = Recording::start(scene.shadow.clone(), &session("one"), number, false);
            turn.before(&command()).unwrap();
            work.into_iter().filter(|(_, one, other)| *one != 5 && *other != 5).for_each(|action| scene.act(action, false));
            turn.after(&command(), false).and_then(|()| turn.end()).unwrap();
        }
        prop_assert!(scene.carry_out(scene.shadow.undo(&session("one"), Some(1), ALL).unwrap()));
        prop_assert_eq!(scene.files(), original);
    }
}

#[test]
fn what_was_not_captured_is_never_taken_for_what_did_not_exist() {
    let scene = Scene::new(3_000, Size::Small);
    let noise: Vec<_> =
        (0..200).flat_map(|at: u32| Hash::of(at.to_string()).to_string().into_bytes()).collect();
    ["ignored", "secret"].into_iter().for_each(|name| scene.write(name, "mine"));
    scene.write("beyond", &noise);
    File::create(scene.project.join("huge")).unwrap().set_len(50 << 30).unwrap();
    scene
        .turn("one", 1, || {
            [".gitignore", "ignored", "secret", "beyond", "huge"]
                .into_iter()
                .for_each(|name| scene.write(name, "#"))
        })
        .end()
        .unwrap();
    let plan = scene.shadow.undo(&session("one"), None, ALL).unwrap().unwrap();
    assert_eq!(plan.steps(), ["restore .gitignore"]);
    assert_eq!(
        plan.gaps,
        [
            "beyond: the checkpoint's quota was spent",
            "huge: it has over 32 MB",
            "ignored: it is ignored",
            "secret: it is secret"
        ]
    );
}

#[test]
fn what_the_user_saves_before_a_command_stays_or_is_doubtful() {
    for &size in SIZES {
        let scene = Scene::new(1 << 30, size);
        scene.sh("seq 9 > a; mkdir -p d/e; echo > d/e/f; echo > b");
        let mut turn = Recording::start(scene.shadow.clone(), &session("one"), 1, false);
        scene.sh("seq 10 > a; echo thesis > mine");
        turn.before(&command()).unwrap();
        scene.sh("seq 2 10 > a; chmod +x mine; mv d d2; rm b");
        turn.after(&command(), false).and_then(|()| turn.end()).unwrap();
        let plan = scene.undo(ALL).unwrap();
        assert_eq!(plan.doubtful.len(), if size == Size::Blind { plan.steps.len() } else { 0 });
        if size != Size::Blind {
            assert!(scene.carry_out(Some(plan)));
            assert_eq!(
                scene.sh("cat a mine | xargs; echo * d/*/*"),
                "1 2 3 4 5 6 7 8 9 10 thesis\na b d mine nested d/e/f\n"
            );
        }
    }
}

#[test]
fn a_command_that_touches_more_than_a_watch_can_hold_is_still_seen_whole() {
    let script = "for i in $(seq 9000); do echo > a; echo > b; done; echo > last";
    for &size in EXACT {
        let (_scene, plan) = Scene::after(size, "true", script);
        assert_eq!(
            (plan.steps().join(", "), plan.doubtful),
            ("remove a, remove b, remove last".into(), vec![])
        );
    }
}

#[test]
fn what_a_build_makes_or_changes_is_no_obstacle() {
    let setup = "printf '__pycache__\\ntarget\\ndist\\n*.log\\n' > .gitignore; echo 1 > old; mkdir -p target/x nested/__pycache__; echo > target/CACHEDIR.TAG; mkdir late";
    let build = "mv old new; echo > junk; mkdir __pycache__ dist; echo > a.log; rm -r target/x nested/__pycache__; echo late >> .gitignore";
    for &size in SIZES {
        let (_scene, plan) = Scene::after(size, setup, build);
        assert_eq!(plan.steps(), ["restore .gitignore", "remove junk", "remove new", "restore old"]);
        assert_eq!([plan.gaps, plan.conflicts].concat(), [""; 0]);
    }
}

#[test]
fn what_may_be_the_only_copy_of_something_uncovered_stays_until_that_is_forced() {
    let setup = "mkdir ignored; echo precious | tee secret ignored/x > nested/.git/x";
    for &size in SIZES {
        for (script, lost) in [
            ("cat ignored/x > copy; rm ignored/x", "ignored: it is ignored"),
            ("cat secret > copy; echo something longer > secret", "secret: it is secret"),
            ("cat nested/.git/x > copy; rm -r nested/.git", "nested/.git: it is git's own"),
        ] {
            let (scene, plan) = Scene::after(size, setup, script);
            assert!(plan.gaps[0] == lost && plan.gaps[1].starts_with("copy: it stays"), "{:?}", plan.gaps);
            assert!(
                !scene.carry_out(Some(plan))
                    && !scene.carry_out(scene.undo(ALL))
                    && scene.project.join("copy").exists()
            );
            assert!(
                !scene.carry_out(scene.undo(Undoing { force: true, ..ALL }))
                    && !scene.project.join("copy").exists()
            );
            assert!(
                scene.undo(ALL).is_none()
                    && scene.carry_out(scene.redo())
                    && scene.project.join("copy").exists()
            );
        }
    }
}

#[test]
fn a_file_that_outgrew_the_store_is_restored_once_it_is_out_of_the_way() {
    let (scene, plan) =
        Scene::after(Size::Small, "echo precious > log", "dd if=/dev/null of=log bs=1 seek=40000000");
    assert!(!scene.carry_out(Some(plan)));
    scene.sh("rm log");
    assert!(scene.carry_out(scene.undo(ALL)) && scene.has("precious"));
}

#[test]
fn what_changes_while_two_sessions_run_commands_is_doubtful_to_both() {
    let scene = Scene::new(1 << 30, Size::Small);
    let mut outer =
        scene.turn("one", 1, || scene.turn("two", 1, || scene.write("a", "")).end().map(drop).unwrap());
    outer.before(&command()).unwrap();
    scene.write("alone", "");
    outer.after(&command(), false).and_then(|()| outer.end()).unwrap();
    for name in ["one", "two"] {
        assert_eq!(scene.shadow.undo(&session(name), None, ALL).unwrap().unwrap().doubtful, ["a"]);
    }
}

#[test]
fn what_a_killed_run_stored_is_counted_or_cleared() {
    let scene = Scene::new(1 << 30, Size::Small);
    let turn = scene.turn("one", 1, || scene.write("a", "stored by a run that never ends"));
    let left = fs::read_dir(scene.shadow.objects.folder.join("tmp")).unwrap().next().unwrap().unwrap().path();
    drop(turn);
    fs::write(left, "").unwrap();
    let (mirror, ..) = scene.shadow.snapshot(&session("two")).unwrap();
    assert_eq!(mirror.stored, collect(&scene.shadow.objects).unwrap());
}

#[test]
fn old_sessions_make_way_at_the_quota_and_what_a_killed_snapshot_left_is_swept() {
    let scene = Scene::new(40_000, Size::Small);
    for round in 0..24 {
        let noise: Vec<_> =
            (0..100).flat_map(|at| Hash::of(format!("{round} {at}")).to_string().into_bytes()).collect();
        scene.turn(&format!("s{round}"), 1, || scene.write("file", noise)).end().unwrap();
        fs::write(scene.shadow.objects.folder.join(format!("tmp/left{round}")), "").unwrap();
    }
    let stays = |name: &str| {
        scene.shadow.undo(&session(name), None, ALL).unwrap().is_some_and(|plan| plan.gaps.is_empty())
    };
    assert!(!stays("s0") && stays("s23") && collect(&scene.shadow.objects).unwrap() <= 40_000);
    assert_eq!(fs::read_dir(scene.shadow.objects.folder.join("tmp")).unwrap().count(), 1);
}

#[test]
fn a_journal_of_format_1_is_read_and_a_record_cut_anywhere_is_dropped() {
    let scene = Scene::new(1 << 30, Size::Small);
    let (journal, stored) = (scene.project.join("journal"), include_bytes!("../../tests/journal.1"));
    for cut in 0..=stored.len() {
        fs::write(&journal, &stored[..cut]).unwrap();
        History::read(&journal).and_then(|_| journal::append(&journal, &Record::Begin(9))).unwrap();
        assert_eq!(History::read(&journal).unwrap().turns.last().unwrap().number, 9);
    }
    let history = History::read(&journal).unwrap();
    let changes: Vec<_> = history.turns[0]
        .changes
        .iter()
        .map(|(author, change)| {
            (*author, restore::shown(&change.name), change.after.blob().map(|(_, size)| size))
        })
        .collect();
    assert!(
        changes.contains(&(Author::Agent, "junk".into(), Some(2))) && history.undone.len() == 1,
        "{history:?}"
    );
    assert!(history.standing().is_empty());
}
