//! Hears from the system which paths were touched, so that a large project need not be scanned around each command.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::version::Name;

pub struct Watch {
    queue: OwnedFd,
    folders: HashMap<i32, Name>,
}

impl Watch {
    pub fn new() -> Option<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { queue, folders: HashMap::new() })
    }

    /// Adds a folder, or gives one that was moved its new name. `false` if the system allows no more.
    pub fn add(&mut self, full: &Path, name: &[u8]) -> bool {
        let writes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MODIFY;
        let added =
            inotify::add_watch(&self.queue, full, writes | WatchFlags::ATTRIB | WatchFlags::DONT_FOLLOW);
        self.folders.extend(added.map(|number| (number, name.into())));
        matches!(added, Ok(_) | Err(Errno::NOENT))
    }

    /// The paths touched since the last time. `None` if they were too many for the system to keep.
    pub fn take(&self) -> Option<BTreeSet<Name>> {
        let (mut buffer, mut names, mut is_whole) = ([MaybeUninit::uninit(); 16_384], BTreeSet::new(), true);
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return (is_whole && error == Errno::AGAIN).then_some(names),
            };
            is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if let Some((folder, child)) = self.folders.get(&event.wd()).zip(event.file_name()) {
                let slash: &[u8] = if folder.is_empty() { b"" } else { b"/" };
                names.insert([folder, slash, child.to_bytes()].concat());
            }
        }
    }
}
