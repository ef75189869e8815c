//! QuickJS, with nothing in it but the prelude. It runs only between calls, and then within limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rquickjs::{CatchResultExt, Context, Function, Runtime};
use serde::Deserialize;
use serde_json::Value;

pub const MAX_MEMORY: usize = 64 << 20;
const MAX_STACK: usize = 512 << 10;
/// No script can spell this by chance, and one that changes it only spoils its own cell.
const HOST: &str = "\u{1}host";

#[derive(Deserialize)]
pub struct Want {
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub args: Value,
}

#[derive(Deserialize)]
pub struct End {
    pub text: String,
    pub ok: bool,
}

/// How a cell stands once it can go no further.
#[derive(Deserialize)]
pub struct Halted {
    pub wants: Vec<Want>,
    pub output: String,
    pub end: Option<End>,
}

pub struct Engine {
    context: Context,
    deadline: Arc<Mutex<Instant>>,
    /// Set from another thread, it ends the script at once.
    pub stop: Arc<AtomicBool>,
}

impl Engine {
    pub fn new() -> Result<Self, String> {
        let runtime = Runtime::new().map_err(|error| error.to_string())?;
        runtime.set_memory_limit(MAX_MEMORY);
        runtime.set_max_stack_size(MAX_STACK);
        let context = Context::full(&runtime).map_err(|error| error.to_string())?;
        let loaded =
            context.with(|js| js.globals().set(HOST, js.eval::<Function, _>(include_str!("prelude.js"))?));
        loaded.map_err(|error| error.to_string())?;
        let (deadline, stop) = (Arc::new(Mutex::new(Instant::now())), Arc::<AtomicBool>::default());
        let (due, is_stopped) = (deadline.clone(), stop.clone());
        runtime.set_interrupt_handler(Some(Box::new(move || {
            is_stopped.load(Relaxed) || Instant::now() > *due.lock()
        })));
        Ok(Self { context, deadline, stop })
    }

    fn is_over(&self) -> bool {
        self.stop.load(Relaxed) || Instant::now() > *self.deadline.lock()
    }

    /// With this much in use, a script's errors make no sense, as even their text cannot be made.
    pub fn is_full(&self) -> bool {
        self.context.runtime().run_gc();
        self.context.runtime().memory_usage().malloc_size as usize > MAX_MEMORY / 10 * 9
    }

    /// Starts or answers a cell, and runs it for at most `time`. After an error the engine is of no further use.
    pub fn run(&self, order: &str, text: &str, time: Duration) -> Result<Halted, String> {
        *self.deadline.lock() = Instant::now() + time;
        let tell = |order: &str, text: &str| {
            self.context.with(|js| {
                let told = js
                    .globals()
                    .get::<_, Function>(HOST)
                    .and_then(|host| host.call::<_, String>((order, text)));
                told.catch(&js).map_err(|error| error.to_string())
            })
        };
        tell(order, text)?;
        // A job that throws has rejected its promise, or has been interrupted.
        while !self.is_over() && self.context.with(|js| js.drain_jobs().is_err()) {}
        let said = if self.is_over() { Err("interrupted".into()) } else { tell("take", "") };
        serde_json::from_str(&said?).map_err(|error| format!("a call's arguments cannot be read: {error}"))
    }
}
