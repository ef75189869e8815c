//! What a process on Linux can take from itself and its descendants, for good.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    Scope, path_beneath_rules,
};
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::{CapabilitySet, UnshareFlags};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::Confinement;

/// The first versions of Landlock that govern each of these.
pub const TRUNCATION: u8 = 3;
pub const TCP: u8 = 4;
pub const SIGNALS: u8 = 6;
pub const SOCKETS: u8 = 9;
/// The last version whose rights are accounted for here.
const LATEST: u8 = 10;

const DEVICES: [&str; 9] = ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];

/// The version of Landlock that can be used here, or 0.
#[expect(unsafe_code, reason = "the library tells the version only after it has restricted the caller")]
pub fn landlock_abi() -> u8 {
    // SAFETY: with this flag and no attributes, the call only returns a number.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) };
    version.clamp(0, LATEST.into()) as u8
}

/// Moves this process, which must have one thread, to a network that has only a loopback.
#[expect(unsafe_code, reason = "neither call has a safe wrapper")]
pub fn enter_own_network() -> io::Result<()> {
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET) }?;
    for (file, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        std::fs::write(format!("/proc/self/{file}"), text)?;
    }
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the call reads no more than that struct.
    let failed = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        (request.ifr_name[0], request.ifr_name[1], request.ifr_ifru.ifru_flags) =
            (b'l' as _, b'o' as _, libc::IFF_UP as _);
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) < 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Keeps signals and abstract sockets among this process's descendants.
pub fn enter_own_scope() -> io::Result<()> {
    let enter = || {
        // Every ruleset forbids moving a file between folders, unless it says otherwise.
        let ruleset = Ruleset::default()
            .scope(Scope::Signal | Scope::AbstractUnixSocket)?
            .handle_access(AccessFs::Refer)?;
        ruleset.create()?.add_rules(path_beneath_rules(["/"], AccessFs::Refer))?.restrict_self()
    };
    enter().map(drop).map_err(io::Error::other)
}

impl Confinement {
    pub fn apply(&self) -> io::Result<()> {
        // Root may still work on other users' files, where Landlock lets it.
        let (mut held, kept) = (
            rustix::thread::capabilities(None)?,
            CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER | CapabilitySet::CHOWN,
        );
        (held.effective, held.permitted, held.inheritable) =
            (held.effective & kept, held.permitted & kept, CapabilitySet::empty());
        rustix::thread::set_capabilities(None, held)?;
        rustix::thread::set_no_new_privs(true)?;
        // Beside mounts, the first version would only do harm: it forbids every move between folders.
        if (self.abi > 1 || !self.has_mounts)
            && self.landlock().map_err(io::Error::other)? != RulesetStatus::FullyEnforced
        {
            return Err(io::Error::other("Landlock is not enforced"));
        }
        self.seccomp().map_err(io::Error::other)
    }

    fn landlock(&self) -> Result<RulesetStatus, landlock::RulesetError> {
        let (abi, ports) = (
            ABI::from(i32::from(self.abi)),
            self.ports.as_ref().filter(|ports| self.abi >= TCP && !ports.contains(&crate::network::ANY_PORT)),
        );
        let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
        if ports.is_some() {
            ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
        }
        let devices = if self.has_mounts {
            vec!["/dev".into()]
        } else {
            DEVICES.map(|name| format!("/dev/{name}")).to_vec()
        };
        let ruleset =
            ruleset
                .create()?
                .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
                .add_rules(path_beneath_rules(&self.read, AccessFs::from_read(abi)))?
                .add_rules(path_beneath_rules(&self.write, AccessFs::from_all(abi)))?
                .add_rules(path_beneath_rules(devices, AccessFs::from_all(abi)))?
                .add_rules(ports.into_iter().flatten().map(|port| {
                    Ok::<_, landlock::RulesetError>(NetPort::new(*port, AccessNet::ConnectTcp))
                }))?;
        Ok(ruleset.restrict_self()?.ruleset)
    }

    /// Refuses what neither Landlock nor a namespace governs.
    fn seccomp(&self) -> Result<(), seccompiler::Error> {
        let rule = |conditions: &[(u8, seccompiler::SeccompCmpOp, i32)]| {
            let each = conditions.iter().map(|(at, test, value)| {
                SeccompCondition::new(*at, SeccompCmpArgLen::Dword, test.clone(), *value as u64)
            });
            SeccompRule::new(each.collect::<Result<_, _>>()?)
        };
        let mut families = vec![libc::AF_NETLINK];
        let has_sockets = self.has_mounts || self.abi >= SOCKETS;
        families.extend(has_sockets.then_some(libc::AF_UNIX));
        families.extend(
            [libc::AF_INET, libc::AF_INET6].into_iter().filter(|_| self.ports.is_none() || self.abi >= TCP),
        );
        let mut sockets = vec![rule(&families.iter().map(|family| (0, Ne, *family)).collect::<Vec<_>>())?];
        let mut refused = BTreeMap::from(
            [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]
                .map(|call| (call, Vec::new())),
        );
        if self.ports.is_some() {
            // Landlock governs plain TCP's `connect`, and no other way to send.
            for family in [libc::AF_INET, libc::AF_INET6] {
                sockets.extend([
                    rule(&[(0, Eq, family), (1, MaskedEq(1), 0)])?,
                    rule(&[(0, Eq, family), (1, MaskedEq(2), 2)])?,
                    rule(&[(0, Eq, family), (1, MaskedEq(4), 4)])?,
                ]);
                sockets.push(rule(&[(0, Eq, family), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)])?);
            }
            for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
                refused.insert(
                    call,
                    vec![rule(&[(flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)])?],
                );
            }
        }
        if !has_sockets {
            // One of a pair of datagram sockets can still send to any path.
            refused.insert(libc::SYS_socketpair, vec![rule(&[(1, MaskedEq(2), libc::SOCK_DGRAM)])?]);
        }
        refused.insert(libc::SYS_socket, sockets);
        if cfg!(target_arch = "x86_64") {
            // The same calls have second numbers, for 32-bit pointers.
            refused.extend(
                refused.clone().into_keys().chain([518, 538]).map(|call| (call | 0x4000_0000, Vec::new())),
            );
        }
        let filter = SeccompFilter::new(
            refused,
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EPERM as u32),
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
    }
}
