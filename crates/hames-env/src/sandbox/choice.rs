//! Finds a backend that works on this machine, and says what it enforces.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hames_protocol::Hash;
use serde::{Deserialize, Serialize};

use super::{Access, Layout, Outer};
use crate::wire::{self, Hello};

/// A way to confine commands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// Linux namespaces.
    Bubblewrap,
    /// Linux's Landlock, with seccomp.
    Landlock,
    /// macOS.
    Seatbelt,
}

/// What a backend enforces here. Every one stops writes outside the writable folders, reads of hidden
/// files outside them, and connections to what listens outside the sandbox.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Protection {
    /// The backend.
    pub backend: Backend,
    /// The version of Landlock in use, or 0.
    pub landlock_abi: u8,
    /// Git's hooks and configuration, and secret files, are guarded even in the project.
    pub guards_in_project: bool,
    /// A file outside cannot be truncated.
    pub stops_truncation: bool,
    /// Nor can its mode or times be changed.
    pub stops_metadata_changes: bool,
    /// Other processes cannot be signalled.
    pub stops_signals: bool,
    /// A Unix socket that appears outside while the sandbox runs is out of reach too.
    pub stops_new_sockets: bool,
    /// Commands can reach their own TCP servers without a grant.
    pub own_loopback: bool,
    /// Commands can reach their own Unix sockets, and granted ones.
    pub own_sockets: bool,
    /// Commands can write to `/tmp`, which is theirs alone.
    pub own_tmp: bool,
    /// Hosts and ports can be granted.
    pub has_proxy: bool,
    #[serde(skip)]
    pub(crate) program: PathBuf,
}

/// What the choice of a backend goes by.
pub struct Requirements<'a> {
    /// Only this one.
    pub backend: Option<Backend>,
    /// Use no later version of Landlock.
    pub landlock_abi: Option<u8>,
    /// Whether namespaces may be used.
    pub namespaces: bool,
    /// The `hames` binary.
    pub binary: &'a Path,
    /// Where bubblewrap is looked for.
    pub path: &'a str,
    /// The project. No program in it is run outside the sandbox.
    pub project: &'a Path,
    /// Where the result is remembered.
    pub data_folder: &'a Path,
    /// Where temporary folders are made.
    pub temporary_root: &'a Path,
}

impl Protection {
    /// The best backend that passes a self-test, now or earlier on this machine. Otherwise, why each cannot be used.
    pub fn choose(needs: &Requirements) -> Result<Self, String> {
        let (mut candidates, mut reasons) = candidates(needs);
        candidates.retain(|candidate| needs.backend.is_none_or(|backend| backend == candidate.backend));
        let machine = ["/proc/sys/kernel/random/boot_id", "/proc/sys/kernel/hostname"]
            .map(|file| fs::read_to_string(file).ok());
        let namespaces = ["/proc/self/ns/user", "/proc/self/ns/mnt"].map(|link| fs::read_link(link).ok());
        let kinds: Vec<_> =
            candidates.iter().map(|one| (&one.program, one.landlock_abi, one.own_loopback)).collect();
        let key = Hash::of(format!(
            "{:?}",
            (wire::VERSION, machine, namespaces, rustix::process::geteuid(), kinds)
        ));
        let file = needs.data_folder.join("sandbox");
        let remembered = fs::read_to_string(&file)
            .ok()
            .and_then(|text| text.strip_prefix(&format!("{key} "))?.parse::<usize>().ok());
        if let Some(protection) = remembered.and_then(|at| candidates.get(at)) {
            return Ok(protection.clone());
        }
        for (at, candidate) in candidates.into_iter().enumerate() {
            match candidate.self_test(needs) {
                Ok(()) => {
                    // Unremembered, it is only tested again.
                    let _ = fs::create_dir_all(needs.data_folder)
                        .and_then(|()| fs::write(&file, format!("{key} {at}")));
                    return Ok(candidate);
                }
                Err(error) => reasons.push(format!("{:?} failed its self-test ({error})", candidate.backend)),
            }
        }
        reasons.extend(needs.backend.map(|backend| format!("parts.env.backend admits only {backend:?}")));
        Err(reasons.join("; "))
    }

    fn self_test(&self, needs: &Requirements) -> io::Result<()> {
        let outer = Outer::start(self, needs.binary, needs.temporary_root)?;
        let test = || {
            let allowed = outer.temporary.join("allowed");
            fs::create_dir(&allowed)?;
            let mut layout = Layout::default();
            layout.widen(&allowed, Access::Write);
            let (wrapper, confinement) = (self.wrapper(&layout, &[]), self.confinement(&layout, &[]));
            let (mut helper, mut errors) = outer.helper(wrapper, Default::default())?;
            let self_test = Some((allowed.join("file"), outer.temporary.join("denied")));
            helper.set_read_timeout(Some(Duration::from_secs(10)))?;
            let greeted = helper.write_all(&wire::framed(&(
                wire::VERSION,
                Hello { confinement, self_test, ..Hello::default() },
            )));
            let answer = greeted.and_then(|()| wire::read_frame(&helper));
            if answer.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
                let mut said = String::new();
                errors.read_to_string(&mut said)?;
                return Err(io::Error::other(said.trim().to_owned()));
            }
            answer.map(drop)
        };
        let result = test();
        outer.close();
        result
    }

    /// What it does not enforce, or does not let commands do.
    pub fn gaps(&self) -> Vec<&'static str> {
        let all = [
            (
                self.guards_in_project,
                "commands can change git's hooks and configuration, and read secret files in the project",
            ),
            (self.stops_truncation, "commands can truncate files outside"),
            (self.stops_metadata_changes, "commands can change the modes and times of files outside"),
            (self.stops_signals, "commands can signal your other processes"),
            (
                self.stops_new_sockets,
                "commands can reach a Unix socket that appears later in a folder that they can see",
            ),
            (self.own_loopback, "a command reaches even its own server only with a grant for the port"),
            (self.own_sockets, "commands cannot use Unix sockets"),
            (self.own_tmp, "commands can write to $TMPDIR, but not to /tmp"),
            (self.has_proxy, "no host or port can be granted"),
        ];
        all.into_iter().filter(|(holds, _)| !holds).map(|(_, gap)| gap).collect()
    }

    fn complete(backend: Backend, program: PathBuf) -> Self {
        Self {
            backend,
            landlock_abi: 0,
            guards_in_project: true,
            stops_truncation: true,
            stops_metadata_changes: true,
            stops_signals: true,
            stops_new_sockets: true,
            own_loopback: true,
            own_sockets: true,
            own_tmp: true,
            has_proxy: true,
            program,
        }
    }
}

/// The backends to try, the best first, and why others are missing.
#[cfg(target_os = "linux")]
fn candidates(needs: &Requirements) -> (Vec<Protection>, Vec<String>) {
    use super::confine::{SIGNALS, SOCKETS, TCP, TRUNCATION, landlock_abi};
    let (abi, mut found, mut reasons) =
        (landlock_abi().min(needs.landlock_abi.unwrap_or(u8::MAX)), Vec::new(), Vec::new());
    // In a user namespace, root is not root to other users' files.
    let is_foreign = rustix::process::geteuid().is_root()
        && needs.project.metadata().is_ok_and(|project| project.uid() != 0);
    let namespaces = needs.namespaces && !is_foreign;
    let folders = ["/usr/bin", "/usr/local/bin"].into_iter().chain(needs.path.split(':')).map(Path::new);
    let mut programs = folders
        .filter(|folder| folder.is_absolute())
        .filter_map(|folder| fs::canonicalize(folder.join("bwrap")).ok());
    match programs.find(|program| !program.starts_with(needs.project) || needs.project == Path::new("/")) {
        Some(program) if namespaces => {
            // What Landlock allows in the private /tmp, it also allows in what is mounted below that.
            let stops_new_sockets = abi >= SOCKETS && !needs.project.starts_with("/tmp");
            found.push(Protection {
                landlock_abi: abi,
                stops_new_sockets,
                ..Protection::complete(Backend::Bubblewrap, program)
            })
        }
        Some(_) => reasons.push("bubblewrap needs namespaces".into()),
        None => reasons.push("bubblewrap is not installed".into()),
    }
    let landlock = |own_loopback: bool| Protection {
        landlock_abi: abi,
        guards_in_project: false,
        stops_truncation: abi >= TRUNCATION,
        stops_metadata_changes: false,
        stops_signals: abi >= SIGNALS,
        own_loopback,
        own_sockets: abi >= SOCKETS,
        own_tmp: false,
        has_proxy: own_loopback || abi >= TCP,
        ..Protection::complete(Backend::Landlock, PathBuf::new())
    };
    match abi {
        0 => reasons.push("the kernel has no Landlock".into()),
        _ => found.extend(namespaces.then(|| landlock(true)).into_iter().chain([landlock(false)])),
    }
    (found, reasons)
}

#[cfg(not(target_os = "linux"))]
fn candidates(_: &Requirements) -> (Vec<Protection>, Vec<String>) {
    let program = Path::new("/usr/bin/sandbox-exec");
    match program.metadata().is_ok_and(|program| program.uid() == 0) {
        true => (
            vec![Protection {
                own_loopback: false,
                own_tmp: false,
                ..Protection::complete(Backend::Seatbelt, program.into())
            }],
            Vec::new(),
        ),
        false => (Vec::new(), vec!["this system has no sandbox-exec".into()]),
    }
}
