//! Starts a shell in a session of its own, where it cannot reach the user's terminal.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use hames_kernel::parts::Command;
use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::processes::MARK;

/// Where the shell reports its last folder. Scripts use the low numbers themselves.
const FOLDER_FD: i32 = 199;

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

pub struct Spawned {
    pub pid: u32,
    /// Standard output and error together. For a terminal, also its input.
    pub output: OwnedFd,
    pub last_folder: OwnedFd,
}

#[expect(clippy::disallowed_methods, reason = "every command starts here")]
#[expect(unsafe_code, reason = "the standard library cannot start a session or pass a further descriptor")]
pub fn shell(command: &Command, mark: &str) -> io::Result<Spawned> {
    let (last_folder, report) = io::pipe()?;
    let (output, theirs) = if command.terminal {
        terminal()?
    } else {
        io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))?
    };
    ioctl_fionbio(&output, true)?;
    ioctl_fionbio(&last_folder, true)?;

    // The command is an argument, so that its line numbers and quoting are its own.
    let script = format!(
        r#"trap '{{ pwd -P >&{FOLDER_FD}; }} 2>/dev/null' EXIT; __command=$1; shift; eval "$__command""#
    );
    let mut shell = std::process::Command::new("bash");
    shell
        .args(["-c", &script, "bash", &command.text])
        .current_dir(&command.folder)
        .env("PWD", &command.folder)
        .env(MARK, mark);
    shell.envs(PLAIN.iter().chain(if command.terminal { &[] } else { UNATTENDED }).copied());
    shell
        .stdin(if command.terminal { theirs.try_clone()?.into() } else { Stdio::null() })
        .stdout(theirs.try_clone()?)
        .stderr(theirs);
    let (report_fd, terminal) = (report.as_raw_fd(), command.terminal);
    let detach = move || {
        rustix::process::setsid()?;
        if terminal {
            // SAFETY: descriptor 0 is open, as the terminal has just been put there.
            rustix::process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?;
        }
        // SAFETY: `report` is open until `spawn` returns, and whatever the child has at FOLDER_FD it would close on exec.
        let failed =
            unsafe { libc::dup2(report_fd, FOLDER_FD) < 0 || libc::fcntl(FOLDER_FD, libc::F_SETFD, 0) < 0 };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: between fork and exec the closure makes only system calls, and allocates nothing.
    let child = unsafe { shell.pre_exec(detach) }.spawn()?;
    Ok(Spawned { pid: child.id(), output, last_folder: last_folder.into() })
}

/// A new terminal: our end, and the command's.
fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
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
