//! All that the interface knows. Nothing here or in `update` does I/O: it asks for that by an [`Effect`].

pub mod call;
pub mod dialog;
pub mod editor;
pub mod entry;
pub mod transcript;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;

use dialog::Dialog;
use editor::Editor;
use entry::{Entry, Level};
use hames_protocol::methods::{Approval, CommandListing, Setup, Status};
use hames_protocol::{ErrorCode, Method, RpcError, SessionId};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use transcript::Transcript;

use crate::Start;
use crate::keys::Keymap;
use crate::view::text::Row;

/// What to do with an effect's result.
pub type Then<T> = Box<dyn FnOnce(&mut App, T)>;

pub enum Effect {
    Call(&'static str, Box<RawValue>, Then<Result<Box<RawValue>, RpcError>>),
    Read(Vec<PathBuf>, Then<Vec<Result<Vec<u8>, String>>>),
    /// Never in place of a file that exists.
    Create(PathBuf, String, Then<Result<(), String>>),
    Remember(String),
    Edit(String, Then<Result<String, String>>),
    PasteImage(Then<Result<PathBuf, String>>),
    /// With the base URL of a model server.
    ServedModels(String, Then<Result<Vec<String>, String>>),
    Copy(String),
    Notify(String),
    /// The arguments of `hames`, and the folder to run it in.
    Subcommand(Vec<String>, PathBuf),
    Suspend,
    Redraw,
}

pub struct Session {
    pub id: SessionId,
    pub status: Status,
    /// The last event that has come.
    pub seq: u64,
    /// While earlier events are still arriving, the entries that they have made.
    pub replayed: Option<Vec<Entry>>,
    pub commands: Vec<CommandListing>,
    /// This run made it, and nothing has been sent to it.
    pub is_unused: bool,
    /// A status is on its way, and whether another is needed after it.
    pub refreshing: Option<bool>,
}

/// The approval that is being asked.
pub struct Prompt {
    pub approval: Approval,
    pub dialog: Dialog,
    /// Until then, keys are taken to be meant for the draft.
    pub guarded_until: u64,
    /// The person has turned to it from their draft.
    pub is_claimed: bool,
}

pub struct Completion {
    /// What a pick replaces in the draft.
    pub range: Range<usize>,
    /// Each text, and what it is.
    pub items: Vec<(String, String)>,
    pub selected: usize,
}

#[derive(Default)]
pub struct History {
    pub sent: Vec<String>,
    /// The one on show, and the draft that it has put aside.
    pub shown: Option<(usize, String)>,
}

#[derive(Default)]
pub struct Pager {
    pub title: &'static str,
    pub entries: Vec<Entry>,
    /// The entries, laid out for the terminal's width.
    pub rows: Vec<Row>,
    pub top: usize,
    pub query: Editor,
    pub is_searching: bool,
    /// It has only the end, and the whole is being read.
    pub is_partial: bool,
}

/// The interface is on its way out.
pub struct Leaving {
    /// It waits no longer for the server.
    pub by: u64,
    pub outcome: Result<(), RpcError>,
}

pub struct App {
    pub keymap: Keymap,
    pub plain: bool,
    pub verbose: bool,
    pub setup: Setup,
    /// What the person has changed since, which holds for new sessions and after a lost connection.
    pub chosen: BTreeMap<&'static str, Value>,
    /// Until the first session is open.
    pub start: Option<Start>,
    pub session: Option<Session>,
    /// The session can take input: it is open on a connection that works.
    pub is_ready: bool,
    pub has_asked_for_trust: bool,
    pub transcript: Transcript,
    pub draft: Editor,
    /// What was sent before the session was ready.
    pub unsent: Vec<String>,
    pub history: History,
    pub completion: Option<Completion>,
    pub dialog: Option<Dialog>,
    pub prompt: Option<Prompt>,
    /// Each request's id, with its approval. The first is the prompt's.
    pub approvals: VecDeque<(u64, Approval)>,
    pub pager: Option<Pager>,
    /// A word in place of the status line, and until when.
    pub flash: Option<(String, u64)>,
    /// Whether the terminal has the focus, if it says.
    pub has_focus: Option<bool>,
    pub size: (usize, usize),
    /// Milliseconds since the Unix epoch.
    pub now: u64,
    pub leaving: Option<Leaving>,
    /// To be printed.
    pub entries: Vec<Entry>,
    /// To be carried out.
    pub effects: Vec<Effect>,
}

impl App {
    pub fn new(keymap: Keymap, plain: bool, setup: Setup, start: Start) -> Self {
        let (chosen, session, transcript, draft, unsent, history, completion, dialog) = Default::default();
        let (prompt, approvals, pager, flash, has_focus, size, now, leaving, entries, effects) =
            Default::default();
        let (verbose, is_ready, start) = (false, false, Some(start));
        Self {
            keymap,
            plain,
            verbose,
            setup,
            chosen,
            start,
            session,
            is_ready,
            has_asked_for_trust: false,
            transcript,
            draft,
            unsent,
            history,
            completion,
            dialog,
            prompt,
            approvals,
            pager,
            flash,
            has_focus,
            size,
            now,
            leaving,
            entries,
            effects,
        }
    }

    pub fn id(&self) -> Option<SessionId> {
        self.session.as_ref().map(|session| session.id.clone())
    }

    pub fn status(&self) -> Option<&Status> {
        self.session.as_ref().map(|session| &session.status)
    }

    pub fn is_working(&self) -> bool {
        self.transcript.turn.is_some()
    }

    /// Whether keys go to the prompt.
    pub fn is_prompting(&self) -> bool {
        let has_keys = |prompt: &Prompt| {
            prompt.is_claimed || (self.draft.is_empty() && self.now >= prompt.guarded_until)
        };
        self.prompt.as_ref().is_some_and(has_keys)
    }

    /// A text that may begin with a path, with that taken from the working folder or the home.
    pub fn short_path(&self, text: &str) -> String {
        let below =
            |folder: &str| text.strip_prefix(folder)?.strip_prefix('/').filter(|_| !folder.is_empty());
        let in_home = || Some(format!("~/{}", below(self.setup.env.get("HOME")?)?));
        below(&self.setup.folder.to_string_lossy())
            .map(String::from)
            .or_else(in_home)
            .unwrap_or_else(|| text.into())
    }

    pub fn note(&mut self, level: Level, text: impl Into<String>) {
        self.entries.push(Entry::Note(level, text.into()));
    }

    pub fn flash(&mut self, text: impl Into<String>) {
        self.flash = Some((text.into(), self.now + 2_000));
    }

    pub fn try_call<M: Method>(
        &mut self,
        params: M,
        then: impl FnOnce(&mut Self, Result<M::Response, RpcError>) + 'static,
    ) {
        let params = match to_raw_value(&params) {
            Ok(params) => params,
            Err(error) => return then(self, Err(RpcError::new(ErrorCode::Invalid, error))),
        };
        let typed = |raw: Box<RawValue>| {
            serde_json::from_str(raw.get()).map_err(|error| RpcError::new(ErrorCode::Failed, error))
        };
        self.effects.push(Effect::Call(
            M::NAME,
            params,
            Box::new(move |app, result| then(app, result.and_then(typed))),
        ));
    }

    /// A failure is shown in the transcript.
    pub fn call<M: Method>(&mut self, params: M, then: impl FnOnce(&mut Self, M::Response) + 'static) {
        self.try_call(params, |app, result| match result {
            Ok(response) => then(app, response),
            Err(error) => app.note(Level::Error, error.message),
        });
    }
}
