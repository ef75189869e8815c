//! What a person sees of a run: a line for each trial above a bar, and then the tables.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use super::results::{Record, Verdict};
use super::score::Score;
use super::tasks::Task;
use crate::cli::Failure;
use crate::cli::cost::money;
use crate::cli::output::{print, print_table, progress};

const BAR_WIDTH: usize = 20;
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress {
    /// Someone is watching stderr.
    live: bool,
    since: Instant,
    done: usize,
    passed: usize,
    pub total: usize,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        Self { live: io::stderr().is_terminal(), since: Instant::now(), done: 0, passed: 0, total }
    }

    pub fn finished(&mut self, record: &Record) {
        let Record { task, model, profile, verdict, reason, stopped, seconds, .. } = record;
        self.done += 1;
        self.passed += usize::from(*verdict == Verdict::Passed);
        let word = match verdict {
            Verdict::Passed => "pass ",
            Verdict::Failed => "FAIL ",
            Verdict::Error => "ERROR",
        };
        let session = record.session.as_ref().map_or("", |session| session.as_str());
        let notes: String = reason.iter().chain(stopped).map(|note| format!("; {note}")).collect();
        let count = format!("{}/{}", self.done, self.total);
        self.say(&format!(
            "{count:>7} {word} {session:8.8} {task} ({model}, {profile}) in {seconds:.0} s{notes}"
        ));
    }

    pub fn say(&self, line: &str) {
        self.write(CLEAR_LINE);
        progress(line);
    }

    pub fn draw(&self) {
        let Self { done, passed, total, .. } = *self;
        let filled = "#".repeat(BAR_WIDTH * done / total.max(1));
        let seconds = self.since.elapsed().as_secs();
        let (minutes, seconds) = (seconds / 60, seconds % 60);
        self.write(&format!(
            "{CLEAR_LINE}[{filled:-<BAR_WIDTH$}] {done}/{total}, {passed} passed, {minutes}:{seconds:02}"
        ));
    }

    fn write(&self, text: &str) {
        if self.live {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.write(CLEAR_LINE);
    }
}

pub fn tables(tasks: &[Task], scores: &[Score]) -> Result<(), Failure> {
    let columns = |cells: Vec<String>| cells.iter().map(|cell| format!("{cell:<7} ")).collect::<String>();
    let numbers = columns((1..=scores.len()).map(|number| format!("#{number}")).collect());
    let row = |task: &Task| {
        let cell = |score: &Score| {
            score.tasks.get(&*task.name).map_or("-".into(), |(passes, trials)| format!("{passes}/{trials}"))
        };
        [task.name.clone(), columns(scores.iter().map(cell).collect())]
    };
    print_table(["task", &numbers], tasks.iter().map(row))?;
    print("")?;

    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let row = |(score, number): (&Score, usize)| {
        let cost = money(score.cost_per_accepted_usd);
        [
            format!("#{number}"),
            score.model.into(),
            score.profile.into(),
            format!("{}/{}", score.passed, score.passed + score.failed),
            or_dash(score.success_rate.map(percent)),
            or_dash(score.interval.map(|(low, high)| format!("{} to {}", percent(low), percent(high)))),
            score.errors.to_string(),
            or_dash(score.tokens_per_accepted.map(|tokens| format!("{cost}, {tokens} tokens"))),
        ]
    };
    print_table(
        ["", "model", "profile", "passed", "rate", "95% interval", "errors", "per accepted task"],
        scores.iter().zip(1..).map(row),
    )
}
