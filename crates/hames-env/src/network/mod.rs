//! The only ways between the sandbox and the network. All are served by hames itself, from outside.

mod fetch;
mod ports;
mod proxy;
mod service;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hames_kernel::parts::Traffic;
use hames_kernel::rules::{allows, restricts};
use hames_protocol::{Rule, RuleKind};
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
pub use ports::Running;
pub use service::Service;
use tokio::sync::{mpsc, oneshot};

use crate::{Rights, Stance, Variables};

/// A job in the background may want a host while no call runs, and so nobody can be asked.
const WAIT_FOR_A_CALL: Duration = Duration::from_secs(10);
const MAX_QUEUED: usize = 256;
const MAX_REFUSED: usize = 5;

/// Stands for `port(*)`.
pub const ANY_PORT: u16 = 0;

/// The grants of one call, which last as long as it or its job.
pub type Lease = Mutex<Vec<Rule>>;
/// Whoever takes a question hands back the way to its answer.
type Question = oneshot::Sender<oneshot::Receiver<bool>>;

pub struct Network {
    rights: Arc<Rights>,
    pub lasting: Mutex<Vec<Rule>>,
    leases: Mutex<Vec<Weak<Lease>>>,
    news: mpsc::Sender<(Traffic, Option<Question>)>,
    unread: tokio::sync::Mutex<mpsc::Receiver<(Traffic, Option<Question>)>>,
    /// Held while a question is open, so that ten connections to one host ask once.
    asking: tokio::sync::Mutex<()>,
    refused: Mutex<Vec<Rule>>,
    /// The company's proxy.
    upstream: Matcher,
    services: BTreeMap<String, Service>,
    /// Begins each service's address, as other users may share the loopback.
    service_key: String,
}

impl Network {
    pub fn new(rights: Arc<Rights>, services: BTreeMap<String, Service>, variables: &Variables) -> Arc<Self> {
        let get = |name: &str| {
            variables.get(name).or(variables.get(&name.to_uppercase())).cloned().unwrap_or_default()
        };
        let upstream = Matcher::builder()
            .all(get("all_proxy"))
            .http(get("http_proxy"))
            .https(get("https_proxy"))
            .no(get("no_proxy"))
            .build();
        let ((news, unread), service_key) =
            (mpsc::channel(MAX_QUEUED), uuid::Uuid::new_v4().simple().to_string());
        let (lasting, leases, asking, refused) = Default::default();
        Arc::new(Self {
            rights,
            lasting,
            leases,
            news,
            unread: unread.into(),
            asking,
            refused,
            upstream,
            services,
            service_key,
        })
    }

    pub fn lease(&self, lasting: &[Rule], once: &[Rule]) -> Arc<Lease> {
        lasting.clone_into(&mut self.lasting.lock());
        let (lease, mut leases) = (Arc::new(Mutex::new(once.to_vec())), self.leases.lock());
        leases.retain(|lease| lease.strong_count() > 0);
        leases.push(Arc::downgrade(&lease));
        lease
    }

    /// The ports of this machine that a call with these grants may reach.
    pub fn ports(&self, once: &Lease) -> Vec<u16> {
        let all = [&self.rights.rules.allow[..], &self.lasting.lock(), &once.lock()].concat();
        let ports = all.iter().filter(|rule| rule.kind == RuleKind::Port && self.verdict(rule) == Some(true));
        ports.map(|rule| rule.pattern.parse().unwrap_or(ANY_PORT)).collect()
    }

    fn is_denied(&self, need: &Rule) -> bool {
        (self.rights.stance)() == Stance::ReadOnly
            || self.rights.rules.deny.iter().any(|rule| restricts(rule, need))
    }

    /// `None` if somebody must be asked.
    fn verdict(&self, need: &Rule) -> Option<bool> {
        let (rules, covers) =
            (&self.rights.rules, |granted: &[Rule]| granted.iter().any(|rule| allows(rule, need)));
        if self.is_denied(need) || !(self.rights.admits)(need) {
            return Some(false);
        }
        let stands = !rules.ask.iter().any(|rule| restricts(rule, need))
            && (covers(&rules.allow) || covers(&self.lasting.lock()));
        (stands || self.leases.lock().iter().filter_map(Weak::upgrade).any(|lease| covers(&lease.lock())))
            .then_some(true)
    }

    async fn permits(&self, need: Rule) -> bool {
        let ask = async {
            let _one_at_a_time = self.asking.lock().await;
            if let Some(verdict) = self.verdict(&need) {
                return Some(verdict);
            }
            let (question, taken) = oneshot::channel();
            self.news.try_send((Traffic::Wants(need.clone()), Some(question))).ok()?;
            tokio::time::timeout(WAIT_FOR_A_CALL, taken).await.ok()?.ok()?.await.ok()
        };
        let allowed = match self.verdict(&need) {
            Some(verdict) => verdict,
            None => ask.await == Some(true),
        };
        let mut refused = self.refused.lock();
        if !allowed && !refused.contains(&need) && refused.len() < MAX_REFUSED {
            refused.push(need.clone());
        }
        allowed
    }

    fn tell(&self, target: String, allowed: bool) {
        let _full_until_the_next_call = self.news.try_send((Traffic::Tried(target, allowed), None));
    }

    pub async fn next(&self) -> (Traffic, Option<oneshot::Sender<bool>>) {
        let mut unread = self.unread.lock().await;
        while let Some((news, question)) = unread.recv().await {
            let (answer, answered) = oneshot::channel();
            if question.is_none_or(|question| question.send(answered).is_ok()) {
                return (news, Some(answer));
            }
        }
        std::future::pending().await
    }

    /// The grants that connections have lacked since this was last asked.
    pub fn take_refused(&self) -> Vec<Rule> {
        std::mem::take(&mut self.refused.lock())
    }
}
