//! Checkpoints: what the agent changed, kept outside the project so that it can be taken back.
//!
//! ```text
//! checkpoints/<project's hash>/objects/              content, as git blobs
//!                              mirror                the project as last seen; disposable
//!                              calls                 locked while a call runs, and longer after each
//!                              sessions/<id>.1       a session's journal, format 1
//!                              sessions/<id>.base    the project when its running turn began to write
//! ```

mod apply;
mod diff;
mod journal;
mod mirror;
mod objects;
mod recorder;
mod recording;
mod restore;
mod scan;
mod seed;
#[cfg(test)]
mod tests;
mod version;
#[cfg(target_os = "linux")]
mod watch;
#[cfg(not(target_os = "linux"))]
mod watch {
    /// This system has none.
    pub struct Watch;

    impl Watch {
        pub fn new() -> Option<Self> {
            None
        }

        pub fn add(&mut self, _: &std::path::Path, _: &[u8]) -> bool {
            false
        }

        pub fn take(&self) -> Option<std::collections::BTreeSet<super::version::Name>> {
            None
        }
    }
}

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hames_protocol::{Hash, SessionId};
use journal::{Author, History, Record, TurnFiles};
use mirror::{Entry, Mirror};
use objects::Objects;
pub use recorder::Recorder;
pub use restore::Plan;
use version::Version;
use watch::Watch;

const FORMAT: &str = "1";
/// In a small project a step waits for two scans, so they must be quick.
const MAX_QUICK_ENTRIES: usize = 10_000;
const MAX_QUICK_TIME: Duration = Duration::from_secs(5);

/// One project's checkpoints.
pub struct Shadow {
    project: PathBuf,
    objects: Objects,
    quota: u64,
    is_secret: Box<dyn Fn(&Path) -> bool + Send + Sync>,
    /// Where else commands can write.
    beyond: Vec<String>,
    /// The number of paths up to which a project counts as small.
    quick_entries: usize,
    watch: fn() -> Option<Watch>,
}

/// How to undo.
#[derive(Clone, Copy, Default)]
struct Undoing<'a> {
    keep_doubtful: bool,
    force: bool,
    worked: &'a [u64],
}

fn read_mirror(path: &Path) -> Option<Mirror> {
    postcard::from_bytes(&fs::read(path).ok()?).ok()
}

fn journals(objects: &Objects) -> Vec<PathBuf> {
    let files =
        fs::read_dir(objects.folder.join("sessions")).into_iter().flatten().flatten().map(|file| file.path());
    files.filter(|file| file.extension().is_some_and(|ending| ending != "base")).collect()
}

/// Removes the blobs that neither a session nor the mirror needs, and returns the size of the rest. The store must be locked.
fn collect(objects: &Objects) -> io::Result<u64> {
    let (mut wanted, mut mirrors) = (HashSet::new(), vec![objects.folder.join("mirror")]);
    for journal in journals(objects) {
        let History { turns, undone, .. } = History::read(&journal)?;
        let changes = turns
            .into_iter()
            .flat_map(|turn| turn.changes)
            .map(|(_, change)| change)
            .chain(undone.into_iter().flat_map(|undo| undo.steps));
        wanted.extend(
            changes
                .flat_map(|change| [change.before, change.after])
                .filter_map(Version::blob)
                .map(|(oid, _)| oid),
        );
        mirrors.push(journal.with_extension("base"));
    }
    let entries =
        mirrors.iter().filter_map(|path| read_mirror(path)).flat_map(|mirror| mirror.entries.into_values());
    wanted.extend(entries.filter_map(|entry| entry.version.blob()).map(|(oid, _)| oid));
    Ok(objects.keep_only(&wanted))
}

/// Deletes a session's checkpoints, and the content that only they held. In a store that is in use, that goes at its next clearing.
pub fn forget(data_folder: &Path, session: &SessionId) {
    for store in fs::read_dir(data_folder.join("checkpoints")).into_iter().flatten().flatten() {
        let objects = Objects { folder: store.path(), path: String::new() };
        let had = [FORMAT, "base"].map(|ending| {
            fs::remove_file(objects.folder.join(format!("sessions/{session}.{ending}"))).is_ok()
        });
        let Some(_alone) = objects.lock_file().ok().filter(|lock| lock.try_lock().is_ok()) else { continue };
        if journals(&objects).is_empty() {
            let _ = fs::remove_dir_all(&objects.folder);
        } else if had.contains(&true) {
            let _ = collect(&objects);
        }
    }
}

impl Shadow {
    /// `quota` is in bytes. `path` is where `git` is looked for. What `is_secret` picks is never copied.
    pub fn new(
        project: PathBuf,
        data_folder: &Path,
        quota: u64,
        path: &str,
        is_secret: impl Fn(&Path) -> bool + Send + Sync + 'static,
    ) -> Self {
        let folder = data_folder
            .join("checkpoints")
            .join(&Hash::of(project.as_os_str().as_encoded_bytes()).to_string()[..16]);
        let outside = path
            .split(':')
            .filter(|folder| folder.starts_with('/') && !Path::new(folder).starts_with(&project));
        let objects = Objects { folder, path: outside.collect::<Vec<_>>().join(":") };
        Self {
            project,
            objects,
            quota,
            is_secret: Box::new(is_secret),
            beyond: Vec::new(),
            quick_entries: MAX_QUICK_ENTRIES,
            watch: Watch::new,
        }
    }

    /// Names the places outside the project where commands can write.
    pub fn reaching(self, beyond: Vec<String>) -> Self {
        Self { beyond, ..self }
    }

    fn journal(&self, session: &SessionId) -> PathBuf {
        self.objects.folder.join(format!("sessions/{session}.{FORMAT}"))
    }

    fn lock(&self) -> io::Result<File> {
        self.objects.create()?;
        let lock = self.objects.lock_file()?;
        lock.lock_shared().map(|()| lock)
    }

    /// The project now, the lock that keeps its blobs, and whether it is small.
    fn snapshot(&self, session: &SessionId) -> io::Result<(Mirror, File, bool)> {
        self.objects.create()?;
        let (lock, kept) = (self.objects.lock_file()?, self.objects.folder.join("mirror"));
        let is_alone = lock.try_lock().is_ok();
        if !is_alone {
            lock.lock_shared()?;
        }
        let mut mirror = read_mirror(&kept).or_else(|| seed::from_index(self)).unwrap_or_default();
        if is_alone {
            // A run that was killed has not counted what it stored.
            if self.objects.sweep() {
                mirror.stored = collect(&self.objects).unwrap_or(mirror.stored);
            }
            mirror.stored = self.prune(mirror.stored, session)?;
            lock.lock_shared()?;
        }
        self.history(session)?;
        let (stored, since, _unfinished) = (mirror.stored, Instant::now(), self.objects.temporary()?);
        let is_large = |mirror: &Mirror| mirror.entries.len() > self.quick_entries;
        let was_large = is_large(&mirror);
        mirror.watch = was_large.then(self.watch).flatten();
        mirror.scan(self, true);
        let is_small = !was_large && !is_large(&mirror) && since.elapsed() < MAX_QUICK_TIME;
        if !is_small
            && !was_large
            && let Some(watch) = (self.watch)()
        {
            mirror.watch = Some(watch);
            mirror.scan(self, false);
        }
        if mirror.stored != stored {
            self.save(&mirror, &kept)?;
        }
        Ok((mirror, lock, is_small))
    }

    /// Near the quota, drops the checkpoints of the sessions that were used longest ago. Returns the store's size.
    fn prune(&self, mut stored: u64, own: &SessionId) -> io::Result<u64> {
        if stored <= self.quota / 4 * 3 {
            return Ok(stored);
        }
        let mut others: Vec<_> =
            journals(&self.objects).into_iter().filter(|journal| *journal != self.journal(own)).collect();
        others.sort_by_key(|journal| journal.metadata().and_then(|journal| journal.modified()).ok());
        stored = collect(&self.objects)?;
        for old in others.chunks(others.len().div_ceil(4).max(1)) {
            if stored <= self.quota / 2 {
                break;
            }
            old.iter()
                .flat_map(|journal| [journal.clone(), journal.with_extension("base")])
                .for_each(|file| drop(fs::remove_file(file)));
            stored = collect(&self.objects)?;
        }
        Ok(stored)
    }

    fn save(&self, mirror: &Mirror, path: &Path) -> io::Result<()> {
        self.objects.replace(path, &postcard::to_stdvec(mirror).map_err(io::Error::other)?)
    }

    fn save_base(&self, mirror: &Mirror, journal: &Path) -> io::Result<()> {
        self.save(mirror, &journal.with_extension("base"))
    }

    fn finish_turn(&self, mirror: &Mirror, journal: &Path) -> io::Result<()> {
        let _never_made_if_the_snapshot_failed = fs::remove_file(journal.with_extension("base"));
        self.save(mirror, &self.objects.folder.join("mirror"))
    }

    /// If the last turn was cut off at work, all that has changed since its last record is first put down as doubtful.
    fn history(&self, session: &SessionId) -> io::Result<History> {
        let journal = self.journal(session);
        let history = History::read(&journal)?;
        let Some(turn) = history.turns.last().filter(|_| history.is_open) else { return Ok(history) };
        let record = match read_mirror(&journal.with_extension("base")) {
            Some(mut mirror) => {
                for (_, change) in &turn.changes {
                    match change.after {
                        Version::Absent => mirror.entries.remove(&change.name),
                        version => mirror.entries.insert(
                            change.name.clone(),
                            Entry { version, stat: Default::default(), held: 0, scan: 0 },
                        ),
                    };
                }
                mirror.reaches_out = !turn.beyond.is_empty();
                Record::Seen(Author::Doubtful, mirror.scan(self, false))
            }
            None => Record::Gap("hames stopped during this turn, and its checkpoint is lost".into()),
        };
        [record, Record::Working(false)].iter().try_for_each(|record| journal::append(&journal, record))?;
        History::read(&journal)
    }

    fn plan(&self, session: &SessionId, is_redo: bool) -> io::Result<(History, Plan)> {
        let (_lock, history) = (self.lock()?, self.history(session)?);
        let entries =
            read_mirror(&self.objects.folder.join("mirror")).unwrap_or_default().entries.into_iter();
        let gap = |(name, entry): (Vec<u8>, Entry)| {
            if let Version::Skipped(gap) = entry.version
                && name != b".git"
            {
                Some(format!("{} ({})", restore::shown(&name), gap.reason()))
            } else {
                None
            }
        };
        let mut uncovered: Vec<_> = entries.filter_map(gap).collect();
        uncovered.sort();
        let (turns, conflicts, gaps, doubtful, steps, left, force) = Default::default();
        Ok((
            history,
            Plan {
                turns,
                conflicts,
                gaps,
                doubtful,
                uncovered,
                steps,
                left,
                force,
                journal: self.journal(session),
                is_redo,
                _lock,
            },
        ))
    }

    /// Plans to take back all turns from `from` on, or else the last one that changed something. `None` if there is none.
    /// The turns in `worked` are known to have written, whatever the journal has of them.
    fn undo(&self, session: &SessionId, from: Option<u64>, how: Undoing) -> io::Result<Option<Plan>> {
        let (mut history, mut plan) = self.plan(session, false)?;
        let known: HashSet<_> = history.turns.iter().map(|turn| turn.number).collect();
        history
            .turns
            .extend(how.worked.iter().filter(|turn| !known.contains(turn)).copied().map(TurnFiles::missing));
        history.turns.sort_by_key(|turn| turn.number);
        let mut turns = history.standing();
        let from = from.or(turns.last().map(|turn| turn.number));
        turns.retain(|turn| Some(turn.number) >= from);
        plan.turns = turns.iter().map(|turn| turn.number).collect();
        (plan.gaps, plan.force) = (turns.iter().flat_map(|turn| turn.gaps.clone()).collect(), how.force);
        plan.uncovered
            .splice(..0, turns.iter().flat_map(|turn| turn.beyond.clone()).collect::<BTreeSet<_>>());
        let changes = turns.iter().flat_map(|turn| &turn.changes).map(|(author, change)| (*author, change));
        // What was never kept is told of, whoever changed it.
        let (kept, taken): (Vec<_>, Vec<_>) = changes.partition(|(author, change)| {
            how.keep_doubtful && *author == Author::Doubtful && !matches!(change.before, Version::Skipped(_))
        });
        self.reverse(
            taken.into_iter(),
            kept.iter().any(|(_, change)| change.before.blob().is_some()),
            &mut plan,
        );
        Ok((!turns.is_empty()).then_some(plan))
    }

    /// Plans to take back the last undo. `None` if there is none.
    fn redo(&self, session: &SessionId) -> io::Result<Option<Plan>> {
        let (history, mut plan) = self.plan(session, true)?;
        let Some(undo) = history.undone.last() else { return Ok(None) };
        plan.turns = undo.turns.clone();
        self.reverse(undo.steps.iter().map(|change| (Author::Agent, change)), false, &mut plan);
        Ok(Some(plan))
    }

    /// The agent's changes in one turn, or in all that are not undone. While the session runs, its last call may be missing.
    pub fn diff(&self, session: &SessionId, turn: Option<u64>, is_running: bool) -> io::Result<String> {
        let _lock = self.lock()?;
        let history = if is_running { History::read(&self.journal(session)) } else { self.history(session) }?;
        Ok(match turn {
            Some(number) => self.unified(history.turns.iter().filter(|turn| turn.number == number)),
            None => self.unified(history.standing().iter()),
        })
    }
}
