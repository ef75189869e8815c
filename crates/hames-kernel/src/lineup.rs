//! The parts that may change while a session is open. A change is put together at once, so that one
//! which fails changes nothing, and takes effect between two steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use hames_protocol::methods::{PartRow, PartsChange};
use hames_protocol::{Actor, PartRecord, PartsChanged, Payload, StateSet, Values};

use crate::journal::entries;
use crate::parts::{Compactor, Context, Driver, Models, Moment, Observer, Parts, Policy, StoreError, Wanted};
use crate::{CallContext, Delegation, Halt, Secrets, Session, SessionError, State, Toolbox, Turn, context};

/// A session's behaviour.
pub struct Lineup {
    /// The loop.
    pub driver: Arc<dyn Driver>,
    /// The models to use from now on, if they change.
    pub models: Option<Models>,
    /// The tools.
    pub tools: Toolbox,
    /// The prompt and fragments, in order.
    pub contexts: Vec<Arc<dyn Context>>,
    /// Shortens the conversation when the driver asks.
    pub compactor: Option<Arc<dyn Compactor>>,
    /// The policies, each with its row's id.
    pub policies: Vec<(String, Arc<dyn Policy>)>,
    /// The watchers.
    pub observers: Vec<Arc<dyn Observer>>,
    /// The rows that all parts were made from.
    pub rows: Vec<PartRow>,
    /// Values to put in the log, such as settings that the session is to keep.
    pub kept: Values,
    /// Makes its successor.
    pub assembler: Arc<dyn Assembler>,
}

/// Puts a lineup together. It may block.
pub trait Assembler: Send + Sync {
    /// The lineup after `change`, which shares the parts that stay. Nothing of it has an effect before it is used.
    fn assemble(&self, state: &State, change: &PartsChange) -> Result<Lineup, String>;

    /// The parts of an agent that works for this session, whose `models` it has unless its role names another.
    fn delegate(&self, delegation: &Delegation, models: &Models) -> Result<(Parts, Lineup), String>;
}

type Composition = BTreeMap<String, PartRecord>;

fn composition(rows: &[PartRow], secrets: &Secrets) -> Composition {
    let masked = |value: &serde_json::Value| {
        serde_json::from_str(&secrets.mask(value.to_string())).unwrap_or_default()
    };
    let record = |row: &PartRow| {
        let settings = row.settings.iter().filter(|setting| setting.key != "enabled");
        PartRecord {
            implementation: row.implementation.clone(),
            wraps: row.wraps.clone(),
            hash: row.hash,
            settings: settings.map(|setting| (setting.key.clone(), masked(&setting.value))).collect(),
        }
    };
    rows.iter().filter(|row| row.enabled).map(|row| (row.id.clone(), record(row))).collect()
}

fn difference(before: &Composition, after: Composition) -> PartsChanged {
    let removed = before.keys().filter(|id| !after.contains_key(*id)).cloned().collect();
    let rows = after.into_iter().filter(|(id, record)| before.get(id) != Some(record)).collect();
    PartsChanged { rows, removed }
}

/// One for each row that differs, for people.
fn lines(before: &Composition, after: Composition) -> Vec<String> {
    let PartsChanged { rows, removed } = difference(before, after);
    let line = |(id, row): (&String, &PartRecord)| match before.get(id) {
        Some(old) if old.implementation == row.implementation && old.settings != row.settings => {
            let set = row.settings.iter().filter(|(key, value)| old.settings.get(*key) != Some(value));
            let set = set.map(|(key, value)| format!("{key} = {}", crate::shorten(&value.to_string(), 200)));
            let unset = old.settings.keys().filter(|key| !row.settings.contains_key(*key));
            format!(
                "{id} has {}",
                Vec::from_iter(set.chain(unset.map(|key| format!("its usual {key}")))).join(", ")
            )
        }
        Some(old) if old.implementation == row.implementation => {
            format!("{id} is reloaded, as its plugins have changed")
        }
        _ => format!("{id} uses {}", row.implementation),
    };
    rows.iter().map(line).chain(removed.iter().map(|id| format!("{id} is left out"))).collect()
}

impl Lineup {
    /// The values that the log lacks.
    pub(crate) fn unkept(&self, state: &State) -> Option<Payload> {
        let mut values = self.kept.clone();
        values.retain(|key, value| state.values.get(key).unwrap_or_default() != value);
        (!values.is_empty()).then(|| StateSet::new(values).into())
    }

    /// How it differs from the composition in the log.
    pub(crate) fn unlogged(&self, state: &State, secrets: &Secrets) -> Option<Payload> {
        let changed = difference(&state.composition, composition(&self.rows, secrets));
        (changed != PartsChanged::default()).then(|| changed.into())
    }
}

impl Session {
    /// The parts at work now.
    pub fn lineup(&self) -> Arc<Lineup> {
        self.lineup.read().clone()
    }

    /// The parts of the next step.
    pub fn next_lineup(&self) -> Arc<Lineup> {
        self.staged.lock().clone().unwrap_or_else(|| self.lineup())
    }

    async fn assemble(&self, change: PartsChange) -> Result<(Lineup, Vec<String>), SessionError> {
        let (before, state, secrets) = (self.next_lineup(), self.read(State::clone), &self.parts.secrets);
        let assembler = before.assembler.clone();
        let assembled = tokio::task::spawn_blocking(move || assembler.assemble(&state, &change)).await;
        let mut after = assembled
            .unwrap_or_else(|panic| Err(panic.to_string()))
            .map_err(|why| SessionError::Invalid(secrets.mask(format!("no part was changed: {why}"))))?;
        let waiting = self.staged.lock().as_ref().and_then(|staged| staged.models.clone());
        after.models = after.models.or(waiting);
        let lines = lines(&composition(&before.rows, secrets), composition(&after.rows, secrets));
        Ok((after, lines))
    }

    async fn stage(&self, change: PartsChange, actor: Actor) -> Result<Vec<String>, SessionError> {
        let _one_at_a_time = self.changing.lock().await;
        let (lineup, lines) = self.assemble(change).await?;
        // Now, so that a crash before the next step does not lose what has been promised.
        self.journal.log_with(|state| entries(actor, lineup.unkept(state))).await?;
        *self.staged.lock() = Some(Arc::new(lineup));
        Ok(lines)
    }

    /// Changes the parts on a person's word: at once, or in a running turn before its next step.
    pub async fn change_parts(&self, change: PartsChange) -> Result<Vec<String>, SessionError> {
        let lines = self.stage(change, Actor::User).await?;
        if let Ok(_idle) = self.hold_idle().await {
            self.swap().await?;
        }
        Ok(lines)
    }

    /// Puts the staged parts to work, and returns those that were.
    pub(crate) async fn swap(&self) -> Result<Option<Arc<Lineup>>, StoreError> {
        let Some(next) = self.staged.lock().clone() else { return Ok(None) };
        self.journal
            .log_with(|state| entries(Actor::Kernel, next.unlogged(state, &self.parts.secrets)))
            .await?;
        let before = std::mem::replace(&mut *self.lineup.write(), next.clone());
        self.staged.lock().take_if(|staged| Arc::ptr_eq(staged, &next));
        next.models.clone().into_iter().for_each(|models| self.set_models(models));
        self.journal.observers.write().clone_from(&next.observers);
        for observer in only_in(&before.observers, &next.observers) {
            tokio::spawn(async move { observer.flush().await });
        }
        Ok(Some(before))
    }
}

fn only_in<T: ?Sized>(these: &[Arc<T>], others: &[Arc<T>]) -> Vec<Arc<T>> {
    these.iter().filter(|one| !others.iter().any(|other| Arc::ptr_eq(one, other))).cloned().collect()
}

impl Turn {
    /// Takes up staged parts. It does not return to a driver that has been replaced.
    pub(crate) async fn refit(&self) -> Result<(), Halt> {
        if self.session.staged.lock().is_none() {
            return Ok(());
        }
        // Tracked, as the driver that asks may be the one that goes.
        let is_replaced = self
            .tracked(|turn| async move {
                let (_floor, session) = (turn.floor.lock().await, &turn.session);
                turn.close_open_calls().await?;
                let Some(before) = session.swap().await? else { return Ok(false) };
                let after = session.lineup();
                turn.unless_halted(after.tools.wait(Wanted::Required)).await?.map_err(Halt::Failed)?;
                for context in only_in(&after.contexts, &before.contexts) {
                    turn.unless_halted(context.at(Moment::Start, &turn)).await?;
                }
                turn.unless_halted(context::refresh(session)).await??;
                let is_replaced = !Arc::ptr_eq(&before.driver, &after.driver);
                is_replaced.then(|| turn.new_driver.notify_one());
                Ok(is_replaced)
            })
            .await?;
        if is_replaced { self.unless_halted(std::future::pending()).await } else { Ok(()) }
    }
}

/// The rows that the session's next step will run on.
pub fn next_rows(call: &CallContext) -> Vec<PartRow> {
    call.turn.session.next_lineup().rows.clone()
}

/// What a change to the parts would do, in lines for a person.
pub async fn preview_parts(call: &CallContext, change: PartsChange) -> Result<Vec<String>, String> {
    call.turn.session.assemble(change).await.map(|(_, lines)| lines).map_err(|error| error.to_string())
}

/// Has the parts change before the next step, and says how.
pub async fn change_parts(call: &CallContext, change: PartsChange) -> Result<Vec<String>, String> {
    call.turn.session.stage(change, Actor::Tool).await.map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_composition() -> impl Strategy<Value = Composition> {
        let record = "[ab]".prop_map(|implementation| PartRecord { implementation, ..PartRecord::default() });
        prop::collection::btree_map("[c-g]", record, 0..5)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn the_logged_differences_add_up_to_the_last_composition(all in prop::collection::vec(any_composition(), 1..6)) {
            let mut state = State::default();
            for next in all {
                state.apply(difference(&state.composition, next.clone()).into()).unwrap();
                prop_assert_eq!(&state.composition, &next);
                prop_assert_eq!(difference(&state.composition, next), PartsChanged::default());
            }
        }
    }
}
