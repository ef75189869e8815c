//! The terminal itself: its modes, its input and its screen.

pub mod decode;
pub mod paint;
pub mod screen;

use std::io::{self, Write};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{self, OptionalActions, SpecialCodeIndex, Termios};

/// Marked pastes, focus reports, and both ways to tell such keys as shift+enter apart.
const ENTER: &str = "\x1b[?2004h\x1b[?1004h\x1b[>1u\x1b[>4;1m";
const LEAVE: &str = "\x1b[>4m\x1b[<u\x1b[?1004l\x1b[?2004l\x1b[0m\x1b[?25h";
pub const ASK_BACKGROUND: &str = "\x1b]11;?\x1b\\";

/// Raw mode, for as long as this lives.
pub struct Raw(Termios);

impl Raw {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        // A read then never waits, without O_NONBLOCK, which the shell would share.
        raw.special_codes[SpecialCodeIndex::VMIN] = 0;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        write(ENTER);
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        write(LEAVE);
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// A terminal that is gone shows as a hang-up on the input side.
pub fn write(text: &str) {
    let mut out = io::stdout().lock();
    let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
}

/// Columns and rows.
pub fn size() -> (usize, usize) {
    match termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_col > 0 && size.ws_row > 0 => (size.ws_col.into(), size.ws_row.into()),
        _ => (80, 24),
    }
}

/// Resolves once there may be input, or with `false` at a hang-up. It reads nothing, so it can stay
/// pending while an editor has the terminal.
pub fn readable() -> tokio::task::JoinHandle<bool> {
    tokio::task::spawn_blocking(|| {
        let stdin = io::stdin();
        let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
        let _ = poll(&mut watched, None);
        !watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL)
    })
}

/// What has been typed, without waiting.
pub fn read() -> Vec<u8> {
    let (mut bytes, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(count @ 1..) = rustix::io::read(io::stdin(), &mut buffer) {
        bytes.extend(&buffer[..count]);
        if bytes.len() > 1 << 20 {
            break;
        }
    }
    bytes
}
