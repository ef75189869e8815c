//! Short messages between processes, over `NOTIFY`. They only make things prompt: whoever listens also looks at the tables.
//!
//! They are sent apart from the transactions that they tell of, as `NOTIFY` makes commits wait for each other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::Database;

/// PostgreSQL takes less than 8,000 bytes in one notification.
const MAX_PACKET: usize = 7_900;
const MAX_UNSENT: usize = 50_000;
const MAX_UNHEARD: usize = 4_096;
/// Its text is a topic that somebody wants to hear of.
const WANT: &str = "want";
/// A process is new, or was away, and does not know what is wanted.
const HELLO: &str = "hello";
const WANTED_FOR: Duration = Duration::from_secs(90);

/// What a [`Listener`] hears.
#[derive(Clone, Debug, PartialEq)]
pub enum Heard {
    /// One that was published.
    Message(Arc<str>),
    /// Some may have been lost.
    Gap,
}

#[derive(Default)]
struct Topic {
    listeners: Vec<mpsc::Sender<Heard>>,
    /// Its messages are only sent while somebody asks for them.
    is_asked_for: bool,
}

#[derive(Default)]
pub(super) struct Bus {
    topics: Mutex<HashMap<String, Topic>>,
    wanted: Mutex<HashMap<String, Instant>>,
    asked: Mutex<Option<Instant>>,
    unsent: Mutex<Vec<String>>,
    has_unsent: Notify,
}

/// Hears one topic until it is dropped.
pub struct Listener {
    bus: Arc<Bus>,
    topic: String,
    receiver: mpsc::Receiver<Heard>,
}

impl Listener {
    /// The next message, or a gap once `poll` has passed without one.
    pub async fn next(&mut self, poll: Duration) -> Heard {
        tokio::time::timeout(poll, self.receiver.recv()).await.ok().flatten().unwrap_or(Heard::Gap)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.receiver.close();
        let mut topics = self.bus.topics.lock();
        let is_unused = |topic: &mut Topic| {
            topic.listeners.retain(|listener| !listener.is_closed());
            topic.listeners.is_empty()
        };
        if topics.get_mut(&self.topic).is_some_and(is_unused) {
            topics.remove(&self.topic);
        }
    }
}

#[doc(hidden)]
impl Database {
    /// A topic has no spaces, and a text no line ends.
    pub fn publish(&self, topic: &str, text: &str) {
        self.bus.publish(topic, text);
    }

    pub fn listen(&self, topic: &str) -> Listener {
        self.bus.listen(topic, false)
    }
}

/// Each packet starts with its number, as PostgreSQL would send two equal ones only once.
fn pack(lines: Vec<String>) -> Vec<String> {
    let mut packets = Vec::<String>::new();
    for line in lines.iter().filter(|line| line.len() < MAX_PACKET) {
        match packets.last_mut().filter(|packet| packet.len() + line.len() < MAX_PACKET) {
            Some(packet) => packet.extend(["\n", line]),
            None => packets.push(format!("{}\n{line}", packets.len())),
        }
    }
    packets
}

fn unpack(packet: &str) -> impl Iterator<Item = (&str, &str)> {
    packet.split('\n').skip(1).filter_map(|line| line.split_once(' '))
}

impl Bus {
    pub fn publish(&self, topic: &str, text: &str) {
        let mut unsent = self.unsent.lock();
        if unsent.len() < MAX_UNSENT {
            unsent.push(format!("{topic} {text}"));
        }
        self.has_unsent.notify_one();
    }

    pub fn is_wanted(&self, topic: &str) -> bool {
        self.wanted.lock().contains_key(topic)
    }

    pub fn listen(self: &Arc<Self>, topic: &str, asks: bool) -> Listener {
        let (sender, receiver) = mpsc::channel(MAX_UNHEARD);
        let mut topics = self.topics.lock();
        let entry = topics.entry(topic.into()).or_default();
        entry.listeners.push(sender);
        entry.is_asked_for |= asks;
        if asks {
            self.publish(WANT, topic);
        }
        Listener { bus: self.clone(), topic: topic.into(), receiver }
    }

    /// Dropping the future loses none.
    pub async fn packets(&self) -> Vec<String> {
        loop {
            let packets = pack(std::mem::take(&mut *self.unsent.lock()));
            if !packets.is_empty() {
                return packets;
            }
            self.has_unsent.notified().await;
        }
    }

    pub fn receive(&self, packet: &str) {
        for (topic, text) in unpack(packet) {
            match topic {
                WANT => drop(self.wanted.lock().insert(text.into(), Instant::now())),
                HELLO => self.ask(),
                _ => {
                    for listener in self.topics.lock().get(topic).iter().flat_map(|topic| &topic.listeners) {
                        let _a_slow_one_catches_up_by_itself = listener.try_send(Heard::Message(text.into()));
                    }
                }
            }
        }
    }

    fn ask(&self) {
        *self.asked.lock() = Some(Instant::now());
        for (name, _) in self.topics.lock().iter().filter(|(_, topic)| topic.is_asked_for) {
            self.publish(WANT, name);
        }
    }

    pub fn connected(&self) {
        self.publish(HELLO, "");
        for listener in self.topics.lock().values().flat_map(|topic| &topic.listeners) {
            let _ = listener.try_send(Heard::Gap);
        }
    }

    pub fn upkeep(&self) {
        self.wanted.lock().retain(|_, since| since.elapsed() < WANTED_FOR);
        if self.asked.lock().is_none_or(|asked| asked.elapsed() > WANTED_FOR / 3) {
            self.ask();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn messages_arrive_whole_and_in_order_in_distinct_packets_that_fit(sent in vec(("[a-c]{1,3}", "[ é\r]{0,2}", 0..1_900usize), 0..30)) {
            let sent = Vec::from_iter(sent.into_iter().map(|(topic, text, times)| (topic, text.repeat(times))));
            let packets = pack(sent.iter().map(|(topic, text)| format!("{topic} {text}")).collect());
            prop_assert!(packets.iter().enumerate().all(|(at, packet)| packet.len() < 8_000 && !packets[..at].contains(packet)));
            let received = packets.iter().flat_map(|packet| unpack(packet)).map(|(topic, text)| (topic.to_owned(), text.to_owned()));
            prop_assert_eq!(Vec::from_iter(received), sent);
        }
    }
}
