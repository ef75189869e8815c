//! Finds the hooks that are due, runs them, and deals with those that fail.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use hames_kernel::Turn;
use hames_protocol::methods::{Loaded, Mode};
use hames_protocol::{Effects, Fragment, Rule};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::{AbortHandle, JoinSet};

use super::answer::Answer;
use super::calls::{View, views};
use super::definition::Hook;
use super::input::Occurrence;
use super::run::Runner;

/// The key under which the tools keep the folder that commands start in.
const KEPT_FOLDER: &str = "cwd";
const FRAGMENT: &str = "hook";
const MAX_PARALLEL: usize = 8;

/// A session's hooks.
#[derive(Clone)]
pub struct Hooks(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub hooks: Vec<Arc<Hook>>,
    pub listed: Vec<Loaded>,
    runner: Runner,
    pub session: Session,
    pub state: Mutex<State>,
}

/// What hooks are told of their session, and judged by.
pub struct Session {
    /// Where it works.
    pub folder: PathBuf,
    /// Where the logs of sessions are.
    pub logs: PathBuf,
    /// The model that it starts with.
    pub model: String,
    /// Its role, if it works for another session, whose start, prompts and end are the person's.
    pub role: Option<String>,
    /// Its mode now.
    pub mode: Box<dyn Fn() -> Mode + Send + Sync>,
    /// Whether any of some rules could be about a call of this tool with these effects.
    pub covers: fn(&[Rule], &str, &Effects) -> bool,
}

#[derive(Default)]
pub(super) struct State {
    /// The fields of every input. There are none until the first turn.
    pub common: Option<Value>,
    pub objections: u64,
    pub background: JoinSet<()>,
    pub idle: Option<AbortHandle>,
}

pub(super) fn joined(texts: impl Iterator<Item = Option<String>>) -> Option<String> {
    let mut texts: Vec<_> = texts.flatten().collect();
    texts.dedup();
    (!texts.is_empty()).then(|| texts.join("\n\n"))
}

pub(super) fn fragments(texts: impl Iterator<Item = Option<String>>) -> Vec<Fragment> {
    joined(texts).map(|text| Fragment::new(FRAGMENT, text)).into_iter().collect()
}

impl Hooks {
    /// `listed` is what `session/loaded` shows.
    pub fn new(hooks: Vec<Arc<Hook>>, listed: Vec<Loaded>, runner: Runner, session: Session) -> Self {
        Self(Arc::new(Shared { hooks, listed, runner, session, state: Mutex::default() }))
    }

    fn working_folder(&self, kept: Option<Value>) -> PathBuf {
        let start = &self.0.session.folder;
        let kept = kept.filter(|kept| kept["from"].as_str().map(Path::new) == Some(start));
        kept.and_then(|kept| Some(kept["to"].as_str()?.into())).unwrap_or_else(|| start.clone())
    }

    pub(super) fn common(&self, turn: &Turn) -> Value {
        let (session, id) = (&self.0.session, turn.session_id().as_str());
        let mode = match (session.mode)() {
            Mode::Plan => "plan",
            Mode::Ask => "default",
            Mode::Auto => "acceptEdits",
            Mode::Full => "bypassPermissions",
        };
        json!({
            "session_id": id,
            "turn_id": turn.state().number,
            "transcript_path": session.logs.join(id).join("log.jsonl").to_string_lossy(),
            "cwd": self.working_folder(turn.value(KEPT_FOLDER)).to_string_lossy(),
            "permission_mode": mode,
            "model": session.model,
        })
    }

    /// The hooks that are due, each with its input. One that is listed twice runs once.
    fn due<'a>(
        &self,
        occurrences: &'a [Occurrence],
        common: &Value,
    ) -> Vec<(Arc<Hook>, Value, &'a Occurrence)> {
        let mut due: Vec<(Arc<Hook>, Value, _)> = Vec::new();
        for (occurrence, hook) in
            occurrences.iter().flat_map(|one| self.0.hooks.iter().map(move |hook| (one, hook)))
        {
            let Some(input) = occurrence.input(hook, common) else { continue };
            let is_covered =
                |view: &View| (self.0.session.covers)(&hook.conditions, &view.tool, &view.effects);
            let is_twin = |(other, theirs, _): &(Arc<Hook>, Value, _)| {
                (&other.handler, &other.source.folder, other.is_async, other.is_guard(), theirs)
                    == (&hook.handler, &hook.source.folder, hook.is_async, hook.is_guard(), &input)
            };
            if (hook.conditions.is_empty() || occurrence.view.as_ref().is_some_and(is_covered))
                && !due.iter().any(is_twin)
            {
                due.push((hook.clone(), input, occurrence));
            }
        }
        due
    }

    pub(super) fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let tasks = &mut self.0.state.lock().background;
        while tasks.try_join_next().is_some() {}
        tasks.spawn(work)
    }

    /// Runs the hooks that are due, side by side, and tells the person what is meant for them.
    pub(super) async fn fire(&self, occurrences: &[Occurrence], turn: &Turn) -> Vec<Answer> {
        let mut awaited = Vec::new();
        for (hook, input, occurrence) in self.due(occurrences, &self.common(turn)) {
            let (hooks, turn, view) = (self.clone(), turn.clone(), occurrence.view.clone());
            if !hook.is_async {
                awaited.push(async move { hooks.answer(&hook, &input, view, &turn).await });
                continue;
            }
            self.in_background(async move {
                let Answer { context, block, .. } = hooks.answer(&hook, &input, None, &turn).await;
                for fragment in fragments([context, block].into_iter()) {
                    let _the_session_may_be_closed = turn.inject(fragment).await;
                }
            });
        }
        stream::iter(awaited).buffered(MAX_PARALLEL).collect().await
    }

    async fn answer(&self, hook: &Hook, input: &Value, view: Option<View>, turn: &Turn) -> Answer {
        let answer = self.0.runner.run(hook, input).await.and_then(|mut answer| {
            let updated = view.zip(answer.input.take()).map(|(view, updated)| view.changed(&updated));
            Ok(Answer { input: updated.transpose()?.flatten(), ..answer })
        });
        let answer = answer.unwrap_or_else(|why| Answer {
            message: Some(format!("the hook `{}` of {} failed: {why}", hook.name, hook.source.origin)),
            block: hook
                .is_guard()
                .then(|| format!("it is a guard, and failed: {why}. The user must mend it.")),
            ..Answer::default()
        });
        if let Some(message) = &answer.message {
            turn.notify(message).await;
        }
        answer
    }

    /// For an occasion in mid-turn, which a hook may end.
    pub(super) async fn fire_or_stop(&self, occurrences: &[Occurrence], turn: &Turn) -> Vec<Answer> {
        let answers = self.fire(occurrences, turn).await;
        if let Some(reason) = answers.iter().find_map(|answer| answer.stop.as_ref()) {
            turn.stop(&format!("a hook stopped the turn: {reason}"));
        }
        answers
    }

    /// For an occasion that cannot be blocked, so that an objection is only for the person.
    pub(super) async fn tell(&self, occurrence: Occurrence, turn: &Turn) -> Vec<Answer> {
        let answers = self.fire_or_stop(&[occurrence], turn).await;
        if let Some(said) = joined(answers.iter().map(|answer| answer.block.clone())) {
            turn.notify(&format!("a hook says: {said}")).await;
        }
        answers
    }

    /// For an occasion outside any turn, where nothing can come of an answer.
    pub(super) async fn announce(&self, occurrence: Occurrence) {
        let Some(common) = self.0.state.lock().common.clone() else { return };
        let occurrences = [occurrence];
        let due = self.due(&occurrences, &common);
        let runs: Vec<_> = due.iter().map(|(hook, input, _)| self.0.runner.run(hook, input)).collect();
        futures_util::future::join_all(runs).await;
    }

    pub(super) fn views(&self, tool: &str, arguments: &Value, effects: &Effects, turn: &Turn) -> Vec<View> {
        views(tool, arguments, effects, &self.working_folder(turn.value(KEPT_FOLDER)))
    }
}
