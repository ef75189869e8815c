//! What waits to be learned from. A mark names one message by its place in a log, so deleting a session leaves
//! none of its words here, and no message is learned from twice.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hames_kernel::parts::Observer;
use hames_protocol::{Event, SessionId};
use parking_lot::Mutex;

use super::{Said, Trigger, Words, history};

const GIVE_UP_AFTER: Duration = Duration::from_secs(7 * 86_400);
const FAILURE: &str = "failure";
const NEWS: &str = "news";

/// The marks for one project, agent and model, so that words go only to the model that their session named.
#[derive(Clone)]
pub struct Pending(pub PathBuf);

impl Pending {
    fn file(&self, session: &SessionId, seq: u64) -> PathBuf {
        self.0.join(format!("{session}.{seq}"))
    }

    /// Waits until nobody else works on them.
    pub async fn hold(&self) -> Result<File, String> {
        history::hold(&self.0).await
    }

    /// Each session's marked events. The session that was marked first comes first, as a later one may correct it.
    pub fn sessions(&self) -> Vec<(SessionId, Vec<u64>)> {
        let mut sessions = BTreeMap::<_, (Duration, Vec<_>)>::new();
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|mark| mark.modified()).ok().and_then(|time| time.elapsed().ok());
            let name = entry.file_name().to_string_lossy().into_owned();
            let mark = name
                .split_once('.')
                .and_then(|(id, seq)| SessionId::try_from(id.to_owned()).ok().zip(seq.parse().ok()));
            if age > Some(GIVE_UP_AFTER) {
                let _otherwise_it_stays_ignored = fs::remove_file(entry.path());
            } else if let Some((session, seq)) = mark {
                let (oldest, marks) = sessions.entry(session).or_default();
                *oldest = age.unwrap_or_default().max(*oldest);
                marks.push(seq);
            }
        }
        let mut sessions = Vec::from_iter(sessions);
        sessions.sort_by_key(|(_, (age, _))| std::cmp::Reverse(*age));
        sessions.into_iter().map(|(session, (_, marks))| (session, marks)).collect()
    }

    /// These are dealt with.
    pub fn clear(&self, session: &SessionId, marks: impl IntoIterator<Item = u64>) {
        marks.into_iter().for_each(|seq| drop(fs::remove_file(self.file(session, seq))));
    }

    /// Keeps a line for the person, as nobody watches the learning.
    pub fn tell(&self, line: &str) {
        let file = File::options().create(true).append(true).open(self.0.join(NEWS));
        let _nobody_to_tell = file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
    }

    /// Those lines, once.
    pub(super) fn take_news(&self) -> String {
        let file = self.0.join(NEWS);
        fs::read_to_string(&file).ok().filter(|_| fs::remove_file(file).is_ok()).unwrap_or_default()
    }

    /// Keeps why the last attempt failed, until one succeeds.
    pub fn report(&self, failure: Option<&str>) {
        let file = self.0.join(FAILURE);
        let _nobody_to_tell =
            failure.map_or_else(|| fs::remove_file(&file), |failure| fs::write(&file, failure));
        failure.into_iter().for_each(|failure| self.tell(&failure.replace('\n', " ")));
    }

    pub(super) fn failure(&self) -> Option<String> {
        fs::read_to_string(self.0.join(FAILURE)).ok()
    }
}

/// Marks a session's messages, and has them learned from when it closes.
pub struct Marker {
    pending: Pending,
    /// The messages that are not marked yet.
    words: Mutex<Words>,
    trigger: Trigger,
    is_worthwhile: AtomicBool,
    has_begun: AtomicBool,
    learn: Box<dyn Fn() + Send + Sync>,
}

impl Marker {
    /// Nothing is marked until a message holds the trigger. `learn` must not block.
    pub fn new(
        pending: Pending,
        trigger: Trigger,
        is_headless: bool,
        learn: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        let words = Words::new(is_headless).into();
        Self { pending, words, trigger, is_worthwhile: false.into(), has_begun: false.into(), learn }
    }

    fn catch_up(&self) {
        if !self.pending.sessions().is_empty() {
            (self.learn)();
        }
    }
}

#[async_trait::async_trait]
impl Observer for Marker {
    fn observe(&self, session: &SessionId, event: &Event) {
        // An earlier session's process may have ended too soon.
        if !self.has_begun.swap(true, Relaxed) {
            self.catch_up();
        }
        let mut words = self.words.lock();
        words.add(event);
        if words.said.last().is_some_and(|said| said.seq == event.seq && self.trigger.is_in(&said.text)) {
            self.is_worthwhile.store(true, Relaxed);
        }
        if event.kind == "input.taken" && self.is_worthwhile.load(Relaxed) {
            for Said { seq, .. } in words.said.drain(..) {
                let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.pending.0);
                let _the_log_fails_too = made.and_then(|()| File::create(self.pending.file(session, seq)));
            }
        }
    }

    async fn flush(&self) {
        self.catch_up();
    }
}
