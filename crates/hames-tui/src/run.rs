//! The loop: waits for the terminal or the server, updates the state, carries out its effects and draws.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hames_protocol::{Client, ErrorCode, RpcError};
use rustix::process::{Signal, kill_current_process_group};
use tokio::signal::unix::{SignalKind, signal};

use crate::files::{self, Kept};
use crate::state::entry::{Entry, Level};
use crate::state::{App, Effect, Leaving, Then};
use crate::tty::decode::{Decoder, Input, join_unmarked_paste};
use crate::tty::screen::Screen;
use crate::tty::{self, Raw};
use crate::update::{self, session};
use crate::view::printer::Printer;
use crate::view::text::Row;
use crate::view::{self, Look};
use crate::{Host, Preferences};

/// What the server sends is drawn at most this often, in milliseconds. A key is drawn at once.
const FRAME: u64 = 16;
/// The draft is saved this long after a key, so that it outlives `kill -9` too.
const SAVE_AFTER: u64 = 500;
/// So many connections in a row may end before their session is ready.
const ATTEMPTS: u32 = 3;

pub struct Runner<'a, H> {
    pub host: &'a H,
    pub app: App,
    pub kept: Kept,
    pub screen: Screen,
    pub printer: Printer,
    pub raw: Option<Raw>,
    pub preferences: Preferences,
    /// After a change of size, nothing is drawn for this long: the size may be out of date already.
    pub settle: u64,
}

type Calls<'a> = FuturesUnordered<LocalBoxFuture<'a, Then<()>>>;

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

fn failure(error: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Failed, error)
}

impl<'a, H: Host> Runner<'a, H> {
    pub async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<(), RpcError> {
        let mut resizes = signal(SignalKind::window_change()).map_err(failure)?;
        self.raw = Some(Raw::enter().map_err(failure)?);
        (self.app.now, self.app.size) = (now(), tty::size());
        if self.screen.palette.colour && self.screen.palette.background.is_none() {
            tty::write(tty::ASK_BACKGROUND);
        }
        self.draw();
        self.app.history.sent = self.kept.history();

        let (host, mut stop) = (self.host, std::pin::pin!(stop.fuse()));
        let (mut client, mut connecting) = (None::<Arc<dyn Client>>, Some(host.connect().boxed_local()));
        let (mut decoder, mut calls, mut typing) = (Decoder::default(), Calls::new(), Some(tty::readable()));
        // Times: the last key, the earliest next frame, and the end of a change of size.
        let (mut typed, mut next_frame, mut settled) = (0, 0, 0);
        let (mut is_stale, mut is_unsaved, mut attempts) = (false, false, 0);
        loop {
            let app = &mut self.app;
            let give_up = decoder.patience().map(|wait| typed + wait);
            let due = [
                update::next_change(app),
                is_stale.then_some(next_frame.max(settled)),
                give_up,
                is_unsaved.then_some(typed + SAVE_AFTER),
            ];
            let timer =
                due.into_iter().flatten().min().map(|due| {
                    tokio::time::sleep(Duration::from_millis(due.saturating_sub(now()).min(3_000)))
                });
            let mut inputs = Vec::new();
            tokio::select! {
                biased;
                () = &mut stop => leave(app),
                _ = resizes.recv() => settled = now() + self.settle,
                is_there = or_never(typing.as_mut()) => {
                    (inputs, typed) = (join_unmarked_paste(decoder.feed(&tty::read())), now());
                    typing = is_there.unwrap_or(false).then(tty::readable);
                    if typing.is_none() {
                        leave(app);
                    }
                }
                connected = or_never(connecting.as_mut()) => {
                    (client, connecting) = (Some(connected?), None);
                    session::connected(app);
                }
                Some(then) = calls.next() => {
                    app.now = now();
                    then(app, ());
                }
                notification = or_never(client.as_ref().map(|client| client.notification())) => {
                    app.now = now();
                    match notification {
                        Some(notification) => session::notification(app, notification),
                        None => {
                            attempts = if app.is_ready { 1 } else { attempts + 1 };
                            if attempts > ATTEMPTS {
                                return Err(failure("the daemon keeps ending the connection; `hames --continue` tries again"));
                            }
                            session::lost(app);
                            connecting = Some(host.connect().boxed_local());
                        }
                    }
                }
                () = or_never(timer) => {}
            }
            client = client.filter(|_| connecting.is_none());
            self.app.now = now();
            if give_up.is_some() && decoder.patience().is_some_and(|wait| self.app.now >= typed + wait) {
                inputs.extend(decoder.give_up());
            }
            let has_input = !inputs.is_empty();
            for input in inputs {
                if let Input::Background(colour) = input {
                    self.screen.palette.background = Some(colour);
                }
                update::input(&mut self.app, input);
                self.carry_out(client.as_ref(), &calls)?;
            }
            self.carry_out(client.as_ref(), &calls)?;

            let now = self.app.now;
            if let Some(Leaving { outcome, .. }) = self.app.leaving.take_if(|leaving| leaving.by <= now) {
                return outcome;
            }
            is_unsaved |= has_input;
            if is_unsaved && now >= typed + SAVE_AFTER {
                is_unsaved = false;
                self.save_draft();
            }
            // The clock may have been set back.
            (next_frame, settled) = (next_frame.min(now + FRAME), settled.min(now + self.settle));
            is_stale = now < settled || (now < next_frame && !has_input);
            if !is_stale {
                update::resized(&mut self.app, tty::size());
                self.draw();
                next_frame = now + FRAME;
            }
        }
    }

    fn carry_out(&mut self, client: Option<&Arc<dyn Client>>, calls: &Calls<'a>) -> Result<(), RpcError> {
        while !self.app.effects.is_empty() {
            match (self.app.effects.remove(0), client.cloned()) {
                (Effect::Call(method, params, then), Some(client)) => calls.push(Box::pin(async move {
                    let result = client.request(method, &params).await;
                    Box::new(move |app: &mut App, ()| then(app, result)) as Then<()>
                })),
                (Effect::Call(_, _, then), None) => {
                    then(
                        &mut self.app,
                        Err(RpcError::new(ErrorCode::Lost, "The daemon is not connected yet. Try again.")),
                    );
                }
                (Effect::ServedModels(base_url, then), _) => {
                    let names = self.host.served_models(base_url);
                    calls.push(Box::pin(
                        names.map(|names| Box::new(|app: &mut App, ()| then(app, names)) as Then<()>),
                    ));
                }
                (Effect::Read(paths, then), _) => {
                    then(&mut self.app, paths.iter().map(|path| files::read(path)).collect())
                }
                (Effect::Create(path, text, then), _) => then(&mut self.app, files::create(&path, &text)),
                (Effect::Remember(text), _) => self.kept.remember(&text),
                (Effect::PasteImage(then), _) => then(&mut self.app, self.host.paste_image()),
                (Effect::Edit(text, then), _) => {
                    let edited = self.step_aside(|host| host.edit(&text))?;
                    then(&mut self.app, edited);
                }
                (Effect::Subcommand(arguments, folder), _) => {
                    self.draw();
                    if let Err(problem) = self.step_aside(|host| host.subcommand(&arguments, &folder))? {
                        self.app.note(Level::Error, problem);
                    }
                }
                (Effect::Suspend, _) => drop(self.step_aside(|_| kill_current_process_group(Signal::TSTP))?),
                (Effect::Copy(text), _) => {
                    // Over SSH, only the terminal can reach the person's clipboard.
                    tty::write(&format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(&text)));
                    self.host.copy(&text);
                }
                (Effect::Notify(text), _) if self.preferences.notify => {
                    tty::write(&format!("\x1b]9;{text}\x1b\\\x07"))
                }
                (Effect::Notify(_), _) => {}
                (Effect::Redraw, _) => tty::write(&self.screen.erase(tty::size().0)),
            }
        }
        Ok(())
    }

    /// Gives the terminal to another program for a while.
    fn step_aside<T>(&mut self, other: impl FnOnce(&H) -> T) -> Result<T, RpcError> {
        self.save_draft();
        tty::write(&self.screen.erase(tty::size().0));
        self.raw = None;
        let result = other(self.host);
        self.raw = Some(Raw::enter().map_err(failure)?);
        self.app.now = now();
        Ok(result)
    }

    fn save_draft(&mut self) {
        let texts = self.app.unsent.iter().map(String::as_str).chain([self.app.draft.text()]);
        if let Err(problem) =
            self.kept.save_draft(&texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n"))
        {
            self.app.note(Level::Warning, problem);
        }
    }

    fn printed(&mut self) -> Vec<Row> {
        let (entries, look): (Vec<Entry>, _) = (std::mem::take(&mut self.app.entries), Look::of(&self.app));
        self.printer.print(&entries, look).into_iter().flat_map(|row| row.printed(look.columns)).collect()
    }

    fn draw(&mut self) {
        // The transcript waits while the pager has the screen.
        let printed = if self.app.pager.is_none() { self.printed() } else { Vec::new() };
        let frame = view::frame(&self.app, &mut self.printer);
        tty::write(&self.screen.draw(&printed, &frame, self.app.size));
    }

    /// Leaves only the transcript. After a panic, that is not added to: it may be what panicked.
    pub fn finish(&mut self, is_sound: bool) {
        self.save_draft();
        if self.raw.is_some() {
            let printed = if is_sound { self.printed() } else { Vec::new() };
            tty::write(&self.screen.erase(tty::size().0));
            tty::write(&self.screen.draw(&printed, &view::Frame::default(), tty::size()));
        }
        self.raw = None;
    }
}

fn leave(app: &mut App) {
    if app.leaving.is_none() {
        app.now = now();
        session::quit(app);
    }
}
