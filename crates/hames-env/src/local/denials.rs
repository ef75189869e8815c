//! Reads from a command's errors which grant it lacked. The kernel's refusals carry no mark of their
//! own, so each path and port that an error names is checked against what the sandbox withholds.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use hames_kernel::parts::Command;
use hames_protocol::{Rule, RuleKind};

use crate::Protection;
use crate::helper::files::resolve;
use crate::sandbox::{Access, Layout};

const REFUSED: &[&str] = &[
    "read-only file system",
    "permission denied",
    "operation not permitted",
    "resource busy",
    "erofs",
    "eacces",
];
const MISSING: &[&str] =
    &["no such file", "enoent", "cannot connect", "failed to connect", "could not connect"];
const UNCONNECTED: &[&str] = &[
    "refused",
    "failed to connect",
    "could not connect",
    "couldn't connect",
    "not permitted",
    "permission denied",
];
/// What no single grant can mend: programs that need the user's agent or daemon, or do not use the proxy.
const NEEDS_THE_USER: &[&str] = &[
    "ssh: could not resolve",
    "ssh: connect to host",
    "(publickey",
    "failed to sign",
    "docker daemon",
    "docker api",
    "sudo: ",
];
const OFFLINE: &[&str] =
    &["could not resolve host", "failure in name resolution", "network is unreachable", "eai_again"];
/// Errors stand near the end.
const MAX_LINES: usize = 200;
const MAX_GRANTS: usize = 3;

pub fn is_suspect(output: &str) -> bool {
    let output = output.to_lowercase();
    [REFUSED, MISSING, UNCONNECTED, NEEDS_THE_USER, OFFLINE].concat().iter().any(|sign| output.contains(sign))
}

pub fn explain(
    command: &Command,
    output: &str,
    layout: &Layout,
    protection: &Protection,
    home: Option<&Path>,
) -> Vec<Rule> {
    let lines: Vec<_> = output.lines().rev().filter(|line| !line.trim().is_empty()).take(MAX_LINES).collect();
    let says = |line: &str, signs: &[&str]| signs.iter().any(|sign| line.to_lowercase().contains(sign));
    let (mut grants, outside) = (BTreeSet::new(), Rule::new(RuleKind::Unsandboxed, ""));
    for (at, line) in lines.iter().enumerate() {
        if says(line, NEEDS_THE_USER) {
            return vec![outside];
        }
        let is_refused = says(line, REFUSED);
        if is_refused || says(line, MISSING) {
            // Some programs name the file a few lines above the cause.
            let of_line = |line: &&str| {
                Some(
                    paths(line, &command.folder)
                        .filter_map(|path| of_path(&path, line, is_refused, layout, home))
                        .collect::<Vec<_>>(),
                )
            };
            let above = lines[at + 1..]
                .iter()
                .take(3)
                .filter(|above| says(above, &["failed to", "unable to", "could not"]));
            grants.extend(
                [line]
                    .into_iter()
                    .filter(|line| !line.trim_start().starts_with("at "))
                    .chain(above)
                    .filter_map(of_line)
                    .find(|found| !found.is_empty())
                    .unwrap_or_default(),
            );
        }
        if says(line, UNCONNECTED) {
            let (named, listening) = (format!("{line} {}", command.text), listening_ports());
            let numbers = named.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
            grants.extend(
                numbers
                    .filter(|port| listening.contains(port))
                    .take(1)
                    .map(|port: u16| Rule::new(RuleKind::Port, port)),
            );
        }
    }
    let is_useless = |grant: &Rule| {
        (grant.kind == RuleKind::Socket && !protection.own_sockets)
            || (grant.kind == RuleKind::Port && !protection.has_proxy)
    };
    let any = |signs| lines.iter().any(|line| says(line, signs));
    let cannot_connect =
        !(protection.own_loopback && protection.own_sockets) && any(REFUSED) && any(&["connect", "socket"]);
    if grants.iter().any(is_useless) || (grants.is_empty() && (any(OFFLINE) || cannot_connect)) {
        return vec![outside];
    }
    grants.into_iter().take(MAX_GRANTS).collect()
}

/// What a line may name as paths: its quoted pieces, its pieces between colons, and its words.
fn paths(line: &str, folder: &Path) -> impl Iterator<Item = PathBuf> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let whole =
        line.split(QUOTES).skip(1).step_by(2).chain(line.split(": ").filter(|piece| piece.starts_with('/')));
    let words = line.split(|c: char| c.is_whitespace() || QUOTES.contains(&c) || "()[],".contains(c));
    let whole: Vec<_> = whole.filter(|piece| piece.contains(' ')).collect();
    let words = words
        .filter(|word| !whole.iter().any(|piece| piece.contains(word)))
        .map(|word| word.trim_end_matches([':', '.']).trim_start_matches("unix://"));
    let named: Vec<_> =
        whole.iter().copied().chain(words).filter(|piece| piece.contains(['/', '.'])).collect();
    named.into_iter().filter_map(|piece| Some(resolve(&folder.join(piece)).ok()?.path))
}

fn of_path(path: &Path, line: &str, is_refused: bool, layout: &Layout, home: Option<&Path>) -> Option<Rule> {
    let (access, metadata) = (layout.access(path), path.metadata().ok());
    let is_system = ["/proc", "/sys", "/dev"].iter().any(|system| path.starts_with(system));
    let is_program = metadata.as_ref().is_some_and(|metadata| metadata.is_file())
        && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    match (access, metadata) {
        (Access::Write, _) => None,
        (_, Some(metadata)) if metadata.file_type().is_socket() => {
            Some(Rule::new(RuleKind::Socket, path.display()))
        }
        (Access::Hidden | Access::Private(_), Some(_))
            if !layout.writable().any(|folder| folder.starts_with(path)) =>
        {
            Some(Rule::new(RuleKind::Read, path.display()))
        }
        // A traceback or a shell names the program that failed, which nobody tried to change.
        (Access::Read, Some(_))
            if is_refused && !is_system && !is_program && !line.trim_start().starts_with("File ") =>
        {
            rustix::fs::access(path, rustix::fs::Access::WRITE_OK)
                .ok()
                .map(|()| Rule::new(RuleKind::Write, path.display()))
        }
        (Access::Read, None) if is_refused && !is_system => {
            let first_missing = path.ancestors().take_while(|place| !place.exists()).last()?;
            let folder = first_missing
                .parent()
                .filter(|folder| rustix::fs::access(*folder, rustix::fs::Access::WRITE_OK).is_ok())?;
            // Such a folder is too much to ask for, so the grant makes just the new file or folder.
            let is_shared = |home: &Path| {
                ["", ".config", ".cache", ".local", ".local/share"]
                    .iter()
                    .any(|shared| folder == home.join(shared))
            };
            let is_broad = home.is_some_and(is_shared)
                || folder.iter().count() <= 2
                || layout.writable().any(|writable| writable.starts_with(folder));
            let slash = if first_missing != path || line.contains("dir") { "/" } else { "" };
            Some(Rule::new(
                RuleKind::Write,
                if is_broad {
                    format!("{}{slash}", first_missing.display())
                } else {
                    folder.display().to_string()
                },
            ))
        }
        _ => None,
    }
}

/// This machine's, as far as Linux tells.
fn listening_ports() -> Vec<u16> {
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|file| fs::read_to_string(file).unwrap_or_default()).concat();
    let port = |line: &str| match line.split_whitespace().take(4).collect::<Vec<_>>()[..] {
        [_, local, _, "0A"] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    tables.lines().filter_map(port).collect()
}
