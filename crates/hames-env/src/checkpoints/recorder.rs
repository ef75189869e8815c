//! Follows one session's turns, and records each change with its author.
//!
//! A small project is scanned before and after each command, which tells the agent's changes from the
//! user's exactly. A large one is scanned at a turn's start and end, and a change's time tells.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Plan;
use async_trait::async_trait;
use hames_kernel::parts::Checkpoints;
use hames_protocol::methods::{Restoration, Way};
use hames_protocol::{Effects, SessionId};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::Shadow;
use super::journal::{self, Author, Record};
use super::mirror::{Mirror, TICK, now};
use super::version::{Change, Name, Stat, path};

/// A step waits for two scans, so they must be quick.
const MAX_QUICK_ENTRIES: usize = 10_000;
const MAX_QUICK_TIME: Duration = Duration::from_secs(5);

/// The built-in checkpoints.
pub struct Recorder {
    shadow: Arc<Shadow>,
    turn: Arc<Mutex<Option<Recording>>>,
    starting: tokio::sync::Mutex<Option<JoinHandle<()>>>,
}

pub struct Recording {
    shadow: Arc<Shadow>,
    journal: PathBuf,
    number: u64,
    /// With the lock that keeps its blobs from being cleared out. An error says why there is no checkpoint.
    mirror: Result<(Mirror, File), String>,
    is_quick: bool,
    has_begun: bool,
    /// A job is running, so what changes between calls may be its work.
    has_jobs: bool,
    /// When the commands ran that no scan has followed yet.
    commands: Vec<(i64, i64)>,
    lines: (u64, u64),
}

impl Recording {
    pub fn start(shadow: Arc<Shadow>, session: &SessionId, number: u64, has_jobs: bool) -> Self {
        let (since, journal) = (Instant::now(), shadow.journal(session));
        let mirror = shadow.snapshot(session).map_err(|error| {
            format!(
                "there is no checkpoint, as {} cannot be written: {error}",
                shadow.objects.folder.display()
            )
        });
        let is_quick = mirror.as_ref().is_ok_and(|(mirror, _)| {
            mirror.entries.len() <= shadow.quick_entries.unwrap_or(MAX_QUICK_ENTRIES)
        }) && since.elapsed() < MAX_QUICK_TIME;
        Self {
            shadow,
            journal,
            number,
            mirror,
            is_quick,
            has_begun: false,
            has_jobs,
            commands: Vec::new(),
            lines: (0, 0),
        }
    }

    fn record(&mut self, author: Author, changes: Vec<Change>) -> io::Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        if author == Author::Agent {
            let (added, removed) = self.shadow.count_lines(&changes);
            self.lines = (self.lines.0 + added, self.lines.1 + removed);
        }
        journal::append(&self.journal, &Record::Seen(author, changes))
    }

    /// For changes that no call's end has just shown.
    fn record_by_time(&mut self, changes: Vec<Change>) -> io::Result<()> {
        let mut by = [Author::Agent, Author::Doubtful, Author::User].map(|author| (author, Vec::new()));
        for change in changes {
            // What is gone has changed the nearest folder that is left.
            let full = self.shadow.project.join(path(&change.name));
            let time = full
                .ancestors()
                .find_map(|place| place.symlink_metadata().ok())
                .map_or(0, |left| Stat::of(&left).changed);
            let at = match self.commands.first() {
                _ if self.commands.iter().any(|(start, end)| (start - TICK..=*end).contains(&time)) => 0,
                // It may have been changed by a command first.
                Some((start, _)) if time > *start => 1,
                _ if self.has_jobs => 1,
                _ => 2,
            };
            by[at].1.push(change);
        }
        by.into_iter().try_for_each(|(author, changes)| self.record(author, changes))
    }

    fn look(&mut self, effects: &Effects) -> Vec<Change> {
        let inside = effects.writes.iter().filter_map(|file| file.strip_prefix(&self.shadow.project).ok());
        let names: Vec<Name> = inside.map(|name| name.as_os_str().as_bytes().into()).collect();
        match &mut self.mirror {
            Ok((mirror, _)) if !effects.runs.is_empty() && self.is_quick => mirror.scan(&self.shadow, false),
            Ok((mirror, _)) => mirror.look_at(&self.shadow, &names),
            Err(_) => Vec::new(),
        }
    }

    pub fn before(&mut self, effects: &Effects) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.mirror.iter().try_for_each(|(mirror, _)| self.shadow.save_base(mirror, &self.journal))?;
            journal::append(&self.journal, &Record::Begin(self.number))?;
        }
        let outside = effects
            .writes
            .iter()
            .filter(|file| !file.starts_with(&self.shadow.project))
            .map(|file| file.display().to_string());
        let granted = effects
            .grants
            .iter()
            .filter(|grant| effects.writes.is_empty() && grant.kind == hames_protocol::RuleKind::Write)
            .map(|grant| grant.pattern.clone());
        let gaps = outside
            .chain(granted)
            .map(|place| format!("{place}: it is outside what checkpoints cover"))
            .chain(self.mirror.as_ref().err().cloned());
        gaps.into_iter().try_for_each(|gap| journal::append(&self.journal, &Record::Gap(gap)))?;
        let changes = self.look(effects);
        self.record_by_time(changes)?;
        if !effects.runs.is_empty() && !self.is_quick {
            self.commands.push((now(), i64::MAX));
        }
        journal::append(&self.journal, &Record::Working(true))?;
        self.mirror.as_ref().map(drop).map_err(|why| io::Error::other(why.clone()))
    }

    pub fn after(&mut self, effects: &Effects, has_jobs: bool) -> io::Result<()> {
        self.commands.last_mut().into_iter().for_each(|(_, end)| *end = now().min(*end));
        let changes = self.look(effects);
        self.has_jobs = has_jobs;
        self.record(Author::Agent, changes)?;
        journal::append(&self.journal, &Record::Working(has_jobs || !self.commands.is_empty()))
    }

    pub fn end(&mut self) -> io::Result<(u64, u64)> {
        if let (Ok((mirror, _)), true) =
            (&mut self.mirror, self.has_begun && (self.has_jobs || !self.commands.is_empty()))
        {
            let changes = mirror.scan(&self.shadow, false);
            self.record_by_time(changes)?;
        }
        if self.has_begun {
            journal::append(&self.journal, &Record::Working(false))?;
            self.mirror.iter().try_for_each(|(mirror, _)| self.shadow.finish_turn(mirror, &self.journal))?;
        }
        Ok(self.lines)
    }
}

impl Recorder {
    /// Does nothing until a turn begins.
    pub fn new(shadow: Shadow) -> Self {
        Self { shadow: Arc::new(shadow), turn: Arc::default(), starting: Default::default() }
    }

    async fn stored<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shadow) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let shadow = self.shadow.clone();
        let done = tokio::task::spawn_blocking(move || work(&shadow)).await;
        done.map_err(io::Error::other)
            .flatten()
            .map_err(|error| format!("cannot use the checkpoints: {error}"))
    }

    async fn with<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&mut Recording) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let (mut starting, turn) = (self.starting.lock().await, self.turn.clone());
        if let Some(snapshot) = &mut *starting {
            let _a_panic_leaves_no_recording = snapshot.await;
            *starting = None;
        }
        let done =
            tokio::task::spawn_blocking(move || turn.lock().as_mut().map_or_else(|| Ok(T::default()), work))
                .await;
        done.map_err(io::Error::other)
            .flatten()
            .map_err(|error| format!("undo will not cover all of this turn: {error}"))
    }
}

#[async_trait]
impl Checkpoints for Recorder {
    async fn begin(&self, session: &SessionId, number: u64, has_jobs: bool) {
        let (shadow, session, turn) = (self.shadow.clone(), session.clone(), self.turn.clone());
        let snapshot = move || {
            let mut turn = turn.lock();
            // An earlier turn's snapshot may get its thread later than this one.
            if turn.as_ref().is_none_or(|earlier| earlier.number <= number) {
                turn.take();
                *turn = Some(Recording::start(shadow, &session, number, has_jobs));
            }
        };
        *self.starting.lock().await = Some(tokio::task::spawn_blocking(snapshot));
    }

    async fn before(&self, effects: &Effects) -> Result<(), String> {
        let effects = effects.clone();
        self.with(move |turn| turn.before(&effects)).await
    }

    async fn after(&self, effects: &Effects, has_jobs: bool) -> Result<(), String> {
        let effects = effects.clone();
        self.with(move |turn| turn.after(&effects, has_jobs)).await
    }

    async fn end(&self) -> Result<(u64, u64), String> {
        // A turn that wrote nothing does not wait for its snapshot.
        if self.starting.lock().await.is_some() {
            return Ok((0, 0));
        }
        let lines = self.with(Recording::end).await;
        self.turn.lock().take();
        lines
    }

    async fn diff(&self, session: &SessionId, turn: Option<u64>, is_running: bool) -> Result<String, String> {
        let session = session.clone();
        self.stored(move |shadow| shadow.diff(&session, turn, is_running)).await
    }

    async fn restore(
        &self,
        session: &SessionId,
        way: Way,
        with_doubtful: bool,
        preview: bool,
    ) -> Result<Option<Restoration>, String> {
        let session = session.clone();
        let restore = move |shadow: &Shadow| {
            let plan = match way {
                Way::Undo => shadow.undo(&session, None, with_doubtful),
                Way::Redo => shadow.redo(&session),
                Way::Rewind { turn, .. } => shadow.undo(&session, Some(turn), with_doubtful),
            };
            let Some(plan) = plan? else { return Ok(None) };
            let (steps, failed) = (plan.steps(), if preview { Vec::new() } else { shadow.apply(&plan)? });
            let Plan { turns, conflicts, gaps, doubtful, uncovered, .. } = plan;
            Ok(Some(Restoration { turns, steps, conflicts, gaps, doubtful, uncovered, failed }))
        };
        self.stored(restore).await
    }
}
