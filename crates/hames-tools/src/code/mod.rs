//! The tool `code`: a script makes the calls, and the model sees only what it returns.
//!
//! A cell acts only while a call of `code` is open, so each of its effects is logged within one.

mod declarations;
mod engine;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use engine::{End, Engine, Halted, MAX_MEMORY, Want};
use hames_kernel::parts::{ToolError, TypedTool, Wanted};
use hames_kernel::{CallContext, nested, shorten};
use hames_protocol::{CallStatus, Content, Effects};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{Output, said};

const MAX_CALLS: usize = 1_000;
/// Of computing in one cell. Waiting for calls does not count.
const MAX_TIME: Duration = Duration::from_secs(10);
const PAUSE_AFTER: Duration = Duration::from_secs(60);
const MAX_OUTPUT: usize = 1 << 20;
/// Set in the log once a cell has run.
const USED: &str = "code:used";

/// Runs JavaScript that calls the session's tools.
#[derive(Default)]
pub struct Code(tokio::sync::Mutex<Option<Machine>>);

struct Machine {
    engine: Arc<Engine>,
    paused: Option<Cell>,
}

/// A cell between two runs of the engine.
struct Cell {
    /// What the engine is told next.
    next: (&'static str, String),
    calls: usize,
    time: Duration,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    #[serde(default, alias = "code")]
    source: String,
}

enum Stop {
    Ended(End),
    Paused(Cell),
    /// The engine may be in any state.
    Broken(String),
}

async fn declared(names: &serde_json::Value, call: &CallContext) -> String {
    let names = Vec::from_iter(names.as_array().into_iter().flatten().filter_map(|name| name.as_str()));
    let _those_that_are_there = call.tools().wait(Wanted::All).await;
    let all = call.tools().all().into_iter().filter(|tool| {
        tool.spec.name != Code::NAME && (names.is_empty() || names.contains(&&*tool.spec.name))
    });
    format!(
        "declare const tools: {{\n{}}};",
        all.map(|tool| declarations::declare(&tool.spec) + "\n").collect::<String>()
    )
}

/// Whether each succeeded, and its text.
async fn answers(wants: &[Want], call: &CallContext) -> Result<Vec<(bool, String)>, String> {
    let calls = wants
        .iter()
        .filter(|want| want.kind == "call")
        .map(|want| (want.name.clone(), want.args.clone()))
        .collect();
    let (mut results, mut all) =
        (nested::call_all(call, calls).await.map_err(|halt| halt.to_string())?.into_iter(), Vec::new());
    for want in wants {
        all.push(match &*want.kind {
            "call" => results
                .next()
                .map(|result| (result.status == CallStatus::Ok, Content::join(&result.content)))
                .unwrap_or_default(),
            "declarations" => (true, declared(&want.args, call).await),
            _ => (true, String::new()),
        });
    }
    Ok(all)
}

async fn run(engine: &Arc<Engine>, mut cell: Cell, output: &mut String, call: &CallContext) -> Stop {
    let began = Instant::now();
    loop {
        let (own, (order, text), left, since) =
            (engine.clone(), cell.next, MAX_TIME.saturating_sub(cell.time), Instant::now());
        let mut running = tokio::task::spawn_blocking(move || own.run(order, &text, left));
        let halted = tokio::select! {
            halted = &mut running => halted.unwrap_or_else(|panic| Err(panic.to_string())),
            // Should the engine miss its interruption, the call still ends.
            () = tokio::time::sleep(left + MAX_TIME / 5) => Err(String::new()),
            () = call.cancelled() => {
                engine.stop.store(true, Relaxed);
                return Stop::Broken("it was cancelled".into());
            }
        };
        cell.time += since.elapsed();
        let Halted { wants, output: more, end } = match halted {
            Ok(halted) => halted,
            Err(_) if cell.time >= MAX_TIME => {
                return Stop::Broken(format!(
                    "it computed for {MAX_TIME:?}; look for a loop that never ends"
                ));
            }
            Err(_) if engine.is_full() => return Stop::Broken("out of memory".into()),
            Err(why) => return Stop::Broken(why),
        };
        if !more.is_empty() {
            call.progress(&format!("{more}\n"));
            *output = shorten(&format!("{output}{more}\n"), MAX_OUTPUT);
        }
        cell.calls += wants.len();
        match end {
            Some(End { text, ok: false }) if text.contains("out of memory") || text == "null" => {
                return Stop::Broken("out of memory".into());
            }
            None | Some(End { ok: false, .. }) if wants.is_empty() && engine.is_full() => {
                return Stop::Broken("out of memory".into());
            }
            // Calls that it has not awaited are still meant.
            Some(end) if wants.is_empty() || !end.ok => return Stop::Ended(end),
            None if wants.is_empty() => {
                return Stop::Ended(End {
                    text: "It waits for a promise that nothing will settle. There are no timers.".into(),
                    ok: false,
                });
            }
            _ if cell.calls > MAX_CALLS => {
                return Stop::Ended(End {
                    text: format!("A cell may make {MAX_CALLS} calls. Do less in each."),
                    ok: false,
                });
            }
            _ => {}
        }
        cell.next = match answers(&wants, call).await {
            Ok(answers) => ("answer", json!(answers).to_string()),
            Err(why) => return Stop::Ended(End { text: why, ok: false }),
        };
        if wants.iter().any(|want| want.kind == "pause") || began.elapsed() > PAUSE_AFTER {
            return Stop::Paused(cell);
        }
    }
}

#[async_trait]
impl TypedTool for Code {
    type Args = Args;
    const NAME: &'static str = "code";
    const DESCRIPTION: &'static str = include_str!("../descriptions/code.md");

    async fn effects(&self, _: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(Effects { exclusive: true, ..Effects::default() })
    }

    async fn run(&self, Args { source }: Args, call: &CallContext) -> Output {
        let mut slot = self.0.try_lock().map_err(|_| ToolError::new("A script cannot call `code`."))?;
        let mut output = String::new();
        if slot.is_none() && call.value(USED).is_some() {
            output += "[hames has restarted since the last cell, so `state` is empty]\n";
        }
        let Machine { engine, paused } = slot.take().map_or_else(
            || Engine::new().map(|engine| Machine { engine: engine.into(), paused: None }),
            Ok,
        )?;
        call.set_value(USED, true.into());
        let stop = match (source.trim().is_empty(), paused) {
            (true, Some(cell)) => run(&engine, cell, &mut output, call).await,
            (true, None) => {
                Stop::Ended(End { text: "No cell is paused. Send a `source`.".into(), ok: false })
            }
            (false, dropped) => {
                output.extend(dropped.map(|_| "[the paused cell was dropped]\n"));
                run(
                    &engine,
                    Cell { next: ("start", source), calls: 0, time: Duration::ZERO },
                    &mut output,
                    call,
                )
                .await
            }
        };
        let (outcome, machine) = match stop {
            Stop::Ended(End { text, ok }) => {
                (if ok { Ok(text) } else { Err(text) }, Some(Machine { engine, paused: None }))
            }
            Stop::Paused(cell) => {
                let text =
                    format!("[paused after {} calls; call code without `source` to go on]", cell.calls);
                (Ok(text), Some(Machine { engine, paused: Some(cell) }))
            }
            Stop::Broken(why) => {
                call.set_value(USED, serde_json::Value::Null);
                let hint = if why.contains("memory") {
                    format!("; a script has {} MB, so keep less at once", MAX_MEMORY >> 20)
                } else {
                    String::new()
                };
                (Err(format!("The script was ended, and `state` is lost: {}{hint}.", why.trim_end())), None)
            }
        };
        *slot = machine;
        let status = if call.is_cancelled() { CallStatus::Cancelled } else { CallStatus::Error };
        outcome.map_or_else(
            |text| Err(ToolError::new(format!("{output}{text}{}", nested::outcomes(call))).status(status)),
            |text| said(format!("{output}{text}")),
        )
    }
}
