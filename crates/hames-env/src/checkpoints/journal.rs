//! A session's record of who changed what, and what that leaves to be undone and redone.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use hames_kernel::parts::no_checkpoint;
use serde::{Deserialize, Serialize};

use super::version::{Change, Gap, Name, Version};
use crate::wire;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Author {
    Agent,
    User,
    /// Either of them.
    Doubtful,
}

/// Stored by position, so new ones go at the end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// The turn's first call that may write is about to run. The session's base file is the project at this moment.
    Begin(u64),
    /// Whether the agent may change files from now on without a record following.
    Working(bool),
    Seen(Author, Vec<Change>),
    /// The turn may have changed this, which nothing covers.
    Gap(String),
    /// Its commands could write here, unseen.
    Beyond(String),
    /// An undo is about to begin.
    Undone(Undo),
    /// It has ended, and these paths are still to be undone.
    Left(BTreeSet<Name>),
    /// The last undo is taken back, but for these paths.
    Redone(BTreeSet<Name>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    pub turns: Vec<u64>,
    /// What it changed.
    pub steps: Vec<Change>,
    /// The paths for which those turns still stand.
    pub left: BTreeSet<Name>,
}

pub fn append(path: &Path, record: &Record) -> io::Result<()> {
    File::options().create(true).append(true).open(path)?.write_all(&wire::framed(record))
}

#[derive(Clone, Debug, Default)]
pub struct TurnFiles {
    pub number: u64,
    /// In order.
    pub changes: Vec<(Author, Change)>,
    pub gaps: Vec<String>,
    pub beyond: BTreeSet<String>,
    /// The ignored paths that the agent made, and that the user has not touched.
    made: BTreeSet<Name>,
}

impl TurnFiles {
    /// For a turn of which the journal has nothing.
    pub fn missing(number: u64) -> Self {
        Self { number, gaps: vec![no_checkpoint(number)], ..Self::default() }
    }

    /// Nothing of the user's is at stake in a cache, or in what the turn itself made and git ignores.
    fn add(&mut self, author: Author, change: Change) {
        match (change.before, change.after) {
            _ if author == Author::User => drop(self.made.remove(&change.name)),
            (Version::Skipped(Gap::Cache), _) => return,
            (Version::Absent, Version::Skipped(Gap::Ignored | Gap::Cache | Gap::Git)) => {
                self.made.extend((author == Author::Agent).then_some(change.name));
                return;
            }
            (Version::Skipped(_), Version::Skipped(_) | Version::Absent)
                if self.made.contains(&change.name) =>
            {
                return;
            }
            _ => {}
        }
        self.changes.push((author, change));
    }
}

#[derive(Debug, Default)]
pub struct History {
    pub turns: Vec<TurnFiles>,
    /// The undos that can be redone, the latest last.
    pub undone: Vec<Undo>,
    /// The last turn stopped while the agent was at work.
    pub is_open: bool,
}

impl History {
    /// A record that a crash cut short is dropped, so that the next one can follow.
    pub fn read(path: &Path) -> io::Result<Self> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        let (mut history, mut rest) = (Self::default(), &bytes[..]);
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((frame, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            history.add(
                postcard::from_bytes(frame)
                    .map_err(|_| io::Error::other("it is damaged, or from a later version of hames"))?,
            );
            rest = after;
        }
        if !rest.is_empty() {
            File::options().write(true).open(path)?.set_len((bytes.len() - rest.len()) as u64)?;
        }
        Ok(history)
    }

    fn add(&mut self, record: Record) {
        match (record, self.turns.last_mut()) {
            (Record::Begin(number), last) if last.as_ref().is_none_or(|last| last.number != number) => {
                self.turns.push(TurnFiles { number, ..TurnFiles::default() })
            }
            (Record::Working(is_working), _) => self.is_open = is_working,
            (Record::Seen(author, changes), Some(turn)) => {
                changes.into_iter().for_each(|change| turn.add(author, change))
            }
            (Record::Gap(gap), Some(turn)) if !turn.gaps.contains(&gap) => turn.gaps.push(gap),
            (Record::Beyond(place), Some(turn)) => drop(turn.beyond.insert(place)),
            (Record::Undone(undo), _) => self.undone.push(undo),
            (Record::Left(left), _) => {
                self.undone.last_mut().into_iter().for_each(|undo| undo.left = left.clone())
            }
            (Record::Redone(left), _) => {
                let steps = self.undone.pop().into_iter().flat_map(|undo| undo.steps);
                let steps: Vec<_> = steps.filter(|step| left.contains(&step.name)).collect();
                self.undone.extend((!steps.is_empty()).then(|| Undo { turns: Vec::new(), steps, left }));
            }
            _ => {}
        }
    }

    /// The turns that changed something, with as much of that as is not undone.
    pub fn standing(self) -> Vec<TurnFiles> {
        let stands = |mut turn: TurnFiles| {
            let undo = self.undone.iter().rfind(|undo| undo.turns.contains(&turn.number));
            turn.changes.retain(|(by, change)| {
                *by != Author::User && undo.is_none_or(|undo| undo.left.contains(&change.name))
            });
            (!turn.changes.is_empty() || (undo.is_none() && !turn.gaps.is_empty())).then_some(turn)
        };
        self.turns.into_iter().filter_map(stands).collect()
    }
}
