use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::Arc;

use hames_protocol::Effects;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::recorder::Recording;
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
    _scratch: tempfile::TempDir,
}

fn session(name: &str) -> SessionId {
    name.to_owned().try_into().unwrap()
}

fn command() -> Effects {
    Effects { runs: vec!["x".into()], ..Effects::default() }
}

impl Scene {
    fn new(quota: u64, quick_entries: Option<usize>) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let project = scratch.path().canonicalize().unwrap().join("project");
        fs::create_dir_all(project.join("nested/.git")).unwrap();
        fs::write(project.join(".gitignore"), "ignored\n").unwrap();
        let shadow = Shadow {
            quick_entries,
            ..Shadow::new(project.clone(), scratch.path(), quota, "", |path| path.ends_with("secret"))
        };
        Self { project, shadow: Arc::new(shadow), lines: Vec::new(), _scratch: scratch }
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.project.join(name), text).unwrap();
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
        let (line, old) = (
            format!("{} {}\n", if is_user { "user" } else { "agent" }, self.lines.len()),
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

    fn user_lines(&self) -> Vec<&String> {
        let all = String::from_utf8_lossy(
            &self.files().into_values().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(),
        )
        .into_owned();
        self.lines.iter().filter(|line| all.contains(*line)).collect()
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
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn undo_and_redo_never_lose_a_line_of_the_users(
        [start, first, meanwhile, second, other, later, last] in [actions(), actions(), actions(), actions(), actions(), actions(), actions()],
    ) {
        let mut scene = Scene::new(1 << 30, None);
        (0..NAMES.len()).map(|at| (0, at, 0)).filter(|(_, at, _)| *at != 2).chain(start).for_each(|action| scene.act(action, true));
        let original = scene.files();
        let mut turn = Recording::start(scene.shadow.clone(), &session("one"), 1, false);
        for (agent, user) in [(&first, &meanwhile), (&second, &later)] {
            turn.before(&command()).unwrap();
            agent.iter().for_each(|action| scene.act(*action, false));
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
        let is_whole = scene.carry_out(scene.shadow.undo(&session("one"), None, true).unwrap());
        prop_assert!(present.iter().all(|line| scene.user_lines().contains(&line)), "{:?} {:?}", present, scene.user_lines());
        if is_whole {
            prop_assert_eq!(scene.user_lines().len(), scene.lines.len());
        }
        if is_whole && [&meanwhile, &other, &later].iter().all(|actions| actions.is_empty()) {
            prop_assert_eq!(scene.files(), original);
        }
        let known = scene.lines.len();
        last.iter().for_each(|action| scene.act(*action, true));
        scene.carry_out(scene.shadow.redo(&session("one")).unwrap());
        prop_assert!(present.iter().chain(&scene.lines[known..]).all(|line| scene.user_lines().contains(&line)));
        prop_assert!(!last.is_empty() || scene.files() == done);
    }

    #[test]
    fn what_the_agent_alone_did_to_covered_files_is_undone_exactly(work in [actions(), actions(), actions()]) {
        let mut scene = Scene::new(1 << 30, None);
        [0, 1, 3, 4, 7].into_iter().for_each(|at| scene.act((0, at, 0), true));
        let original = scene.files();
        for (number, work) in (1..).zip(work) {
            let mut turn = Recording::start(scene.shadow.clone(), &session("one"), number, false);
            turn.before(&command()).unwrap();
            work.into_iter().filter(|(_, one, other)| *one != 5 && *other != 5).for_each(|action| scene.act(action, false));
            turn.after(&command(), false).and_then(|()| turn.end()).unwrap();
        }
        prop_assert!(scene.carry_out(scene.shadow.undo(&session("one"), Some(1), true).unwrap()));
        prop_assert_eq!(scene.files(), original);
    }
}

#[test]
fn what_was_not_captured_is_never_taken_for_what_did_not_exist() {
    let scene = Scene::new(3_000, None);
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
    let plan = scene.shadow.undo(&session("one"), None, true).unwrap().unwrap();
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
fn in_a_large_project_the_time_of_a_change_tells_whose_it_is() {
    let scene = Scene::new(1 << 30, Some(0));
    let tick = || std::thread::sleep(std::time::Duration::from_nanos(2 * mirror::TICK as u64));
    let mut turn = Recording::start(scene.shadow.clone(), &session("one"), 1, false);
    scene.write("early", "");
    tick();
    turn.before(&command()).unwrap();
    scene.write("during", "");
    turn.after(&command(), false).unwrap();
    tick();
    scene.write("late", "");
    turn.end().unwrap();
    let plan = |with_doubtful| scene.shadow.undo(&session("one"), None, with_doubtful).unwrap().unwrap();
    assert_eq!(
        (plan(false).steps(), plan(true).doubtful),
        (vec!["remove during".to_owned()], vec!["late".to_owned()])
    );
}

#[test]
fn old_sessions_make_way_at_the_quota_and_what_a_killed_snapshot_left_is_swept() {
    let scene = Scene::new(40_000, None);
    for round in 0..24 {
        let noise: Vec<_> =
            (0..100).flat_map(|at| Hash::of(format!("{round} {at}")).to_string().into_bytes()).collect();
        scene.turn(&format!("s{round}"), 1, || scene.write("file", noise)).end().unwrap();
        fs::write(scene.shadow.objects.folder.join(format!("tmp/left{round}")), "").unwrap();
    }
    let stays = |name: &str| {
        scene.shadow.undo(&session(name), None, true).unwrap().is_some_and(|plan| plan.gaps.is_empty())
    };
    assert!(!stays("s0") && stays("s23") && collect(&scene.shadow.objects).unwrap() <= 40_000);
    assert_eq!(fs::read_dir(scene.shadow.objects.folder.join("tmp")).unwrap().count(), 1);
}

#[test]
fn a_journal_of_format_1_is_read_and_a_record_cut_anywhere_is_dropped() {
    let scene = Scene::new(1 << 30, None);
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
}
