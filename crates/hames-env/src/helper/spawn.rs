//! Starts a shell in a session of its own, where it cannot reach the user's terminal.

use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::processes::MARK;

/// The shell's end of [`Shell::control`]. Scripts use the low numbers themselves.
const CONTROL_FD: i32 = 199;

/// Nobody can answer a pager, an editor or a password prompt, so they must not wait.
const UNATTENDED: &[(&str, &str)] = &[
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "false"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    // Output that sits in a buffer is lost when a command is killed.
    ("PYTHONUNBUFFERED", "1"),
];
const PLAIN: &[(&str, &str)] = &[
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("MANPAGER", "cat"),
];

/// A shell that has started and waits for its command.
pub struct Shell {
    pub pid: u32,
    /// Standard output and error together. For a terminal, also its input.
    pub output: OwnedFd,
    /// Carries the command to the shell, and its last folder back.
    pub control: UnixStream,
}

#[expect(clippy::disallowed_methods, reason = "every command starts here")]
#[expect(unsafe_code, reason = "the standard library cannot start a session or pass a further descriptor")]
pub fn shell(folder: &Path, terminal: bool, mark: &str) -> io::Result<Shell> {
    let (control, their_control) = UnixStream::pair()?;
    let (output, theirs) = if terminal {
        new_terminal()?
    } else {
        io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))?
    };
    ioctl_fionbio(&output, true)?;

    // A command runs only once its closing NUL has come, so half of one never does.
    let script = format!(
        r#"IFS= read -rd '' __command <&{CONTROL_FD} || exit; SECONDS=0; trap '{{ pwd -P >&{CONTROL_FD}; }} 2>/dev/null' EXIT; eval "$__command""#
    );
    let mut shell = std::process::Command::new("bash");
    shell.args(["-c", &script]).current_dir(folder).env("PWD", folder).env(MARK, mark);
    shell.envs(PLAIN.iter().chain(if terminal { &[] } else { UNATTENDED }).copied());
    shell
        .stdin(if terminal { theirs.try_clone()?.into() } else { Stdio::null() })
        .stdout(theirs.try_clone()?)
        .stderr(theirs);
    let control_fd = their_control.as_raw_fd();
    let detach = move || {
        rustix::process::setsid()?;
        if terminal {
            // SAFETY: descriptor 0 is open, as the terminal has just been put there.
            rustix::process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?;
        }
        // SAFETY: `their_control` is open until `spawn` returns, and whatever the child has at
        // CONTROL_FD it would close on exec.
        let failed = unsafe {
            libc::dup2(control_fd, CONTROL_FD) < 0 || libc::fcntl(CONTROL_FD, libc::F_SETFD, 0) < 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: between fork and exec the closure makes only system calls, and allocates nothing.
    let child = unsafe { shell.pre_exec(detach) }.spawn()?;
    Ok(Shell { pid: child.id(), output, control })
}

impl Shell {
    pub fn run(mut self, command: &str) -> io::Result<Self> {
        self.control.write_all(&[command.as_bytes(), b"\0"].concat())?;
        self.control.set_nonblocking(true)?;
        Ok(self)
    }
}

/// A new terminal: our end, and the command's.
fn new_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    fcntl_setfd(&ours, FdFlags::CLOEXEC)?;
    pty::grantpt(&ours)?;
    pty::unlockpt(&ours)?;
    let theirs = rustix::fs::open(
        pty::ptsname(&ours, Vec::new())?,
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    tcsetwinsize(&theirs, Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 })?;
    Ok((ours, theirs))
}
