//! Follows one turn, and records each change with its author.
//!
//! The project is looked at before and after each command, which tells the agent's changes from the user's: a small
//! one by a scan, and a large one through a watch. What only the scan at a turn's end finds is doubtful.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use hames_protocol::{Effects, RuleKind, SessionId};
use tempfile::NamedTempFile;

use super::Shadow;
use super::journal::{self, Author, Record};
use super::mirror::Mirror;
use super::version::{Change, Name};

pub struct Recording {
    shadow: Arc<Shadow>,
    journal: PathBuf,
    pub number: u64,
    /// An error says why there is no checkpoint.
    kept: Result<Kept, String>,
    has_begun: bool,
    /// A job is running, so what changes between calls may be its work.
    has_jobs: bool,
    /// A command has run in a large project.
    owes_scan: bool,
    /// And no watch told what it did.
    is_blind: bool,
    /// A record could not be written.
    has_holes: bool,
    lines: (u64, u64),
}

struct Kept {
    mirror: Mirror,
    is_small: bool,
    /// Through this, the sessions of one project notice each other's calls.
    calls: File,
    /// Its length when this session's last call began.
    length: u64,
    /// Keeps the mirror's blobs from being cleared out.
    _lock: File,
    /// There while blobs may be stored that the saved mirror has not counted.
    unfinished: Option<NamedTempFile>,
}

impl Kept {
    fn enter(&mut self) -> io::Result<()> {
        self.calls.lock_shared().and_then(|()| self.calls.write_all(b"."))?;
        self.calls.metadata().map(|calls| self.length = calls.len())
    }

    /// Whether another session's call has run at the same time.
    fn leave(&mut self) -> io::Result<bool> {
        let is_longer = self.calls.metadata()?.len() != self.length;
        self.calls.write_all(b".").and_then(|()| self.calls.unlock())?;
        let is_held = self.calls.try_lock().is_err();
        self.calls.unlock().map(|()| is_longer || is_held)
    }
}

impl Recording {
    pub fn start(shadow: Arc<Shadow>, session: &SessionId, number: u64, has_jobs: bool) -> Self {
        let folder = &shadow.objects.folder;
        let kept = shadow.snapshot(session).and_then(|(mirror, _lock, is_small)| {
            let calls = File::options().create(true).append(true).open(folder.join("calls"))?;
            Ok(Kept { mirror, is_small, calls, length: 0, _lock, unfinished: None })
        });
        let kept = kept.map_err(|error| {
            format!("there is no checkpoint, as {} cannot be written: {error}", folder.display())
        });
        let (journal, (has_begun, owes_scan, is_blind, has_holes, lines)) =
            (shadow.journal(session), Default::default());
        Self { shadow, journal, number, kept, has_begun, has_jobs, owes_scan, is_blind, has_holes, lines }
    }

    fn log(&mut self, record: Record) -> io::Result<()> {
        let begun =
            if self.has_begun { Ok(()) } else { journal::append(&self.journal, &Record::Begin(self.number)) };
        self.has_begun = begun.is_ok();
        begun.and_then(|()| journal::append(&self.journal, &record)).map_err(|error| {
            self.has_holes = true;
            let failure = || format!("{} cannot be written: {error}", self.journal.display());
            io::Error::other(self.kept.as_ref().err().cloned().unwrap_or_else(failure))
        })
    }

    fn record(&mut self, author: Author, changes: Vec<Change>) -> io::Result<()> {
        if author == Author::Agent {
            let (added, removed) = self.shadow.count_lines(&changes);
            self.lines = (self.lines.0 + added, self.lines.1 + removed);
        }
        if changes.is_empty() { Ok(()) } else { self.log(Record::Seen(author, changes)) }
    }

    /// Whose a change is that was made while no call ran.
    fn between_calls(&self) -> Author {
        if self.has_jobs || self.is_blind { Author::Doubtful } else { Author::User }
    }

    fn look(&mut self, effects: &Effects) -> Vec<Change> {
        let Ok(Kept { mirror, is_small, .. }) = &mut self.kept else { return Vec::new() };
        let inside = effects.writes.iter().filter_map(|file| file.strip_prefix(&self.shadow.project).ok());
        let names: Vec<Name> = inside.map(|name| name.as_os_str().as_bytes().into()).collect();
        match (effects.runs.is_empty(), is_small) {
            (true, _) => mirror.look_at(&self.shadow, &names),
            (false, true) => mirror.scan(&self.shadow, false),
            (false, false) => {
                let changes = mirror.catch_up(&self.shadow);
                (self.owes_scan, self.is_blind) = (true, changes.is_none());
                changes.unwrap_or_default()
            }
        }
    }

    /// Records what the call may change that is not covered.
    fn log_gaps(&mut self, effects: &Effects) -> io::Result<()> {
        let outside = effects.writes.iter().filter(|file| !file.starts_with(&self.shadow.project));
        let granted =
            |kind| effects.grants.iter().filter(move |grant| effects.writes.is_empty() && grant.kind == kind);
        let gaps = outside
            .map(|file| file.display().to_string())
            .chain(granted(RuleKind::Write).map(|grant| grant.pattern.clone()))
            .map(|place| format!("{place}: it is outside what checkpoints cover"));
        let unsandboxed = granted(RuleKind::Unsandboxed).map(|_| "all outside the project".to_owned());
        let beyond =
            self.shadow.beyond.iter().filter(|_| !effects.runs.is_empty()).cloned().chain(unsandboxed);
        let records: Vec<_> = gaps
            .chain(self.kept.as_ref().err().cloned())
            .map(Record::Gap)
            .chain(beyond.map(Record::Beyond))
            .collect();
        self.kept.iter_mut().for_each(|kept| kept.mirror.reaches_out |= !records.is_empty());
        records.into_iter().try_for_each(|record| self.log(record))
    }

    pub fn before(&mut self, effects: &Effects) -> io::Result<()> {
        if let Ok(kept) = &mut self.kept {
            kept.enter()?;
            if kept.unfinished.is_none() {
                kept.unfinished = Some(self.shadow.objects.temporary()?);
                self.shadow.save_base(&kept.mirror, &self.journal).inspect_err(|_| self.has_holes = true)?;
            }
        }
        let (author, changes) = (self.between_calls(), self.look(effects));
        self.record(author, changes)?;
        self.log_gaps(effects)?;
        self.log(Record::Working(true))?;
        self.kept.as_ref().map(drop).map_err(|why| io::Error::other(why.clone()))
    }

    pub fn after(&mut self, effects: &Effects, has_jobs: bool) -> io::Result<()> {
        let changes = self.look(effects);
        let had_company = self.kept.as_mut().is_ok_and(|kept| kept.leave().unwrap_or(true));
        let is_sure = !self.has_holes && (effects.runs.is_empty() || !had_company);
        self.has_jobs = has_jobs;
        self.record(if is_sure { Author::Agent } else { Author::Doubtful }, changes)?;
        self.log(Record::Working(has_jobs || self.is_blind))
    }

    pub fn end(&mut self) -> io::Result<(u64, u64)> {
        if self.has_holes {
            self.log(Record::Gap(format!(
                "turn {}: part of its checkpoint could not be written",
                self.number
            )))?;
        }
        if let (Ok(Kept { mirror, .. }), true) =
            (&mut self.kept, self.has_begun && (self.has_jobs || self.owes_scan))
        {
            let heard = mirror.catch_up(&self.shadow).unwrap_or_default();
            mirror.watch = None;
            // No watch hears of a write through a mapping, a hard link or another machine.
            let rest = mirror.scan(&self.shadow, false);
            self.record(self.between_calls(), heard)?;
            self.record(Author::Doubtful, rest)?;
        }
        if self.has_begun {
            self.log(Record::Working(false))?;
            self.kept.iter().try_for_each(|kept| self.shadow.finish_turn(&kept.mirror, &self.journal))?;
        }
        Ok(self.lines)
    }
}
