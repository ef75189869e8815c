//! The outer sandbox: a small process that starts helpers and makes sockets, both on hames's word.
//!
//! Descriptors are passed, not relayed. So hames talks to each helper directly, and serves the proxy
//! on the sandbox's own loopback from outside of it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut, PipeReader, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketType,
};
use rustix::process::{Pid, WaitOptions, wait, waitpid};
use serde::{Deserialize, Serialize};

use super::{Backend, Protection, bubblewrap};
use crate::{HELPER_COMMAND, OUTER_COMMAND, Variables, wire};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
enum Order {
    /// The first. `temporary` is removed when hames is gone.
    Begin { temporary: PathBuf, own_network: bool, own_scope: bool, binary: PathBuf },
    /// With a helper's socket, and a pipe for its errors.
    Helper { wrapper: Vec<OsString>, variables: Variables },
    /// Answered with a TCP socket of the sandbox's network.
    Socket { v6: bool },
}

/// hames's end.
pub struct Outer {
    control: Mutex<UnixStream>,
    child: Mutex<Child>,
    /// A private folder that ends with it.
    pub temporary: PathBuf,
}

/// On Linux the binary is handed on as an open file. An agent that works on hames may replace the one at its path.
#[expect(clippy::disallowed_methods, reason = "this is how `Env` starts")]
fn hames(wrapper: &[OsString], binary: &Path, subcommand: &str) -> io::Result<Command> {
    let own = if cfg!(target_os = "linux") { Path::new("/proc/self/fd/1") } else { binary };
    let mut command = Command::new(wrapper.first().map_or(own.as_os_str(), OsString::as_os_str));
    if !wrapper.is_empty() {
        command.args(&wrapper[1..]).arg(own);
    }
    command.arg(subcommand).stdout(File::open(binary)?).env_clear().current_dir("/");
    Ok(command)
}

impl Outer {
    /// Blocks until it is ready.
    pub fn start(protection: &Protection, binary: &Path, temporary_root: &Path) -> io::Result<Self> {
        let wrapper = if protection.backend == Backend::Bubblewrap {
            bubblewrap::outer(&protection.program)
        } else {
            Vec::new()
        };
        let temporary = tempfile::Builder::new()
            .prefix("hames-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(temporary_root)?;
        let (control, theirs) = UnixStream::pair()?;
        control.set_read_timeout(Some(PATIENCE))?;
        // In a group of its own, so that it survives a signal to ours and can clean up.
        let mut child = hames(&wrapper, binary, OUTER_COMMAND)?
            .stdin(OwnedFd::from(theirs))
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let (path, is_landlock) =
            (fs::canonicalize(temporary.path())?, protection.backend == Backend::Landlock);
        let begin = Order::Begin {
            temporary: path.clone(),
            own_network: is_landlock && protection.own_loopback,
            own_scope: is_landlock && protection.stops_signals,
            binary: if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { binary.into() },
        };
        if send(&control, &begin, &[]).and_then(|()| receive(&control)).is_err() {
            let (_, mut said) = (child.kill(), String::new());
            child.stderr.take().map(|mut errors| errors.read_to_string(&mut said));
            child.wait()?;
            return Err(io::Error::other(said.trim().to_owned()));
        }
        let _removed_by_the_child = temporary.keep();
        Ok(Self { control: control.into(), child: child.into(), temporary: path })
    }

    pub fn is_running(&self) -> bool {
        matches!(self.child.lock().try_wait(), Ok(None))
    }

    /// Starts a helper, and returns its socket and its errors.
    pub fn helper(
        &self,
        wrapper: Vec<OsString>,
        variables: Variables,
    ) -> io::Result<(UnixStream, PipeReader)> {
        let ((ours, theirs), (errors, their_errors)) = (UnixStream::pair()?, io::pipe()?);
        send(
            &self.control.lock(),
            &Order::Helper { wrapper, variables },
            &[theirs.as_fd(), their_errors.as_fd()],
        )?;
        Ok((ours, errors))
    }

    pub fn socket(&self, v6: bool) -> io::Result<tokio::net::TcpSocket> {
        let control = self.control.lock();
        send(&control, &Order::Socket { v6 }, &[])?;
        let socket = std::net::TcpStream::from(receive(&control)?.1.pop().ok_or(io::ErrorKind::Unsupported)?);
        socket.set_nonblocking(true)?;
        Ok(tokio::net::TcpSocket::from_std_stream(socket))
    }

    /// Blocks until it has ended, which it does once its helpers have.
    pub fn close(&self) {
        let _ = self.control.lock().shutdown(std::net::Shutdown::Both);
        let _ = self.child.lock().wait();
        // Unless it was killed, it has done this itself.
        let _ = fs::remove_dir_all(&self.temporary);
    }
}

/// A plugin's sandbox is never closed, only dropped. Uncollected, each would stay a zombie in a daemon.
impl Drop for Outer {
    fn drop(&mut self) {
        if self.is_running() {
            let pid = Pid::from_child(self.child.get_mut());
            std::thread::spawn(move || waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

/// One byte carries the descriptors, and a frame follows it.
fn send(mut control: &UnixStream, order: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    rustix::net::sendmsg(control, &[IoSlice::new(&[0])], &mut rights, SendFlags::empty())?;
    control.write_all(&wire::framed(order))
}

fn receive(control: &UnixStream) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let (mut rights, mut descriptors) = (RecvAncillaryBuffer::new(&mut space), Vec::new());
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::empty();
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(control, &mut [IoSliceMut::new(&mut [0])], &mut rights, flags)
    })?;
    for message in rights.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = message {
            descriptors.extend(passed);
        }
    }
    descriptors
        .iter()
        .try_for_each(|descriptor| rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC))?;
    Ok((wire::read_frame(control)?, descriptors))
}

/// Serves the socket at standard input until it closes.
pub fn run_outer() -> io::Result<()> {
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let next = || {
        receive(&control)
            .ok()
            .and_then(|(frame, descriptors)| Some((postcard::from_bytes(&frame).ok()?, descriptors)))
    };
    let Some((Order::Begin { temporary, own_network, own_scope, binary }, _)) = next() else { return Ok(()) };
    #[cfg(target_os = "linux")]
    {
        own_network.then(super::confine::enter_own_network).transpose()?;
        own_scope.then(super::confine::enter_own_scope).transpose()?;
        rustix::thread::set_name(c"env-outer")?;
    }
    let _only_on_linux = (own_network, own_scope);
    crate::hide_memory();
    let mut served = send(&control, &(), &[]);
    while served.is_ok()
        && let Some((order, descriptors)) = next()
    {
        has_children();
        served = match (order, <[OwnedFd; 2]>::try_from(descriptors)) {
            (Order::Helper { wrapper, variables }, Ok([socket, errors])) => {
                let mut errors = File::from(errors);
                let spawned = hames(&wrapper, &binary, HELPER_COMMAND).and_then(|mut command| {
                    command.arg("--duplex").envs(variables).stdin(socket).stderr(errors.try_clone()?).spawn()
                });
                spawned.map(drop).or_else(|error| write!(errors, "{error}"))
            }
            (Order::Socket { v6 }, _) => {
                let socket = rustix::net::socket(
                    if v6 { AddressFamily::INET6 } else { AddressFamily::INET },
                    SocketType::STREAM,
                    None,
                );
                send(&control, &(), &Vec::from_iter(socket.iter().map(AsFd::as_fd)))
            }
            _ => Ok(()),
        };
    }
    // The helpers have seen hames go too, and are finishing a write or ending their jobs.
    let since = Instant::now();
    while has_children() && since.elapsed() < PATIENCE / 2 {
        std::thread::sleep(Duration::from_millis(1));
    }
    fs::remove_dir_all(temporary)
}

/// Collects those that have ended.
fn has_children() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            other => return other.is_ok(),
        }
    }
}
