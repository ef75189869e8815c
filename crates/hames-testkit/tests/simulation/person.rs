//! Someone who gives tasks, answers questions, changes their mind, and comes back after each crash.

use std::sync::Arc;
use std::time::Duration;

use hames_kernel::parts::{Store, StoreError};
use hames_kernel::{Opening, Session, SessionError, State, Submission, glance};
use hames_policy::Mode;
use hames_protocol::*;
use tokio::time::sleep;

use crate::actions::{TOOL, arguments, invent};
use crate::checks::Check;
use crate::disk::Disk;
use crate::ledger::ROOT;
use crate::scenario::Scenario;
use crate::wiring::Wiring;
use crate::world::World;

const A_MOMENT: Duration = Duration::from_millis(10);
const LAST_TASK: &str = "the last task";

pub struct Agenda {
    turns: u32,
    whims: u32,
    /// The task whose end they have not seen. It is its own idempotency key.
    awaited: Option<String>,
}

impl Agenda {
    pub fn new(scenario: &Scenario) -> Self {
        Self { turns: scenario.turns, whims: scenario.whims, awaited: None }
    }
}

struct Person<'a> {
    world: &'a World,
    session: Arc<Session>,
}

/// They close the session, to open it again.
struct Leaves;

/// One life of the process. It returns once the last task is over.
pub async fn live(world: &Arc<World>) {
    let store = Disk::mount(world).await;
    loop {
        let session = match open(world, &store).await {
            Ok(session) => session,
            Err(_) => {
                sleep(A_MOMENT).await;
                continue;
            }
        };
        let person = Person { world, session };
        let outcome = person.work().await;
        person.session.close().await;
        let (_, stored) = glance(&*store, person.session.id()).await.unwrap();
        let is_same = person.session.read(|state| *state == stored);
        world.ledger.lock().require(Check::TheLogIsTheTruth, is_same, "the log gives another state");
        if outcome.is_ok() {
            return person.look_back(&stored);
        }
    }
}

async fn open(world: &Arc<World>, store: &Arc<dyn Store>) -> Result<Arc<Session>, StoreError> {
    let root = world.ledger.lock().logs.first().map(|log| (log.id.clone(), log.reading.budget));
    let (mut parts, lineup) = Wiring::root(world).build();
    let Some((id, logged)) = root else {
        return Opening::create(store.clone()).await?.open(parts, lineup).await;
    };
    // A session remembers its caps.
    if logged == parts.limits.budget && world.person.chance(50) {
        parts.limits.budget = Budget::default();
    }
    let opening = Opening::resume(store.clone(), id).await?;
    world.ledger.lock().require(Check::TheLogIsTheTruth, opening.notices.is_empty(), "the chain is broken");
    opening.open(parts, lineup).await
}

fn task(text: &str) -> Submission {
    Submission { content: vec![Content::text(text)], key: Some(text.into()), ..Submission::default() }
}

impl Person<'_> {
    async fn work(&self) -> Result<(), Leaves> {
        loop {
            let submission = self.next().await;
            let (is_last, is_empty) =
                (submission.key.as_deref() == Some(LAST_TASK), submission.content.is_empty());
            let outcome = match self.session.submit(submission).await {
                Ok(turn) => self.attend(turn).await?,
                Err(SessionError::Busy) => {
                    let running = self.world.ledger.lock().logs[ROOT].reading.turn;
                    if let Some(turn) = running {
                        self.attend(turn).await?.ok();
                    }
                    sleep(A_MOMENT).await;
                    continue;
                }
                Err(SessionError::Store(_)) => continue,
                // The turn that was to go on has ended meanwhile.
                Err(SessionError::Invalid(_)) if is_empty => continue,
                Err(error) => Err(error),
            };
            self.world.agenda.lock().awaited = None;
            let is_fine = outcome.as_ref().is_ok_and(|ended| match ended.outcome {
                Outcome::Done => true,
                // A provider that keeps reporting an overflow stops a turn as a cap does.
                Outcome::Limit if self.world.scenario.odds.bad_reply > 0 && !is_last => true,
                Outcome::Limit => self.world.scenario.is_capped(),
                _ => !is_last,
            });
            if !is_fine {
                self.world.ledger.lock().violate(Check::WorkGoesOn, format!("a turn came to {outcome:?}"));
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn next(&self) -> Submission {
        let (world, dice) = (self.world, &self.world.person);
        let (is_open, awaited) =
            (self.session.read(|state| state.turn.is_some()), world.agenda.lock().awaited.clone());
        if is_open && dice.chance(30) {
            self.answer().await;
        }
        match (awaited, dice.below(10)) {
            (Some(text), roll) if roll < 5 || text == LAST_TASK => {
                world.reach("tasks sent again");
                return task(&text);
            }
            (_, 0..8) if is_open => return Submission::default(),
            (_, 8) if is_open => drop(self.session.interrupt().await),
            _ => {}
        }
        let mut agenda = world.agenda.lock();
        let Some(left) = agenda.turns.checked_sub(1) else {
            (world.ledger.lock().is_calm, agenda.whims) = (true, 0);
            return task(agenda.awaited.insert(LAST_TASK.into()));
        };
        (agenda.turns, agenda.awaited) = (left, None);
        if !dice.chance(world.scenario.odds.errand) {
            return task(agenda.awaited.insert(format!("task {left}")));
        }
        let (action, mut options) =
            (invent(world, dice, world.scenario.mode == Mode::Plan), TurnOptions::default());
        match dice.below(5) {
            0 => options.compact = Some(String::new()),
            1 | 2 => options.call = Some(OnlyCall { tool: TOOL.into(), arguments: arguments(action) }),
            _ => {
                (options.run, world.ledger.lock().actions[action].is_persons) =
                    (Some(action.to_string()), true)
            }
        }
        world.reach(if options.call.is_some() {
            "turns of one call"
        } else {
            "turns of a command or a compaction"
        });
        Submission { options, ..Submission::default() }
    }

    async fn attend(&self, turn: u64) -> Result<Result<TurnEnded, SessionError>, Leaves> {
        let (world, dice) = (self.world, &self.world.person);
        loop {
            let is_restless = world.agenda.lock().whims > 0;
            let question = async {
                while self.question().is_none() {
                    world.asked.notified().await;
                }
                sleep(A_MOMENT + dice.millis(20)).await;
            };
            tokio::select! {
                biased;
                ended = self.session.wait_for(Some(turn)) => return Ok(ended),
                () = question => self.answer().await,
                () = sleep(dice.millis(120)), if is_restless => self.follow_a_whim().await?,
            }
        }
    }

    fn question(&self) -> Option<(CallId, usize, Vec<Rule>)> {
        let ledger = self.world.ledger.lock();
        let mut calls = ledger.logs[ROOT].reading.calls.iter();
        calls.find_map(|(id, call)| Some((*id, call.action?, call.question.clone()?)))
    }

    async fn answer(&self) {
        let Some((call, action, rules)) = self.question() else { return };
        let dice = &self.world.person;
        let (allow, lasting) = (dice.chance(75), dice.pick(&[Lasting::Once, Lasting::Session]));
        self.world.reach(if allow { "approvals" } else { "refusals" });
        if allow {
            let mut ledger = self.world.ledger.lock();
            ledger.allowed.push(action);
            ledger.granted.extend(rules.into_iter().filter(|_| lasting == Lasting::Session));
        }
        let _asked_again =
            self.session.answer(ApprovalAnswered { call, allow, lasting, ..Default::default() }).await;
    }

    async fn follow_a_whim(&self) -> Result<(), Leaves> {
        let (world, dice, session) = (self.world, &self.world.person, &self.session);
        world.agenda.lock().whims -= 1;
        let kind = dice.pick(&[InputKind::Steer, InputKind::FollowUp, InputKind::Inject]);
        let content = vec![Content::text(format!("thought {}", dice.below(1_000)))];
        match dice.below(10) {
            0..3 => drop(session.interrupt().await),
            3 | 4 => {
                world.reach("sessions closed in a turn");
                return Err(Leaves);
            }
            5 => drop(session.withdraw(dice.below(4) as u64).await),
            6 | 7 => drop(session.add_input(kind, content).await),
            _ => {
                world.reach("inputs during a turn");
                drop(
                    session
                        .submit(Submission { content, if_busy: Some(kind), ..Submission::default() })
                        .await,
                )
            }
        }
        Ok(())
    }

    fn look_back(&self, state: &State) {
        let mut ledger = self.world.ledger.lock();
        let (reading, (input, output)) = (&ledger.logs[ROOT].reading, ledger.billed());
        let is_closed = reading.turn.is_none() && reading.calls.is_empty() && reading.requests.is_empty();
        let is_booked = !ledger.is_intact || (state.usage.input >= input && state.usage.output >= output);
        ledger.require(Check::IntentBeforeEffect, is_closed, "the last turn has left something open");
        ledger.require(Check::OneBudget, is_booked, "the root's log shows less than the tree was billed");
    }
}
