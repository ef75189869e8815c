//! A person's terminal.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use hames_testkit::Answer;
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};
use serde_json::json;

use crate::harness::{World, signal};

pub const ENTER: &str = "\r";
pub const ESC: &str = "\x1b[27u";
pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";
pub const LEFT: &str = "\x1b[D";
pub const BACKSPACE: &str = "\x7f";
pub const CTRL_C: &str = "\x03";
pub const CTRL_D: &str = "\x04";
/// In the status line, once a session is open.
pub const READY: &str = "% of 1M";

pub struct Terminal {
    pub screen: avt::Terminal,
    /// All that the program has written.
    pub written: Vec<u8>,
    pub child: Child,
    shown: usize,
    ours: Option<File>,
    theirs: File,
}

/// `hames` on the scripted model, with a window so large that the status line always reads the same.
pub fn hames(world: &World, args: &[&str]) -> Command {
    let mut command = world.hames(args);
    world.configure(&mut command).args(["--context-window", "1000000"]);
    command
}

/// The events of a Chat Completions stream, one for each piece.
pub fn stream(field: &str, pieces: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let event = |piece: &str| format!("data: {}\n\n", json!({"choices": [{"delta": {field: piece}}]}));
    pieces.into_iter().map(|piece| event(piece.as_ref())).collect()
}

/// A reply that begins and never ends.
pub fn stalled(text: &str) -> Answer {
    Answer::Stalled(stream("content", [text]))
}

impl Terminal {
    /// At the composer of an open session.
    pub fn open(world: &World, args: &[&str]) -> Self {
        let mut terminal = Self::start(&mut hames(world, args), 100, 30);
        terminal.sees(READY);
        terminal
    }

    pub fn start(command: &mut Command, columns: usize, rows: usize) -> Self {
        // At once where that is possible, so that no other test's child keeps this end open.
        #[cfg(target_os = "linux")]
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        #[cfg(not(target_os = "linux"))]
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&ours).and_then(|()| pty::unlockpt(&ours)).unwrap();
        let (name, flags) =
            (pty::ptsname(&ours, Vec::new()).unwrap(), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC);
        let theirs = File::from(rustix::fs::open(name, flags, Mode::empty()).unwrap());
        rustix::io::ioctl_fionbio(&ours, true).unwrap();
        set_size(&theirs, columns, rows);
        let end = || theirs.try_clone().unwrap();
        command.env("TERM", "xterm-256color").process_group(0).stdin(end()).stdout(end()).stderr(end());
        let (screen, child) =
            (avt::Terminal::with_scrollback(columns, rows, None).unwrap(), command.spawn().unwrap());
        Self { screen, written: Vec::new(), child, shown: 0, ours: Some(ours.into()), theirs }
    }

    /// Shows what has been written so far.
    fn read(&mut self) {
        let _until_it_would_wait = self.ours.as_mut().map(|ours| ours.read_to_end(&mut self.written));
        let text = self.written[self.shown..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        self.screen.feed(text);
        self.shown += text.len();
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        let mut rest = keys.as_bytes();
        while !rest.is_empty() {
            match self.ours.as_mut().unwrap().write(rest) {
                Ok(count) => rest = &rest[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.read(),
                Err(error) => panic!("cannot type: {error}"),
            }
        }
        self
    }

    pub fn paste(&mut self, text: &str) -> &mut Self {
        self.press(&format!("\x1b[200~{text}\x1b[201~"))
    }

    /// Writes a message or a command, and sends it. Keys that arrive around an Enter would be taken for a paste.
    pub fn say(&mut self, text: &str) -> &mut Self {
        self.paste(text).press(ENTER)
    }

    /// Reads a question for as long as a person would at least, then presses keys.
    #[track_caller]
    pub fn answer(&mut self, question: &str, keys: &str) -> &mut Self {
        self.sees(question);
        std::thread::sleep(Duration::from_millis(550));
        self.press(keys)
    }

    /// The program has no controlling terminal, so the signal comes from here.
    pub fn resize(&mut self, columns: usize, rows: usize) {
        self.read();
        self.screen.resize(columns, rows);
        set_size(&self.theirs, columns, rows);
        signal(self.child.id(), Signal::WINCH);
    }

    /// The scrollback and the screen, as a selection would copy them.
    pub fn text(&self) -> String {
        self.screen.screen().text().join("\n").trim_end().to_owned()
    }

    /// The same, row by row.
    pub fn rows(&self) -> String {
        let rows = self.screen.screen().all_rows().map(|row| row.text().trim_end().to_owned() + "\n");
        rows.collect::<String>().trim_end().to_owned()
    }

    /// The cursor's row and column.
    pub fn cursor(&self) -> (String, usize) {
        let cursor = self.screen.cursor();
        (self.screen.screen().row(cursor.row).unwrap().text().trim_end().into(), cursor.col)
    }

    /// The limit only turns a hang into a failure.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) -> &mut Self {
        let since = Instant::now();
        loop {
            self.read();
            // As in a terminal, a synchronised update shows only once it is whole.
            let last = self.written.windows(8).rev().find(|bytes| bytes.starts_with(b"\x1b[?2026"));
            if last != Some(b"\x1b[?2026h") && holds(self) {
                return self;
            }
            assert!(since.elapsed() < Duration::from_secs(60), "still waiting for {what}:\n{}", self.rows());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        self.until(text, |terminal| terminal.text().contains(text))
    }

    #[track_caller]
    pub fn loses(&mut self, text: &str) -> &mut Self {
        self.until(&format!("the end of {text}"), |terminal| !terminal.text().contains(text))
    }

    /// Waits for this text, and for the end of the turn.
    #[track_caller]
    pub fn rests_after(&mut self, text: &str) -> &mut Self {
        self.sees(text).loses("esc interrupts")
    }

    pub fn has_written(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.written).contains(text)
    }

    pub fn hang_up(&mut self) {
        self.ours = None;
    }

    /// Waits for the exit code. A terminal that is still there must be as it was found.
    #[track_caller]
    pub fn ends(&mut self) -> i32 {
        self.until("the exit", |terminal| terminal.child.try_wait().unwrap().is_some()).read();
        if self.ours.is_some() {
            let modes = termios::tcgetattr(&self.theirs).unwrap().local_modes;
            assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON), "the terminal is still raw");
            assert!(self.screen.cursor().visible && !self.screen.bracketed_paste_mode());
            assert_eq!(self.screen.active_screen_kind(), avt::ScreenKind::Primary);
        }
        self.child.wait().unwrap().code().unwrap_or(-1)
    }

    #[track_caller]
    pub fn quit(&mut self) {
        assert_eq!(self.press(CTRL_D).ends(), 0, "{}", self.rows());
    }
}

fn set_size(terminal: &File, columns: usize, rows: usize) {
    let size = Winsize { ws_col: columns as u16, ws_row: rows as u16, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(terminal, size).unwrap();
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The last thing that the person said in the model's last request.
pub fn last_said(world: &World) -> String {
    world.model.last().texts("user").pop().unwrap()
}
