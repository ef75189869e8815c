//! The terminal interface of hames: a client of the protocol, and of nothing else.
//!
//! `state` is what it knows, `update` changes that, and `view` turns it into rows. Only `run`, `tty` and
//! `files` touch the world, and what needs the environment or another program comes from the [`Host`].

mod files;
mod keys;
mod run;
mod state;
mod tty;
mod update;
mod view;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use hames_protocol::methods::{FindParams, Setup};
use hames_protocol::{Client, ErrorCode, RpcError};
use serde::Deserialize;

use crate::state::App;
use crate::state::entry::Entry;
use crate::tty::paint::Palette;
use crate::tty::screen::Screen;

/// What the program around the interface does for it. An error is a sentence for the person.
pub trait Host {
    /// Connects to the server: at the start, and again if the connection ends.
    fn connect(&self) -> impl Future<Output = Result<Arc<dyn Client>, RpcError>>;
    /// Has the person edit a text. Meanwhile the terminal is as it was before the interface.
    fn edit(&self, text: &str) -> Result<String, String>;
    /// Runs `hames` with these arguments in a folder. It has the terminal meanwhile, and reports its own failure.
    fn subcommand(&self, arguments: &[String], folder: &Path) -> Result<(), String>;
    /// Asks the model server at this base URL for the names of its models. It may tell none.
    fn served_models(&self, base_url: String) -> impl Future<Output = Result<Vec<String>, String>>;
    /// Saves the clipboard's picture, and returns its absolute path.
    fn paste_image(&self) -> Result<PathBuf, String>;
    /// Puts text on this machine's clipboard, if it has one.
    fn copy(&self, text: &str);
}

/// The session to begin with.
#[derive(Clone, Debug)]
pub enum Start {
    /// A new one.
    New,
    /// This one.
    Find(FindParams),
    /// One that the person chooses.
    Choose,
    /// One that the server has open.
    Attach,
}

/// Whether the background is light or dark.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Theme {
    /// As the terminal says.
    #[default]
    Auto,
    /// Dark.
    Dark,
    /// Light.
    Light,
}

/// How the person likes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preferences {
    /// The background.
    pub theme: Theme,
    /// For a screen reader: no colour, marks or animation, and whole lines only.
    pub plain: bool,
    /// Ring and notify when an answer is needed or work is done, unless the terminal has the focus.
    pub notify: bool,
    /// For an action, the keys that take the place of its own.
    #[serde(deserialize_with = "keys::one_or_several")]
    pub keys: BTreeMap<String, Vec<String>>,
}

impl Default for Preferences {
    fn default() -> Self {
        Self { theme: Theme::Auto, plain: false, notify: true, keys: BTreeMap::new() }
    }
}

impl Preferences {
    /// Says what is wrong with the keys, if anything.
    pub fn check(&self) -> Result<(), String> {
        keys::Keymap::new(&self.keys).map(drop)
    }
}

/// What the interface starts with.
pub struct Options {
    /// For its sessions. Its `env` also says what the terminal can do.
    pub setup: Setup,
    /// The first session.
    pub start: Start,
    /// Sent to that as if it were typed.
    pub prompt: Option<String>,
    /// How the person likes it.
    pub preferences: Preferences,
    /// A folder for drafts and for the history of what was sent.
    pub data: PathBuf,
}

/// Runs on the terminal of stdin and stdout until the person leaves, or `stop` resolves.
///
/// However it ends, the terminal is restored and the draft is kept. Meanwhile it has the process's panic hook.
pub async fn run(options: Options, host: &impl Host, stop: impl Future<Output = ()>) -> Result<(), RpcError> {
    let Options { setup, start, prompt, preferences, data } = options;
    let keymap =
        keys::Keymap::new(&preferences.keys).map_err(|problem| RpcError::new(ErrorCode::Invalid, problem))?;
    let variable = |name: &str| setup.env.get(name).map_or("", String::as_str);
    let palette = Palette {
        colour: variable("NO_COLOR").is_empty() && !preferences.plain,
        true_colour: matches!(variable("COLORTERM"), "truecolor" | "24bit"),
        background: match preferences.theme {
            Theme::Auto => None,
            Theme::Dark => Some([24; 3]),
            Theme::Light => Some([255; 3]),
        },
    };
    let is_multiplexed = !variable("TMUX").is_empty() || variable("TERM").starts_with("screen");
    let reflows = is_multiplexed || (variable("XTERM_VERSION").is_empty() && variable("TERM") != "linux");
    let below_home = setup.folder.strip_prefix(variable("HOME")).ok().filter(|rest| rest.is_relative());
    let folder = below_home.map_or(setup.folder.clone(), |rest| Path::new("~").join(rest));

    let kept = files::Kept::new(&data, &setup.folder);
    let mut app = App::new(keymap, preferences.plain, setup, start);
    app.entries.push(Entry::Welcome(folder.display().to_string()));
    app.draft.insert(kept.draft());
    app.unsent.extend(prompt);
    // tmux tells of a further change of size only after 250 ms.
    let settle = if is_multiplexed { 300 } else { 50 };
    let (screen, printer) = (Screen::new(palette, reflows), Default::default());
    let mut runner = run::Runner { host, app, kept, screen, printer, raw: None, preferences, settle };

    // A panic's message is held back, as it would be printed among the live rows and erased with them.
    let (message, hook) = (Arc::new(OnceLock::new()), std::panic::take_hook());
    let held = message.clone();
    std::panic::set_hook(Box::new(move |panic| drop(held.set(panic.to_string()))));
    let outcome = AssertUnwindSafe(runner.run(stop)).catch_unwind().await;
    std::panic::set_hook(hook);
    runner.finish(outcome.is_ok());
    outcome.unwrap_or_else(|_| {
        let message = message.get().map_or("panicked", String::as_str);
        let text = format!(
            "the interface {message}\nThis is a bug. Your draft is kept, and `hames --continue` goes on."
        );
        Err(RpcError::new(ErrorCode::Failed, text))
    })
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
