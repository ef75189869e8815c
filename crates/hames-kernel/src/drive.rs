//! The frame that the kernel puts around every driver: the time cap, and a turn's logged end.

use hames_protocol::{Actor, CallResult, CallStatus, Content, InputKind, OnlyCall, Outcome, TurnEnded};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::journal::entries;
use crate::parts::Moment;
use crate::{Cause, Halt, State, Turn, TurnState, context, repair};

/// Runs the driver to the turn's end, and logs that end.
pub(crate) async fn drive(turn: Turn) -> TurnEnded {
    let session = &turn.session;
    // An agent's changes are part of its root's turn.
    let checkpoints = turn.checkpoints().filter(|_| session.above.is_none());
    turn.forget_changes();
    if let Some(checkpoints) = checkpoints {
        checkpoints.begin(session.id(), turn.state().number, session.has_jobs().await).await;
    }
    let mut failure = session.journal.failure.subscribe();
    let driver = AbortOnDropHandle::new(tokio::spawn(run_driver(turn.clone())));
    let result = tokio::select! {
        biased;
        result = turn.unless_halted(driver) => match result {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => Err(Halt::Failed(format!("the driver failed: {panic}"))),
            Err(reason) => Err(reason),
        },
        // Whoever made the append may not mind its loss, while another waits for that very event.
        Ok(()) = failure.changed() => Err(failure.borrow().clone().map_or(Halt::Interrupted, Halt::Store)),
        reason = time_cap(&turn) => Err(reason),
    };
    turn.halt(result.clone().err().unwrap_or(Halt::Interrupted));
    turn.tasks.close();
    turn.tasks.wait().await;
    turn.leave_seat();

    let stays_open = result == Err(Halt::Closed) && session.read(State::is_parked);
    let changed =
        if session.parts.borrows_env { Default::default() } else { session.parts.env.changed_files().await };
    let mut end = ended(&turn.state(), result).changed(changed);
    end.error = end.error.map(|error| session.parts.secrets.mask(error));
    if let Some(checkpoints) = checkpoints {
        end.lines = session.tell_failure(checkpoints.end().await).await;
    }
    if !stays_open {
        let _otherwise_the_next_turn_does = session.swap().await;
        let last = |state: &State| {
            entries(Actor::Kernel, repair(state, Cause::Abandoned).into_iter().chain([end.clone().into()]))
        };
        if let Err(error) = session.journal.log_with(last).await {
            (end.outcome, end.error) = (Outcome::Failed, Some(error.to_string()));
        }
    }
    end
}

impl Turn {
    /// Ends the turn as a cap would.
    pub fn stop(&self, reason: &str) {
        self.halt(Halt::Limit(reason.into()));
    }

    pub(crate) async fn reach(&self, moment: Moment) -> Result<(), Halt> {
        for context in &self.session.lineup().contexts {
            self.unless_halted(context.at(moment, self)).await?;
        }
        Ok(())
    }
}

async fn run_driver(turn: Turn) -> Result<String, Halt> {
    let session = &turn.session;
    if let Some(command) = turn.state().options.run {
        return turn.run_for_the_person(&command).await;
    }
    session.swap().await?;
    turn.take_seat().await?;
    turn.unless_halted(session.lineup().tools.wait(crate::parts::Wanted::Required))
        .await?
        .map_err(Halt::Failed)?;
    turn.reach(Moment::Start).await?;
    context::refresh(session).await?;
    if let Some(focus) = turn.state().options.compact {
        return turn.compact("the user asked for it", &focus).await.map(|()| String::new());
    }
    if let Some(OnlyCall { tool, arguments }) = turn.state().options.call {
        if turn.state().has_acted {
            return Err(Halt::Failed("hames stopped during this call, so it is not made again".into()));
        }
        let CallResult { status, content } = turn.call(&tool, arguments).await?;
        let text = Content::join(&content);
        return if status == CallStatus::Ok {
            turn.require_checks().await.map(|()| text)
        } else {
            Err(Halt::Failed(text))
        };
    }
    loop {
        let waiting = |state: &State| {
            state.inbox.iter().filter(|input| input.kind != InputKind::Inject).map(|input| input.id).min()
        };
        let before = session.read(waiting);
        let driver = session.lineup().driver.clone();
        let answer = tokio::select! {
            biased;
            // Any driver can be entered from the top at any step.
            () = turn.new_driver.notified() => continue,
            answer = driver.run(&turn) => answer?,
        };
        let mut objections = Vec::new();
        for context in &session.lineup().contexts {
            objections.extend(context.objection(&answer, &turn).await);
        }
        if !objections.is_empty() {
            turn.add_note("objection", &objections.join("\n\n")).await?;
            continue;
        }
        // Input that arrived as the driver returned is still owed, unless the driver is leaving input alone.
        if session.read(waiting).is_none_or(|oldest| Some(oldest) == before) {
            return turn.require_checks().await.map(|()| answer);
        }
    }
}

/// Resolves when the turn has worked for as long as it may. The clock stops while a call is parked.
async fn time_cap(turn: &Turn) -> Halt {
    if turn.session.above.is_some() {
        // The root's clock is the tree's.
        std::future::pending::<()>().await;
    }
    let (cap, mut state) = (turn.session.parts.limits.time, turn.session.journal.state.subscribe());
    loop {
        tokio::select! {
            () = sleep(cap.saturating_sub(turn.worked())) => {
                return Halt::Limit(format!("stopped at the time cap of {cap:?}; raise --max-time, or go on with --continue"));
            }
            _ = state.wait_for(State::is_parked) => {}
        }
        let parked = Instant::now();
        let _ = state.wait_for(|state| !state.is_parked()).await;
        *turn.clock.lock() += parked.elapsed();
    }
}

pub(crate) fn ended(turn: &TurnState, result: Result<String, Halt>) -> TurnEnded {
    let outcome = match &result {
        Ok(_) => Outcome::Done,
        Err(Halt::Interrupted | Halt::Closed) => Outcome::Interrupted,
        Err(Halt::Limit(_)) => Outcome::Limit,
        Err(Halt::Model(_)) => Outcome::Provider,
        Err(Halt::Store(_) | Halt::Failed(_)) => Outcome::Failed,
    };
    let error = result.as_ref().err().map(Halt::to_string);
    TurnEnded::new(turn.number, outcome)
        .answer(result.unwrap_or_default())
        .error(error)
        .steps(turn.steps)
        .usage(turn.usage)
        .spend(turn.spend)
}
