//! The budget: before each attempt its worst case is reserved through the store, and afterwards
//! what it really used is settled. The reply's length is limited to what could be reserved.

use std::sync::Arc;
use std::time::Duration;

use hames_protocol::{Budget, ModelProfile, Nanos, Usage, dollars};
use tokio::time::sleep;

use crate::journal::now_ms;
use crate::parts::{Claim, Grant, Limits, Weights};
use crate::{Halt, Session, State, Turn};

/// How the error of a turn names the cap that all sessions share.
pub const DAILY_BUDGET: &str = "daily budget";
/// A reply with less room than this is not worth paying the input for.
const LEAST_OUTPUT: u64 = 128;
/// For a model whose own limit is unknown. Providers refuse a limit above theirs.
const SAFE_OUTPUT: u64 = 8_192;
const WAIT: Duration = Duration::from_millis(50);
const SETTLE_AGAIN: Duration = Duration::from_secs(1);
/// The model is told when it passes each of these shares of a cap, in percent.
const REMINDERS: [u64; 2] = [75, 90];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Tokens,
    Money,
    DailyMoney,
}

struct Account {
    kind: Kind,
    name: String,
    cap: Option<u64>,
    /// What the log says is spent, if one log knows.
    spent: Option<u64>,
}

/// What one attempt has reserved.
pub(crate) struct Reservation {
    accounts: Vec<Account>,
    claim: String,
    /// The longest reply that it covers, if a cap or the model's own limit is known.
    pub max_output: Option<u64>,
}

impl Weights {
    /// What `usage` counts for against a cap in tokens.
    pub fn apply(&self, usage: &Usage) -> u64 {
        let uncached = usage.input.saturating_add(usage.cache_write);
        (uncached as f64 * self.uncached_input
            + usage.cache_read as f64 * self.cached_input
            + usage.output as f64 * self.output)
            .ceil() as u64
    }
}

/// The caps in force. One that this run does not set is the one that the session had.
pub(crate) fn caps(session: &Session, state: &State) -> Budget {
    let Limits { budget: set, ceiling, .. } = session.parts.limits;
    let cap = |set: Option<u64>, had: Option<u64>, ceiling: Option<u64>| {
        set.or(had).into_iter().chain(ceiling).min()
    };
    Budget {
        nanos: cap(set.nanos, state.budget.nanos, ceiling.nanos),
        tokens: cap(set.tokens, state.budget.tokens, ceiling.tokens),
    }
}

fn accounts(session: &Session) -> Vec<Account> {
    let session = session.root();
    let (limits, root) = (&session.parts.limits, session.id());
    let day = (now_ms() as i64 / 1_000 + i64::from(limits.utc_offset)).div_euclid(86_400);
    session.read(|state| {
        let caps = caps(session, state);
        vec![
            Account {
                kind: Kind::Tokens,
                name: format!("{root}.tokens"),
                cap: caps.tokens,
                spent: Some(limits.weights.apply(&state.usage)),
            },
            Account {
                kind: Kind::Money,
                name: format!("{root}.money"),
                cap: caps.nanos,
                spent: Some(state.spend.nanos),
            },
            Account { kind: Kind::DailyMoney, name: format!("day-{day}"), cap: limits.daily, spent: None },
        ]
    })
}

impl Account {
    /// What `input` tokens can take at most, and what each output token adds.
    fn rates(&self, weights: &Weights, model: &ModelProfile, input: u64) -> Result<(f64, f64), Halt> {
        if self.kind == Kind::Tokens {
            return Ok((input as f64 * weights.uncached_input.max(weights.cached_input), weights.output));
        }
        let unpriced = || {
            Halt::Limit(format!(
                "a cap in dollars needs the price of {}; set parts.model.prices.input and parts.model.prices.output",
                model.model
            ))
        };
        let prices = model.prices.as_ref().ok_or_else(unpriced)?.tier(input);
        let hour = prices
            .cache_write_long
            .filter(|_| model.settings.get("cache_ttl").is_some_and(|ttl| ttl == "1h"));
        // The cache may have expired, so all input is taken to be written to it anew.
        let dearest = [prices.cache_write, hour].into_iter().flatten().fold(prices.input, f64::max);
        Ok((input as f64 * dearest * 1e3, prices.output * 1e3))
    }

    fn exhausted(&self, spent: u64, needed: u64) -> Halt {
        let cap = self.cap.unwrap_or(0);
        let show = |amount: u64| {
            if self.kind == Kind::Tokens {
                format!("{amount} tokens")
            } else {
                format!("${:.4}", dollars(amount))
            }
        };
        let (name, key) = match self.kind {
            Kind::Tokens => ("budget", "--budget-tokens"),
            Kind::Money => ("budget", "--budget-usd"),
            Kind::DailyMoney => (DAILY_BUDGET, "daily_budget_usd"),
        };
        Halt::Limit(format!(
            "stopped at the {name} of {}: {} spent, and the next request may take {}; go on with --continue and a higher {key}",
            show(cap),
            show(spent),
            show(needed)
        ))
    }
}

/// Reserves for a request of `input` tokens. While others in flight leave too little, it waits.
pub(crate) async fn reserve(
    turn: &Turn,
    model: &ModelProfile,
    input: u64,
    wanted: Option<u64>,
) -> Result<Reservation, Halt> {
    let session = &*turn.session;
    loop {
        let mut reservation =
            Reservation { accounts: accounts(session), claim: String::new(), max_output: wanted };
        match reservation.take(session, model, input).await {
            Ok(true) => return Ok(reservation),
            other => {
                // All or nothing, or two requests could each hold what the other waits for.
                reservation.settle(session, &Usage::default(), Some(0)).await?;
                other?;
            }
        }
        turn.unless_halted(sleep(WAIT)).await?;
    }
}

/// The longest reply that surely fits. Some providers refuse a limit that does not, and `input` is an estimate.
fn reply_room(window: u64, input: u64) -> u64 {
    let left = window.saturating_sub(input);
    (left - (input / 10).max(window / 16).min(left / 2)).max(LEAST_OUTPUT)
}

impl Reservation {
    async fn take(&mut self, session: &Session, model: &ModelProfile, input: u64) -> Result<bool, Halt> {
        let free = model.context_window.map_or(u64::MAX, |window| reply_room(window, input));
        self.max_output = self.max_output.or(model.max_output).map(|most| most.min(free));
        for account in &self.accounts {
            let Some(cap) = account.cap else { continue };
            if self.claim.is_empty() {
                self.claim = uuid::Uuid::new_v4().to_string();
            }
            let output = self.max_output.unwrap_or(SAFE_OUTPUT.min(free));
            let (base, each) = account.rates(&session.parts.limits.weights, model, input)?;
            let amount = |output: u64| (base + each * output as f64).ceil() as u64;
            let (least, most) = (amount(LEAST_OUTPUT.min(output)), amount(output));
            let claim =
                Claim { account: &account.name, id: &self.claim, cap, spent: account.spent, least, most };
            self.max_output = Some(match session.journal.store.reserve(claim).await? {
                Grant::Reserved(granted) if granted >= most => output,
                Grant::Reserved(granted) => ((granted as f64 - base) / each) as u64,
                Grant::Wait => return Ok(false),
                Grant::Spent(spent) => return Err(account.exhausted(spent, least)),
            });
        }
        Ok(true)
    }

    /// Gives back what was reserved, and books what was used.
    pub async fn settle(&self, session: &Session, usage: &Usage, cost: Option<Nanos>) -> Result<(), Halt> {
        let mut outcome = Ok(());
        for account in &self.accounts {
            let used = if account.kind == Kind::Tokens {
                session.parts.limits.weights.apply(usage)
            } else {
                cost.unwrap_or(0)
            };
            // A day's spending is booked even without a cap, as one may be set later that day.
            if (account.cap.is_some() && !self.claim.is_empty())
                || (account.kind == Kind::DailyMoney && used > 0)
            {
                outcome = outcome.and(settle(session, &account.name, &self.claim, used).await);
            }
        }
        outcome
    }
}

/// If the store fails, this goes on trying, since later requests would wait for the claim for as long as the process lives.
async fn settle(session: &Session, account: &str, claim: &str, used: u64) -> Result<(), Halt> {
    let store = &session.journal.store;
    let Err(error) = store.settle(account, claim, used).await else { return Ok(()) };
    let (store, account, claim) = (Arc::downgrade(store), account.to_owned(), claim.to_owned());
    tokio::spawn(async move {
        loop {
            sleep(SETTLE_AGAIN).await;
            let Some(store) = store.upgrade() else { return };
            if store.settle(&account, &claim, used).await.is_ok() {
                return;
            }
        }
    });
    Err(error.into())
}

/// Books a fee that nothing was reserved for.
pub(crate) async fn book(session: &Session, fee: Nanos) -> Result<(), Halt> {
    Reservation { accounts: accounts(session), claim: String::new(), max_output: None }
        .settle(session, &Usage::default(), Some(fee))
        .await
}

/// For work that cannot reserve, such as another vendor's agent's.
pub(crate) async fn require_some(session: &Session) -> Result<(), Halt> {
    for account in accounts(session) {
        let (Some(cap), store, id) = (account.cap, &session.journal.store, &uuid::Uuid::new_v4().to_string())
        else {
            continue;
        };
        match store
            .reserve(Claim { account: &account.name, id, cap, spent: account.spent, least: 1, most: 1 })
            .await?
        {
            Grant::Spent(spent) => return Err(account.exhausted(spent, 1)),
            _ => settle(session, &account.name, id, 0).await?,
        }
    }
    Ok(())
}

/// Tells the model when it passes a threshold of a cap, once for each.
pub(crate) async fn remind(turn: &Turn) -> Result<(), Halt> {
    let (session, state) = (&*turn.session, turn.state());
    let limits = &session.parts.limits;
    let mut caps = vec![
        ("steps", state.steps, limits.steps, state.number),
        ("time", turn.worked().as_millis() as u64, limits.time.as_millis() as u64, state.number),
    ];
    for Account { kind, cap, spent, .. } in accounts(session) {
        caps.extend(cap.zip(spent).map(|(cap, spent)| {
            (if kind == Kind::Tokens { "token budget" } else { "money budget" }, spent, cap, 0)
        }));
    }
    for (name, used, cap, turn_number) in caps {
        let percent = used.saturating_mul(100) / cap.max(1);
        let Some(level) = REMINDERS.into_iter().rfind(|level| (*level..100).contains(&percent)) else {
            continue;
        };
        let (key, mark) = (format!("reminded:{name}"), serde_json::json!([cap, turn_number, level]));
        if turn.value(&key).as_ref() != Some(&mark) {
            turn.set_value(&key, mark).await?;
            turn.add_note("budget", &format!("You have used {percent}% of your {name}. Finish what matters most, leave the project working, and report what is left.")).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_has_room_in_an_empty_window_and_in_one_that_is_due_for_compaction() {
        assert_eq!(reply_room(1_000_000, 2_000), 935_500);
        assert_eq!(reply_room(1_000_000, 952_000), 24_000);
        assert_eq!(reply_room(8_192, 9_000), LEAST_OUTPUT);
    }
}
