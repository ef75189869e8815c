//! The arguments for bubblewrap.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::{Access, Layout};

fn words(text: &str) -> impl Iterator<Item = OsString> {
    text.split(' ').map(OsString::from)
}

/// As process 1, the outer sandbox takes every process in it along when it ends.
pub fn outer(program: &Path) -> Vec<OsString> {
    let namespaces =
        "--dev-bind / / --unshare-user --unshare-net --unshare-pid --unshare-ipc --proc /proc --as-pid-1 --";
    [program.into()].into_iter().chain(words(namespaces)).collect()
}

/// A user namespace of its own keeps each helper's commands from reaching into the processes of another.
pub fn inner(program: &Path, layout: &Layout) -> Vec<OsString> {
    let mut command = Vec::from_iter(
        [program.into()].into_iter().chain(words("--unshare-user --cap-drop ALL --ro-bind / / --dev /dev")),
    );
    let mut sealed = Vec::new();
    for (path, access) in &layout.0 {
        let (option, source) = match access {
            Access::Hidden if path.is_dir() => {
                sealed.extend(["--remount-ro".into(), path.into()]);
                ("--tmpfs", None)
            }
            // Without `--dev-bind` a device cannot be opened, so it does not pass for an empty file.
            Access::Hidden => ("--ro-bind", Some(Path::new("/dev/null"))),
            Access::Read => ("--ro-bind-try", Some(&**path)),
            Access::Write if path.starts_with("/dev") => ("--dev-bind", Some(&**path)),
            // A folder may have gone since it was looked at, as a worktree's entry does.
            Access::Write => ("--bind-try", Some(&**path)),
            Access::Private(source) => ("--bind", Some(&**source)),
            Access::Alias(source) => ("--ro-bind", Some(&**source)),
        };
        command.extend([option.into()].into_iter().chain(source.map(OsString::from)).chain([path.into()]));
    }
    command.into_iter().chain(sealed).chain(["--".into()]).collect()
}

/// A read-only mount does not stop a connection. This holds for one start only: a mask on a socket that has gone fails.
pub fn mask_sockets(layout: &mut Layout) {
    for socket in listening_sockets() {
        if !layout.0.contains_key(&socket) && *layout.access(&socket) == Access::Read {
            layout.0.insert(socket, Access::Hidden);
        }
    }
}

fn listening_sockets() -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let named: BTreeSet<_> = table.lines().filter_map(|line| Some(&line[line.find(" /")? + 1..])).collect();
    let real = named.into_iter().filter_map(|path| fs::canonicalize(path).ok());
    real.filter(|path| {
        !path.starts_with("/dev") && path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
    })
    .collect()
}
