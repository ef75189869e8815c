//! A store on a disk that is slow, fills up, tears writes and loses power.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::parts::{Claim, Epoch, Grant, Lease, Store, StoreError};
use hames_protocol::methods::{ListParams, SearchHit, SessionSummary};
use hames_protocol::{Event, Hash, HistoryCompacted, Kind, SessionId};
use hames_store::MemoryStore;

use crate::ledger::{Ledger, Log, ROOT};
use crate::log::Reading;
use crate::scenario::{Crash, Sabotage};
use crate::world::World;

const MAX_CRASHES: u32 = 4;
const FULL_DISK: &str = "writes to a full disk";

/// One process's view of the disk.
pub struct Disk {
    world: Arc<World>,
    /// The real accounts. Their claims die with the process.
    accounts: MemoryStore,
}

impl Disk {
    pub async fn mount(world: &Arc<World>) -> Arc<dyn Store> {
        let (accounts, booked) = (MemoryStore::default(), world.ledger.lock().accounts.clone());
        for (account, used) in booked {
            accounts.settle(&account, "", used).await.unwrap();
        }
        Arc::new(Self { world: world.clone(), accounts })
    }

    async fn lag(&self) {
        let World { disk, scenario, .. } = &*self.world;
        if disk.chance(scenario.odds.slow_disk) {
            match disk.millis(4) {
                time if time.is_zero() => tokio::task::yield_now().await,
                time => tokio::time::sleep(time).await,
            }
        }
        self.world.unless_dead().await;
    }

    /// Once the disk is full, it stays so for a few writes.
    fn find_room(&self, odds: u32, situation: &'static str) -> Result<(), StoreError> {
        let fills = self.world.trouble(&self.world.disk, odds);
        let mut ledger = self.world.ledger.lock();
        if fills {
            ledger.writes_to_fail = 1 + self.world.disk.below(4);
        }
        if odds == 0 || ledger.writes_to_fail == 0 || ledger.is_calm {
            return Ok(());
        }
        ledger.writes_to_fail -= 1;
        Err(refuse(&mut ledger, situation))
    }

    fn fail_as_planned(&self) -> Result<(), StoreError> {
        let ledger = &mut *self.world.ledger.lock();
        let (from, count) = self.world.scenario.full_at.unwrap_or_default();
        if !(from..from + count).contains(&ledger.appends.len()) || ledger.is_calm {
            return Ok(());
        }
        ledger.appends.push(0);
        Err(refuse(ledger, FULL_DISK))
    }

    fn crash_for(&self, events: usize) -> Option<Crash> {
        let World { disk, scenario, ledger, .. } = &*self.world;
        let is_due = self.world.trouble(disk, scenario.odds.crash);
        let mut ledger = ledger.lock();
        let planned = scenario.crash_at.filter(|(at, _)| *at == ledger.appends.len());
        ledger.appends.push(events);
        let any =
            || if disk.chance(30) { Crash::PowerCut } else { Crash::Kill { kept: disk.below(events + 1) } };
        planned.map(|(_, crash)| crash).or((is_due && ledger.life < MAX_CRASHES).then(any))
    }

    fn crash(&self, ledger: &mut Ledger, crash: Crash) {
        (ledger.is_dead, ledger.is_intact) = (true, false);
        ledger.reach(if crash == Crash::PowerCut { "power cuts" } else { "kills" });
        if ledger.logs.iter().skip(1).any(|log| log.reading.turn.is_some() && log.is_locked) {
            ledger.reach("crashes with agents at work");
        }
        if ledger.logs[ROOT].reading.calls.values().any(|call| call.question.is_some()) {
            ledger.reach("crashes with a parked call");
        }
        for log in &mut ledger.logs {
            log.is_locked = false;
            if crash == Crash::PowerCut {
                log.synced += self.world.disk.below(log.events.len() - log.synced + 1);
                log.events.truncate(log.synced);
                log.sent.retain(|(seq, _)| *seq <= log.synced as u64);
                log.reading = Reading::of(&log.events);
            }
        }
        if crash == Crash::PowerCut && self.world.disk.chance(50) {
            ledger.accounts.clear();
        }
        ledger.effects.iter_mut().for_each(|effect| effect.is_running = false);
        ledger.forgive(crash);
        self.world.crashed.notify_one();
    }

    fn with<T>(&self, session: &SessionId, work: impl FnOnce(&mut Log) -> T) -> Result<T, StoreError> {
        let mut ledger = self.world.ledger.lock();
        let at = ledger.find(session).ok_or_else(|| StoreError::NotFound(session.to_string()))?;
        Ok(work(&mut ledger.logs[at]))
    }
}

#[async_trait]
impl Store for Disk {
    async fn create(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        self.lag().await;
        if self.with(session, |_| ()).is_ok() {
            return Err(StoreError::Exists(session.clone()));
        }
        self.find_room(self.world.scenario.odds.full_disk, FULL_DISK)?;
        let mut ledger = self.world.ledger.lock();
        if !ledger.logs.is_empty() {
            ledger.reach("agents");
        }
        ledger.logs.push(Log {
            id: session.clone(),
            events: Vec::new(),
            synced: 0,
            epoch: 1,
            is_locked: true,
            reading: Reading::default(),
            sent: Vec::new(),
        });
        Ok(1)
    }

    async fn acquire(&self, session: &SessionId) -> Result<Lease, StoreError> {
        self.lag().await;
        self.with(session, |log| {
            if std::mem::replace(&mut log.is_locked, true) {
                return Err(StoreError::Locked(session.clone()));
            }
            log.epoch += 1;
            Ok(Lease::new(log.epoch))
        })?
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        events: &[Event],
        durable: bool,
    ) -> Result<(), StoreError> {
        self.lag().await;
        if !self.with(session, |log| log.is_locked && log.epoch == epoch)? {
            return Err(StoreError::Stale(session.clone()));
        }
        self.fail_as_planned()?;
        self.find_room(self.world.scenario.odds.full_disk, FULL_DISK)?;
        let crash = self.crash_for(events.len());
        {
            let ledger = &mut *self.world.ledger.lock();
            let at = ledger.find(session).unwrap();
            // A torn write leaves the whole lines before the tear.
            let kept = if let Some(Crash::Kill { kept }) = crash { kept } else { events.len() };
            for event in events.iter().take(kept) {
                ledger.logs[at].events.push(event.clone());
                if ledger.event_is_written(at, event) {
                    self.world.asked.notify_one();
                }
            }
            if (1..events.len()).contains(&kept) {
                ledger.reach("torn appends");
            }
            if let Some(crash) = crash {
                self.crash(ledger, crash);
            } else if durable && !self.world.has(Sabotage::StoreNeverSyncs) {
                ledger.logs[at].synced = ledger.logs[at].events.len();
            }
        }
        self.lag().await;
        Ok(())
    }

    async fn release(&self, session: &SessionId, epoch: Epoch) {
        self.lag().await;
        self.with(session, |log| log.is_locked &= log.epoch != epoch).unwrap();
    }

    async fn read(&self, session: &SessionId, after: u64) -> Result<Vec<Event>, StoreError> {
        self.lag().await;
        let mut events =
            self.with(session, |log| Vec::from_iter(log.events.iter().skip(after as usize).cloned()))?;
        for event in events.iter_mut().filter(|_| self.world.has(Sabotage::PromptRewrittenOnResume)) {
            let data = event.data.as_ref().unwrap().get().replace("You are", "Now you are");
            event.data = serde_json::from_str(&data).unwrap();
        }
        Ok(events)
    }

    async fn last_compaction(&self, session: &SessionId, at: u64) -> Result<Option<u64>, StoreError> {
        let is_it = |event: &&Event| event.kind == HistoryCompacted::KIND && event.seq <= at;
        self.with(session, |log| log.events.iter().rfind(is_it).map(|event| event.seq))
    }

    async fn reserve(&self, claim: Claim<'_>) -> Result<Grant, StoreError> {
        self.lag().await;
        self.find_room(self.world.scenario.odds.full_accounts, "failed writes to an account")?;
        if self.world.has(Sabotage::StoreGrantsEveryClaim) {
            return Ok(Grant::Reserved(claim.most));
        }
        let grant = self.accounts.reserve(claim).await?;
        let mut ledger = self.world.ledger.lock();
        let booked = ledger.accounts.entry(claim.account.into()).or_default();
        *booked = claim.spent.unwrap_or(0).max(*booked);
        if grant == Grant::Wait {
            ledger.reach("waits for a budget");
        }
        Ok(grant)
    }

    async fn settle(&self, account: &str, id: &str, used: u64) -> Result<(), StoreError> {
        self.lag().await;
        self.find_room(self.world.scenario.odds.full_accounts, "failed writes to an account")?;
        *self.world.ledger.lock().accounts.entry(account.into()).or_default() += used;
        self.accounts.settle(account, id, used).await
    }

    async fn put_blob(&self, _: &SessionId, _: &[u8]) -> Result<Hash, StoreError> {
        unused()
    }

    async fn blob(&self, _: &SessionId, _: Hash) -> Result<Vec<u8>, StoreError> {
        unused()
    }

    async fn delete(&self, _: &SessionId) -> Result<(), StoreError> {
        unused()
    }

    async fn mark_latest(&self, _: &Path, _: &SessionId) -> Result<(), StoreError> {
        unused()
    }

    async fn latest(&self, _: &Path) -> Result<Option<SessionId>, StoreError> {
        unused()
    }

    async fn find(&self, _: &str) -> Result<Vec<SessionId>, StoreError> {
        unused()
    }

    async fn list(&self, _: ListParams) -> Result<Vec<SessionSummary>, StoreError> {
        unused()
    }

    async fn search(&self, _: &str, _: u32) -> Result<Vec<SearchHit>, StoreError> {
        unused()
    }
}

fn refuse(ledger: &mut Ledger, situation: &'static str) -> StoreError {
    ledger.is_intact = false;
    ledger.forgive_steps();
    ledger.reach(situation);
    StoreError::Failed("the disk is full".into())
}

fn unused() -> ! {
    panic!("the simulated disk keeps only logs and accounts")
}
