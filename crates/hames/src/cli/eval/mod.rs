//! `hames eval`: each task with each model and profile, judged by its check.

mod results;
mod score;
mod scratch;
mod show;
mod tasks;
mod trial;
mod validate;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hames_protocol::Client;
use results::{Record, Results, Verdict};
use score::Score;
use scratch::{Bench, Scratch};
use serde_json::json;
use show::Progress;
use tokio::sync::watch;
use trial::{Trial, Variant};

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print_json, progress};
use super::signals::Signals;
use super::{Failure, exit, host};

/// After this many errors in a row, further trials of that model and profile would only fail the same way.
const MAX_ERRORS: u32 = 3;

#[derive(Args)]
#[command(mut_arg("model", |model| model.help("The models to compare, with commas between [env: HAMES_MODEL]")))]
#[command(mut_arg("profile", |profile| profile.help("The profiles to compare, with commas between [default: coding]")))]
#[command(mut_arg("folder", |folder| folder.hide(true)))]
#[command(
    after_help = "Caps hold for each trial. The exit code is 0 if every trial has passed or failed, whatever the score"
)]
pub struct EvalArgs {
    /// The tasks: a TOML file with a table for each, which has a `prompt` and a `check`
    file: PathBuf,
    /// Only these tasks
    #[arg(value_name = "TASK")]
    tasks: Vec<String>,
    /// Run each task this many times with each model and profile
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000))]
    repeats: u32,
    /// Run this many trials at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u8).range(1..=64))]
    parallel: u8,
    /// Add each finished trial to this file, and skip those that it has [default: a new file in the data folder]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Use no model: test that each check fails at the start, and passes after the task's `solution`
    #[arg(long, conflicts_with = "results")]
    validate: bool,
    /// Print the scores and the trials as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    config: ConfigArgs,
}

pub async fn run(mut args: EvalArgs) -> Result<(), Failure> {
    if args.config.folder.is_some() {
        return Err(Failure::usage(
            "each trial has a folder of its own; instead of -C, give a task a `folder`",
        ));
    }
    let mut signals = Signals::listen().map_err(Failure::failed)?;
    let tasks = tasks::load(&args.file, &args.tasks)?;
    let (models, profiles) = (args.agent.model.take(), args.config.profile.take());
    let is_open = args.agent.rights.mode.as_deref() == Some("full");
    let mut bench = Bench::new(host::setup(&args.config, &args.agent)?, is_open)?;
    let models =
        models.or_else(|| bench.setup.env.get("HAMES_MODEL").filter(|all| all.contains(',')).cloned());
    bench.hide(&args.file);
    if args.validate {
        return tokio::select! {
            result = validate::run(&bench, &tasks, args.json) => result,
            failure = signals.next() => Err(Failure { message: String::new(), ..failure }),
        };
    }
    let named = args.results.as_deref().map(Results::open).transpose()?;
    args.results.iter().for_each(|file| bench.hide(file));

    let probe = Scratch::new(&bench, &tasks[0])?;
    let client = &*bench.runtime.clone().connect(bench.runtime.store(&bench.setup)?);
    let (mut variants, mut notices) = (Vec::<Variant>::new(), Vec::new());
    for model in listed(models.as_deref()) {
        for profile in listed(profiles.as_deref()) {
            let mut new = Variant::new(&bench, client, &probe, model, profile.unwrap_or("coding")).await?;
            if variants.iter().all(|known| (&known.model, &known.profile) != (&new.model, &new.profile)) {
                notices.append(&mut new.notices);
                variants.push(new);
            }
        }
    }
    drop(probe);
    notices.sort();
    notices.dedup();
    notices.iter().for_each(|notice| progress(&format!("hames: {notice}")));

    let new = || Results::open(&bench.folder.join(format!("{}.jsonl", hames_kernel::new_session_id())));
    let (mut results, earlier) = named.map_or_else(new, Ok)?;
    let judged = earlier.into_iter().filter(|record| record.verdict != Verdict::Error);
    let mut earlier: HashMap<_, _> = judged.map(|record| (record.id.clone(), record)).collect();
    let (mut records, mut waiting) = (Vec::new(), VecDeque::new());
    // In this order, a run that is cut short has tried the same tasks with every variant.
    for repeat in 1..=args.repeats {
        for task in &tasks {
            for trial in variants.iter().map(|variant| Trial { task, variant, repeat }) {
                match earlier.remove(&trial.id()) {
                    Some(record) => records.push(record),
                    None => waiting.push_back(trial),
                }
            }
        }
    }
    let (path, planned) = (results.path.display().to_string(), records.len() + waiting.len());
    progress(&format!("hames: {} trial(s) to run, and {} already in {path}", waiting.len(), records.len()));

    let mut run = Run { bench: &bench, client, waiting, results: &mut results, records: &mut records };
    let stopped = run.all(args.parallel.into(), &mut signals).await;

    let each = planned / variants.len();
    let scores = Vec::from_iter(variants.iter().map(|it| Score::new(&it.model, &it.profile, &records, each)));
    if args.json {
        print_json(&json!({"results_file": path, "scores": scores, "trials": records}))?;
    } else {
        show::tables(&tasks, &scores)?;
    }
    let error = records.iter().find(|record| record.verdict == Verdict::Error).map(|record| Failure {
        code: record.exit_code,
        message: format!("the first error: {}", record.reason.as_deref().unwrap_or_default()),
    });
    let Some(Failure { code, message }) = stopped.or(error) else { return Ok(()) };
    let open: usize = scores.iter().map(|score| score.errors + score.not_run).sum();
    let advice = format!(
        "{open} of {planned} trials have no verdict, and are in no rate; --results {path} runs just those"
    );
    Err(Failure { code, message: format!("{advice}\nhames: {message}") })
}

/// Without a list, the one that is configured.
fn listed(names: Option<&str>) -> Vec<Option<&str>> {
    let names =
        names.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty());
    Some(Vec::from_iter(names.map(Some))).filter(|names| !names.is_empty()).unwrap_or(vec![None])
}

struct Run<'a> {
    bench: &'a Bench,
    client: &'a dyn Client,
    waiting: VecDeque<Trial<'a>>,
    results: &'a mut Results,
    records: &'a mut Vec<Record>,
}

impl Run<'_> {
    /// Returns what has cut the run short.
    async fn all(&mut self, parallel: usize, signals: &mut Signals) -> Option<Failure> {
        let (mut shown, mut tick) =
            (Progress::new(self.waiting.len()), tokio::time::interval(Duration::from_secs(1)));
        let (stop, mut running, mut errors) =
            (watch::Sender::new(false), FuturesUnordered::new(), HashMap::new());
        let mut stopped = None;
        loop {
            stop.send_replace(stopped.is_some());
            while stopped.is_none()
                && running.len() < parallel
                && let Some(trial) = self.waiting.pop_front()
            {
                running.push(trial.run(self.bench, self.client, stop.subscribe()));
            }
            if running.is_empty() {
                return stopped;
            }
            shown.draw();
            let record = tokio::select! {
                ended = running.next() => if let Some(record) = ended.flatten() { record } else { continue },
                Failure { code, .. } = signals.next() => {
                    let failure = Failure { code, message: format!("stopped by signal {}", code - exit::SIGNAL) };
                    // After a second signal, the helpers are left to clean up as they would after a crash.
                    if stopped.replace(failure).is_some() {
                        return stopped;
                    }
                    continue;
                }
                _ = tick.tick() => continue,
            };
            stopped = stopped.or(self.results.append(&record).err());
            shown.finished(&record);
            let Record { model, profile, verdict, .. } = &record;
            let in_a_row = errors.entry((model.clone(), profile.clone())).or_insert(0);
            *in_a_row = if *verdict == Verdict::Error { *in_a_row + 1 } else { 0 };
            if *in_a_row == MAX_ERRORS {
                let before = self.waiting.len();
                self.waiting
                    .retain(|trial| (&trial.variant.model, &trial.variant.profile) != (model, profile));
                shown.total -= before - self.waiting.len();
                shown.say(&format!(
                    "hames: after {MAX_ERRORS} errors in a row, {model} with {profile} gets no more trials"
                ));
            }
            self.records.push(record);
        }
    }
}
