//! One task over many repositories, now or on a schedule.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use hames_protocol::methods::{Setting, Setup, StartParams};
use hames_protocol::{Hash, Method, SessionId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use temporalio_client::errors::WorkflowStartError;
use temporalio_client::schedules::{CreateScheduleOptions, ScheduleAction, ScheduleSpec};
use temporalio_client::{WorkflowIdReusePolicy, WorkflowStartOptions};

use crate::config::check_name;
use crate::fleet::{Address, Fleet, Result, failed, invalid, query};
use crate::terms::Terms;
use crate::workflow::{Batch, BatchWorkflow, Order, priority};

/// The way in of its sessions.
pub const BATCH: &str = "batch";
/// Temporal lets a workflow wait for 2,000 children.
const MAX_REPOSITORIES: usize = 1_000;

#[derive(Args)]
pub struct BatchArgs {
    /// Whose sessions these are
    tenant: String,
    /// Names the batch, and labels its sessions. Submitted again, it does not run again
    name: String,
    /// The task
    prompt: String,
    /// A file with a git URL or a # comment on each line. Without it, there is one session with an empty workspace
    #[arg(long, value_name = "FILE")]
    repositories: Option<PathBuf>,
    /// Run it at these times, in UTC, such as "0 6 * * MON". A run is skipped while the last is at work
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,
    /// A command that must succeed before a session is done
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// A setting of each session, such as push=true or budget_usd=2; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<Setting>,
}

fn setting(text: &str) -> Result<Setting, &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as max_steps=50")?;
    let typed = toml::from_str::<Value>(&format!("value = {value}")).map(|mut table| table["value"].take());
    Ok(Setting {
        key: key.trim().into(),
        value: typed.unwrap_or_else(|_| value.into()),
        source: "--set".into(),
    })
}

/// It is stored: add fields with defaults, and never rename one.
#[derive(Serialize, Deserialize)]
struct Task {
    prompt: String,
    verify: Option<String>,
    cron: Option<String>,
    sessions: Vec<Terms>,
}

/// The same `words` always give the same session, and the same id for its first request.
pub fn derived_ids(words: &str) -> Result<(SessionId, i64)> {
    let hex = Hash::of(words).to_string();
    let id = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-");
    Ok((id.try_into().map_err(failed)?, i64::from_str_radix(&hex[32..47], 16).map_err(failed)?))
}

impl Fleet {
    fn task(&self, args: BatchArgs) -> Result<Task> {
        let BatchArgs { tenant, name, prompt, repositories, cron, verify, set } = args;
        let (tenant, labels) = (self.tenant(&tenant)?, [("batch".into(), name)].into());
        let setup = Setup { settings: set, headless: true, entry: BATCH.into(), labels, ..Setup::default() };
        let mut sessions = vec![Terms::admit(setup, tenant).map_err(invalid)?];
        if let Some(file) = repositories {
            let bytes = std::fs::read(&file)
                .map_err(|error| invalid(format!("cannot read {}: {error}", file.display())))?;
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let text = text.replace("\r\n", "\n").replace('\t', " ");
            // Without a space before it, `#` names a branch.
            let lines =
                text.split(['\n', '\r']).filter_map(|line| line.split(" #").next()).map(str::trim).zip(1..);
            let urls =
                BTreeMap::from_iter(lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')));
            let each = |(url, line): (&str, usize)| {
                let mut terms = sessions[0].clone();
                terms.set_repository(url);
                terms.labels.insert("repository".into(), url.into());
                terms
                    .check(tenant)
                    .map(|()| terms)
                    .map_err(|why| invalid(format!("{}:{line}: {why}", file.display())))
            };
            sessions = urls.into_iter().map(each).collect::<Result<_>>()?;
        }
        if sessions.iter().any(Terms::pushes_nowhere) {
            return Err(invalid("`push` needs a repository; list some with --repositories"));
        }
        if !(1..=MAX_REPOSITORIES).contains(&sessions.len()) || prompt.trim().is_empty() {
            return Err(invalid(format!(
                "a batch needs a prompt, and has from 1 to {MAX_REPOSITORIES} repositories"
            )));
        }
        Ok(Task { prompt, verify, cron, sessions })
    }

    /// Returns what the person should know.
    pub async fn submit(&self, args: BatchArgs) -> Result<String> {
        check_name("a batch", &args.name).map_err(invalid)?;
        let batch = Batch { tenant: args.tenant.clone(), name: args.name.clone() };
        let (Batch { tenant, name }, task) = (&batch, self.task(args)?);
        crate::site::Site::new(self, tenant)?.check(&task.sessions[0])?;
        let sql = "INSERT INTO fleet.batches AS old VALUES ($1, $2, $3) ON CONFLICT (tenant, name) DO UPDATE SET task = old.task RETURNING task";
        let stored = query!(self, sql, tenant, name, self.vault.encrypt(tenant, &task).map_err(failed)?)?;
        if stored.iter().any(|row| {
            self.vault.decrypt::<Task>(tenant, row.get(0)).map(|old| json!(old)) != Ok(json!(task))
        }) {
            return Err(invalid(format!("{tenant} has another batch called {name}; choose a new name")));
        }
        let (id, queue) = (format!("{tenant}/batch/{name}"), &self.config.queue);
        let again = format!("{id} was submitted before, and is left as it is");
        let Some(cron) = task.cron else {
            let options =
                WorkflowStartOptions::new(queue, &id).id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate);
            return match self
                .temporal
                .start_workflow(BatchWorkflow::run, batch.clone(), options.priority(priority(tenant)).build())
                .await
            {
                Ok(_) => Ok(format!("started the workflow {id}, with {} session(s)", task.sessions.len())),
                Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(again),
                Err(error) => {
                    Err(failed(format!("Temporal did not take the batch: {error}; submit it again")))
                }
            };
        };
        let options = CreateScheduleOptions::builder()
            .action(ScheduleAction::start_workflow(BatchWorkflow::run, batch.clone(), queue, &id))
            .spec(ScheduleSpec::builder().cron_strings(vec![cron]).build());
        match self.temporal.create_schedule(&id, options.build()).await {
            Ok(_) => Ok(format!("made the schedule {id}")),
            Err(error) if error.to_string().contains("already") => Ok(again),
            Err(error) if error.to_string().to_lowercase().contains("invalid") => {
                query!(self, "DELETE FROM fleet.batches WHERE tenant = $1 AND name = $2", tenant, name)?;
                Err(invalid(format!(
                    "Temporal refuses the schedule: {error}; --cron is such as \"0 6 * * MON\""
                )))
            }
            Err(error) => {
                Err(failed(format!("Temporal did not take the schedule: {error}; submit it again")))
            }
        }
    }

    /// Makes the sessions of one run. Their ids follow from its workflow's, so doing it twice adds nothing.
    pub async fn prepare(&self, Batch { tenant, name }: Batch, run: &str) -> Result<Vec<Order>> {
        let mut orders = Vec::new();
        for row in
            query!(self, "SELECT task FROM fleet.batches WHERE tenant = $1 AND name = $2", tenant, name)?
        {
            let Task { prompt, verify, sessions, .. } =
                self.vault.decrypt(&tenant, row.get(0)).map_err(failed)?;
            for (number, terms) in sessions.iter().enumerate() {
                let (session, request) = derived_ids(&format!("{run}\n{number}"))?;
                let start = json!({"session": session, "text": prompt, "options": {"verify": verify}, "key": "batch"});
                let address = Address { tenant: tenant.clone(), session };
                self.register(&address, terms).await?;
                self.post(&tenant, self.record(&address).await?.key, request, StartParams::NAME, &start)
                    .await?;
                // The batch starts its workflow, as a child.
                query!(self, "UPDATE fleet.requests SET signalled = true WHERE id = $1", request)?;
                orders.push(Order { address, timeout: self.config.timeout().as_secs() });
            }
        }
        Ok(orders)
    }
}
