//! Finds and ends processes.
//!
//! A command can leave its process group and session, so each also carries a mark in its environment.
//! On Linux the helper adopts orphans too, which catches even those that clear their environment.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

/// Holds `<helper's token>.<job's number>`.
pub const MARK: &str = "HAMES_JOB";
/// Time to remove lock files and the like. An interrupt has to feel instant, so it is short.
const GRACE: Duration = Duration::from_millis(150);
/// A process stuck in the kernel ignores even SIGKILL.
const GIVE_UP: Duration = Duration::from_secs(2);

/// A process that is not a zombie.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub session: u32,
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs;

    use super::{MARK, Process};

    pub fn all() -> Vec<Process> {
        let read = |pid: u32| {
            let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
            // The name, in brackets, may hold any byte.
            let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
            let [state, parent, _group, session] = fields.split_whitespace().take(4).collect::<Vec<_>>()[..]
            else {
                return None;
            };
            (state != "Z").then_some(Process {
                pid,
                parent: parent.parse().ok()?,
                session: session.parse().ok()?,
            })
        };
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| read(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    pub fn mark(pid: u32) -> Option<String> {
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        environment
            .split(|byte| *byte == 0)
            .find_map(|entry| Some(str::from_utf8(entry).ok()?.strip_prefix(MARK)?.strip_prefix('=')?.into()))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

    use super::{MARK, Process};

    pub fn all() -> Vec<Process> {
        let Ok(mut system) = System::new() else { return Vec::new() };
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing());
        let number = |pid: Option<Pid>| pid.map_or(0, Pid::as_u32);
        let alive = system.processes().values().filter(|process| process.status() != ProcessStatus::Zombie);
        alive
            .map(|process| Process {
                pid: process.pid().as_u32(),
                parent: number(process.parent()),
                session: number(process.session_id()),
            })
            .collect()
    }

    pub fn mark(pid: u32) -> Option<String> {
        let (mut system, pid) = (System::new().ok()?, Pid::from_u32(pid));
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            true,
            ProcessRefreshKind::nothing().with_environ(UpdateKind::Always),
        );
        system
            .process(pid)?
            .environ()
            .iter()
            .find_map(|entry| Some(entry.to_str()?.strip_prefix(MARK)?.strip_prefix('=')?.into()))
    }
}

pub use system::mark;

/// The processes that `is_root` picks, and all their descendants.
pub fn trees(is_root: impl Fn(&Process) -> bool) -> Vec<u32> {
    let (roots, mut rest): (Vec<_>, Vec<_>) = system::all().into_iter().partition(is_root);
    let mut found: HashSet<_> = roots.iter().map(|process| process.pid).collect();
    loop {
        let before = rest.len();
        rest.retain(|process| !(found.contains(&process.parent) && found.insert(process.pid)));
        if rest.len() == before {
            return found.into_iter().collect();
        }
    }
}

/// Whether a process was started, at any remove, by the helper with this token.
pub fn is_marked(process: &Process, token: &str) -> bool {
    mark(process.pid).is_some_and(|mark| mark.split('.').next() == Some(token))
}

/// Asks the processes that `find` returns to end, then kills them until it returns none.
pub async fn end(find: impl Fn() -> Vec<u32>) {
    let signal = |pids: &[u32], signal: Signal| {
        for pid in pids.iter().filter_map(|pid| Pid::from_raw(*pid as i32)) {
            let _already_gone = kill_process(pid, signal);
        }
    };
    let (since, mut pids) = (Instant::now(), find());
    signal(&pids, Signal::TERM);
    while !pids.is_empty() && since.elapsed() < GIVE_UP {
        sleep(Duration::from_millis(2)).await;
        pids = find();
        if since.elapsed() > GRACE {
            signal(&pids, Signal::KILL);
        }
    }
}
