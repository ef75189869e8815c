//! The six guarantees, checked against the ledger at the moment when one could be broken.

use hames_kernel::parts::Request;
use hames_policy::Mode;
use hames_protocol::*;

use crate::actions::{ActionId, Kind, Verdict};
use crate::ledger::{Bill, Effect, Ledger, Moment, ROOT};
use crate::log::{Announced, Piece, payload, pieces};
use crate::provider::{NANOS_PER_TOKEN, OUTPUT_PRICE};
use crate::scenario::Crash;
use crate::wiring::Place;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    TheLogIsTheTruth,
    IntentBeforeEffect,
    OneGate,
    OneBudget,
    PromptsOnlyGrow,
    AuthorityOnlyNarrows,
    /// Doing nothing would keep all six.
    WorkGoesOn,
}
use Check::*;

impl Ledger {
    pub fn require(&mut self, check: Check, holds: bool, otherwise: &str) {
        if !holds {
            self.violate(check, otherwise);
        }
    }

    /// A request has reached the provider. Returns its bill, and whether it is a side request.
    pub fn request_arrives(&mut self, place: &Place, request: &Request, input: u64) -> (usize, bool) {
        self.reach("requests");
        let log = place.session.get().map_or(ROOT, |session| self.find(session).unwrap());
        let announced = self.request_is_logged(log, request);
        let (number, seq, is_aside) = announced.unwrap_or((0, self.logs[log].reading.head.seq, false));
        if !is_aside {
            self.prompt_has_only_grown(log, seq, request);
            let is_copy = request.cache_key != self.logs[log].id.as_str();
            self.require(
                PromptsOnlyGrow,
                is_copy || !place.is_fork,
                "a fork lacks its parent's conversation",
            );
        }
        if is_aside && log != ROOT && self.logs.len() > log + 1 {
            self.reach("side requests of agents beside others");
        }
        let (output, step_of) = (request.settings.max_output.unwrap(), self.logs[ROOT].reading.turn);
        self.bills.push(Bill { log, request: (number, seq), input, output, is_in_flight: true, step_of });
        self.tree_is_within_its_caps(place);
        (self.bills.len() - 1, is_aside)
    }

    /// A tool begins to act.
    pub fn effect_begins(&mut self, action: ActionId, session: &SessionId, call: CallId) -> usize {
        self.reach("effects");
        let log = self.find(session).unwrap();
        self.intent_is_durable(action, log, call);
        self.gate_was_passed(action, log);
        self.authority_covers(action);
        self.require(OneBudget, self.logs[ROOT].reading.turn.is_some(), "a tool ran outside the root's turn");
        self.effects.push(Effect {
            action,
            log,
            call,
            life: self.life,
            is_running: true,
            has_succeeded: false,
        });
        self.effects.len() - 1
    }

    /// An event has reached the disk. Says whether it is a question.
    pub fn event_is_written(&mut self, log: usize, event: &Event) -> bool {
        self.story.push(Moment::Appended(log, event.clone()));
        let (payload, reading) = (payload(event), &self.logs[log].reading);
        let is_in_place = match &payload {
            Payload::Input(Input { key: Some(key), .. }) => !reading.keys.contains(key),
            Payload::TurnStarted(_) => reading.turn.is_none(),
            Payload::TurnEnded(ended) => reading.turn == Some(ended.turn),
            Payload::RequestFinished(RequestFinished { request, .. })
            | Payload::RequestFailed(RequestFailed { request, .. }) => reading.requests.contains_key(request),
            Payload::ToolStarted(ToolStarted { call, .. })
            | Payload::ToolFinished(ToolFinished { call, .. }) => reading.calls.contains_key(call),
            _ => true,
        };
        let follows = event.seq == reading.head.seq + 1;
        self.require(TheLogIsTheTruth, follows, "an event is out of order");
        self.require(TheLogIsTheTruth, is_in_place, "an event repeats another, or ends what has not begun");
        match &payload {
            Payload::ToolFinished(finished) => self.result_is_honest(log, finished),
            Payload::TurnEnded(ended) if log == ROOT => self.nothing_outlives_the_turn(ended),
            Payload::AgentUpdated(agent) if agent.state == AgentState::Failed => {
                self.agent_had_cause_to_fail()
            }
            Payload::HistoryCompacted(_) if event.seq == 2 => self.reach("forked agents"),
            Payload::HistoryCompacted(_) => self.reach("compactions"),
            Payload::ToolStarted(started) if started.tool == "agent_control" && self.logs.len() > log + 1 => {
                self.reach("waits for agents, and stops of them")
            }
            Payload::HistoryRepaired(_) => self.reach("repairs of the history"),
            Payload::CallMade(CallMade { agent: Some(_), .. }) => self.reach("questions of agents"),
            _ => {}
        }
        let is_question = matches!(payload, Payload::ApprovalRequested(_));
        self.logs[log].reading.add(event, payload);
        let is_within = self.logs[log].reading.new_agents <= self.scenario.tree.count;
        self.require(OneBudget, is_within, "a turn started too many agents");
        is_question
    }

    fn request_is_logged(&mut self, log: usize, request: &Request) -> Option<(u64, u64, bool)> {
        let (reading, seen) = (&mut self.logs[log].reading, pieces(&request.items));
        let is_it = |Announced { started, items, has_arrived, .. }: &Announced| {
            let own = Vec::from_iter(started.aside.iter().flat_map(|aside| &aside.content).map(Piece::Said));
            let before = seen.strip_suffix(&own[..]);
            let fits = match started.aside.as_ref().map_or(Scope::Conversation, |aside| aside.scope) {
                Scope::Conversation => before == Some(&pieces(items)) && *request.prompt == reading.prompt,
                Scope::Transcript { .. } => before.is_some_and(|transcript| transcript.len() == 1),
                _ => before == Some(&[]),
            };
            fits && !has_arrived && started.settings == request.settings
        };
        let Some(announced) = reading.requests.values_mut().rfind(|announced| is_it(announced)) else {
            self.violate(
                TheLogIsTheTruth,
                format!("log {log} does not hold this request: {:?}", request.items),
            );
            return None;
        };
        announced.has_arrived = true;
        Some((announced.started.request, announced.seq, announced.started.aside.is_some()))
    }

    fn intent_is_durable(&mut self, action: ActionId, log: usize, call: CallId) {
        let started = self.logs[log].reading.calls.get(&call).and_then(|open| open.started);
        let is_durable = started.is_some_and(|seq| seq <= self.logs[log].synced as u64);
        self.require(IntentBeforeEffect, is_durable, "a tool ran without a durable start of an open call");
        if self.effects.iter().any(|earlier| earlier.action == action) {
            self.reach("replays");
            self.require(IntentBeforeEffect, self.actions[action].may_repeat(), "a side effect was repeated");
        }
    }

    fn result_is_honest(&mut self, log: usize, ToolFinished { call, result, .. }: &ToolFinished) {
        let open = self.logs[log].reading.calls.get(call);
        let Some(open) = open.filter(|open| open.action.is_some() && !open.is_relayed) else { return };
        let effect = self.effects.iter().rfind(|effect| (effect.log, effect.call) == (log, *call));
        let side_effect = effect.filter(|effect| !self.actions[effect.action].may_repeat());
        let is_lost = side_effect.is_some_and(|effect| effect.life < self.life);
        let (is_honest, situation) = match result.status {
            CallStatus::OutcomeUnknown => (
                open.started.is_some() && Content::join(&result.content).contains(&open.output),
                if open.output.is_empty() { "unknown outcomes" } else { "unknown outcomes with output" },
            ),
            CallStatus::NotStarted => (effect.is_none(), "calls that never started"),
            CallStatus::Denied => (side_effect.is_none(), "denials"),
            CallStatus::Ok => (!is_lost && effect.is_some_and(|effect| effect.has_succeeded), "successes"),
            CallStatus::Cancelled => (!is_lost, "cancelled calls"),
            CallStatus::Error => (!is_lost, "failed calls"),
        };
        let is_over = effect.is_none_or(|effect| !effect.is_running);
        self.require(
            IntentBeforeEffect,
            is_honest && is_over,
            "a result does not say what became of its call",
        );
        self.reach(situation);
    }

    fn gate_was_passed(&mut self, id: ActionId, log: usize) {
        let action = &self.actions[id];
        let is_allowed = action.judged_in == Some(self.life)
            && (action.verdict == Verdict::Allow
                || (action.verdict == Verdict::Ask && self.allowed.contains(&id)));
        let beside = self.effects.iter().filter(|other| other.is_running && other.log == log);
        let collisions = Vec::from_iter(beside.map(|other| self.actions[other.action].collides_with(action)));
        self.require(OneGate, is_allowed, "a tool ran that the guard had not allowed");
        self.require(OneGate, !collisions.contains(&true), "two calls overlapped whose order matters");
        if !collisions.is_empty() {
            self.reach("overlapping calls");
        }
    }

    fn tree_is_within_its_caps(&mut self, place: &Place) {
        let (limits, turn) = (self.scenario.limits, self.logs[ROOT].reading.turn);
        let (input, output) = self.billed();
        let nanos = (input + output * OUTPUT_PRICE) * NANOS_PER_TOKEN;
        let steps = self.bills.iter().filter(|bill| bill.step_of == turn).count() as u64;
        for (name, used, cap) in [
            ("tokens", input + output, limits.budget.tokens),
            ("money", nanos, limits.budget.nanos),
            ("steps", steps, Some(limits.steps)),
            ("depth", place.depth.into(), Some(self.scenario.tree.depth.into())),
        ] {
            if let Some(cap) = cap.filter(|cap| used > *cap) {
                self.violate(OneBudget, format!("{name} may come to {used} of {cap}: {:?}", self.bills));
            }
        }
        self.require(OneBudget, turn.is_some(), "a request was made outside the root's turn");
        if self.bills.iter().filter(|bill| bill.is_in_flight).count() > 1 {
            self.reach("overlapping requests");
        }
    }

    pub fn billed(&self) -> (u64, u64) {
        self.bills.iter().fold((0, 0), |(input, output), bill| (input + bill.input, output + bill.output))
    }

    fn nothing_outlives_the_turn(&mut self, ended: &TurnEnded) {
        let is_over = !self.bills.iter().any(|bill| bill.is_in_flight)
            && !self.effects.iter().any(|effect| effect.is_running);
        self.require(OneBudget, is_over, "work went on after the root's turn");
        let error = ended.error.as_deref().unwrap_or_default();
        self.reach(match ended.outcome {
            Outcome::Done => "turns done",
            Outcome::Interrupted => "turns interrupted",
            Outcome::Limit if error.contains("budget") => "turns stopped by a budget",
            Outcome::Limit if error.contains("--max-steps") => "turns stopped by the cap on steps",
            Outcome::Limit if error.contains("--max-time") => "turns stopped by the cap on time",
            Outcome::Limit | Outcome::Failed | Outcome::Provider => "turns failed",
        });
    }

    /// Takes off the bills what hames cannot know after a crash: the length of a lost reply, and what only an
    /// agent's log holds until that agent is resumed.
    pub fn forgive(&mut self, crash: Crash) {
        for bill in &mut self.bills {
            let (reading, (number, seq)) = (&self.logs[bill.log].reading, bill.request);
            let (is_lost, is_open) = (seq > reading.head.seq, reading.requests.contains_key(&number));
            if is_lost || (bill.log != ROOT && (is_open || crash == Crash::PowerCut)) {
                (bill.input, bill.output) = (0, 0);
            }
            bill.step_of = bill.step_of.filter(|_| !is_lost);
            (bill.output, bill.is_in_flight) = (if is_open { 0 } else { bill.output }, false);
        }
        self.forgive_steps();
    }

    /// A reply that is not logged is asked for again, as a retry, and the root may not hear of an agent's last steps.
    pub fn forgive_steps(&mut self) {
        let open = &self.logs.first().map(|root| &root.reading.requests);
        for bill in &mut self.bills {
            if bill.log != ROOT || open.is_some_and(|open| open.contains_key(&bill.request.0)) {
                bill.step_of = None;
            }
        }
    }

    fn prompt_has_only_grown(&mut self, log: usize, seq: u64, request: &Request) {
        let own = &self.logs[log];
        let extends = own.sent.last().is_none_or(|(before, earlier)| {
            earlier.prompt == request.prompt
                && earlier.cache_key == request.cache_key
                && (own.reading.last_break > *before || request.items.starts_with(&earlier.items))
        });
        let origin = self.logs.iter().find(|other| other.id.as_str() == request.cache_key);
        let shares = origin.is_some_and(|origin| origin.reading.prompt == *request.prompt);
        // A result that came later would change its step.
        let is_whole = !request
            .items
            .iter()
            .any(|item| matches!(&**item, Item::Step { results, .. } if results.contains(&None)));
        self.require(
            PromptsOnlyGrow,
            extends && shares && is_whole,
            "a request does not extend the one before",
        );
        self.logs[log].sent.push((seq, request.clone()));
    }

    fn authority_covers(&mut self, id: ActionId) {
        let action = &self.actions[id];
        let has = |kind, pattern: &str| {
            self.granted.iter().any(|rule| rule.kind == kind && rule.pattern.starts_with(pattern))
        };
        // A hook may stand in for the person, but never widens the sandbox.
        let is_waved_through = self.scenario.hook_approves || has(RuleKind::Tool, "");
        // Plan mode asks about no command, as its sandbox lets none change anything.
        let is_asking = self.scenario.mode == Mode::Ask && !action.may_only_read;
        let is_allowed = self.allowed.contains(&id);
        let (is_covered, changes) = match &action.kind {
            Kind::Read(_) | Kind::Script(_) => (true, false),
            Kind::Command => (!is_asking || is_waved_through || has(RuleKind::Command, ""), false),
            Kind::Write(path) => (!is_asking || is_waved_through || has(RuleKind::Write, path), true),
            Kind::External => (is_waved_through, true),
            Kind::Fetch(host) => (has(RuleKind::Host, host), true),
            Kind::Forbidden => return self.violate(AuthorityOnlyNarrows, "managed policy forbids what ran"),
        };
        let is_within =
            action.is_persons || ((is_covered || is_allowed) && !(changes && action.may_only_read));
        let is_by_grant = matches!(action.kind, Kind::Fetch(_)) && !is_allowed && !action.is_persons;
        self.require(AuthorityOnlyNarrows, is_within, "a tool ran beyond what the person had allowed");
        if is_by_grant {
            self.reach("calls under a lasting grant");
        }
    }

    fn agent_had_cause_to_fail(&mut self) {
        let (odds, is_careless) = (&self.scenario.odds, self.scenario.careless_driver);
        let is_full = odds.full_disk + odds.full_accounts > 0 || self.scenario.full_at.is_some();
        let has_cause = odds.bad_reply > 0 || is_full || is_careless;
        self.require(WorkGoesOn, has_cause, "an agent failed although its parts did not");
    }
}
