//! A session's record of who changed what, and what that leaves to be undone and redone.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::version::Change;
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
    /// What undoing these turns changed.
    Undone(Vec<u64>, Vec<Change>),
    Redone,
}

pub fn append(path: &Path, record: &Record) -> io::Result<()> {
    File::options().create(true).append(true).open(path)?.write_all(&wire::framed(record))
}

#[derive(Debug, Default)]
pub struct TurnFiles {
    pub number: u64,
    /// In order.
    pub changes: Vec<(Author, Change)>,
    pub gaps: Vec<String>,
}

#[derive(Debug, Default)]
pub struct History {
    pub turns: Vec<TurnFiles>,
    /// The undos that can be redone, the latest last.
    pub undone: Vec<(Vec<u64>, Vec<Change>)>,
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
                turn.changes.extend(changes.into_iter().map(|change| (author, change)))
            }
            (Record::Gap(gap), Some(turn)) if !turn.gaps.contains(&gap) => turn.gaps.push(gap),
            (Record::Undone(turns, changes), _) => self.undone.push((turns, changes)),
            (Record::Redone, _) => drop(self.undone.pop()),
            _ => {}
        }
    }

    /// The turns that changed something and are not undone.
    pub fn standing(&self) -> impl DoubleEndedIterator<Item = &TurnFiles> {
        let is_undone = |turn: &TurnFiles| self.undone.iter().any(|(turns, _)| turns.contains(&turn.number));
        self.turns.iter().filter(move |turn| {
            !is_undone(turn)
                && (!turn.gaps.is_empty() || turn.changes.iter().any(|(author, _)| *author != Author::User))
        })
    }
}
