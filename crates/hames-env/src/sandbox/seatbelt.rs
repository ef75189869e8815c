//! The profile for macOS. It is type-checked and its text is tested, but it has never been run.

use std::ffi::OsString;
use std::path::Path;

use super::{Access, Layout};

const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read* pseudo-tty ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow process-info-listpids)
(allow file-write* file-ioctl (literal "/dev/null") (literal "/dev/ptmx") (literal "/dev/tty") (regex #"^/dev/ttys[0-9]+$") (subpath "/dev/fd"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.logger") (global-name "com.apple.trustd.agent"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local ip "localhost:*"))
"#;

/// Paths go in as parameters, so that none can be read as part of the profile. A later rule wins.
pub fn command(program: &Path, layout: &Layout, ports: &[u16]) -> Vec<OsString> {
    let (mut profile, mut command) = (BASE.to_owned(), vec![program.into()]);
    for (at, (path, access)) in layout.0.iter().enumerate() {
        let place = format!(r#"(subpath (param "P{at}"))"#);
        profile += &match access {
            Access::Hidden => format!("(deny file-read-data file-write* {place})\n"),
            Access::Write => format!(
                "(allow file-read* file-write* {place})\n(allow network-bind (local unix-socket {place}))\n(allow network-outbound (remote unix-socket {place}))\n\
                 (deny file-write-unlink (require-all (literal (param \"P{at}\")) (vnode-type DIRECTORY)))\n"
            ),
            _ => format!("(allow file-read* {place})\n(deny file-write* {place})\n"),
        };
        let mut definition = OsString::from(format!("-DP{at}="));
        definition.push(path);
        command.push(definition);
    }
    let ports = ports
        .iter()
        .map(|port| if *port == crate::network::ANY_PORT { "*".into() } else { port.to_string() });
    profile.extend(ports.map(|port| format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n")));
    command.into_iter().chain(["-p".into(), profile.into(), "--".into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_out_of_the_profile_and_a_guard_follows_its_folder() {
        let entries =
            [("/p\")(allow default)", Access::Write), ("/p\")(allow default)/.git/hooks", Access::Read)];
        let command = command(
            Path::new("sandbox-exec"),
            &Layout(entries.map(|(path, access)| (path.into(), access)).into()),
            &[81],
        );
        let profile = command[4].to_str().unwrap();
        assert!(
            command[1] == "-DP0=/p\")(allow default)"
                && !profile.contains("allow default")
                && profile.contains("localhost:81")
        );
        let at = |rule: &str| profile.find(rule).unwrap();
        assert!(
            at(r#"file-write* (subpath (param "P0"))"#) < at(r#"(deny file-write* (subpath (param "P1")))"#)
        );
    }
}
