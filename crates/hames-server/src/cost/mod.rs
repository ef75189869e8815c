//! The cost report, derived from the logs alone.

mod facts;

use std::collections::BTreeMap;

use facts::{Fact, Facts, What};
use hames_kernel::parts::{Store, StoreError};
use hames_protocol::ledger::{CostParams, CostReport, CostRow, Grouping};
use hames_protocol::methods::ListParams;
use hames_protocol::{Nanos, SessionCreated, SessionId, Spend, Usage, dollars};

pub async fn report(store: &dyn Store, params: CostParams) -> Result<CostReport, StoreError> {
    let sessions = match &params.session {
        Some(session) => {
            let labels = [(hames_protocol::AGENT_OF.into(), session.to_string())].into();
            let agents = store.list(ListParams { labels, agents: true, ..ListParams::default() }).await?;
            agents.into_iter().map(|agent| agent.session).chain([session.clone()]).collect()
        }
        None => store.find("").await?,
    };
    let (mut groups, mut total, mut report) =
        (BTreeMap::<String, Sum>::new(), Sum::default(), CostReport::default());
    for session in sessions {
        let mut facts = Facts::new(params.reprice.clone());
        report.problems.extend(read(store, &session, &mut facts).await.err().map(|error| error.to_string()));
        let Some((header, facts)) = facts.finish() else { continue };
        if !params.labels.iter().all(|(name, value)| header.labels.get(name) == Some(value)) {
            continue;
        }
        for fact in facts.into_iter().filter(|fact| fact.time >= params.since) {
            groups.entry(group(&params, &header, &fact)).or_default().add(&fact);
            total.add(&fact);
            if let What::CacheBreak(found) = fact.what {
                report.cache_breaks.push(found);
            }
        }
    }
    report.cache_breaks.sort_by(|a, b| (&a.session, a.seq).cmp(&(&b.session, b.seq)));
    Ok(CostReport {
        rows: groups.into_iter().map(|(name, sum)| sum.row(name)).collect(),
        total: total.row("total".into()),
        ..report
    })
}

async fn read(store: &dyn Store, session: &SessionId, facts: &mut Facts) -> Result<(), StoreError> {
    let mut after = 0;
    loop {
        let events = store.read(session, after).await?;
        let Some(last) = events.iter().map(|event| event.seq).max() else { return Ok(()) };
        events.iter().for_each(|event| facts.add(event));
        after = last;
        tokio::task::yield_now().await;
    }
}

fn group(params: &CostParams, header: &SessionCreated, fact: &Fact) -> String {
    let name = match &params.by {
        Grouping::Session => {
            header.labels.get(hames_protocol::AGENT_OF).cloned().unwrap_or(header.id.to_string())
        }
        Grouping::Day => {
            let local =
                jiff::Timestamp::from_millisecond(fact.time as i64 + i64::from(params.utc_offset) * 1_000);
            local.unwrap_or_default().strftime("%Y-%m-%d").to_string()
        }
        Grouping::Project => header.project.display().to_string(),
        Grouping::Model => fact.model.clone(),
        Grouping::Agent => fact.agent.clone(),
        Grouping::Entry => header.entry.clone(),
        Grouping::Label(name) => header.labels.get(name).cloned().unwrap_or_default(),
    };
    if name.is_empty() { "(none)".into() } else { name }
}

#[derive(Default)]
struct Sum {
    row: CostRow,
    usage: Usage,
    spend: Spend,
    fees: Nanos,
    /// Each turn's start, as +1, and end, as -1.
    edges: Vec<(u64, i64)>,
}

impl Sum {
    fn add(&mut self, fact: &Fact) {
        let row = &mut self.row;
        match fact.what {
            What::Attempt { usage, cost, fee, replied, retried } => {
                (row.requests, row.retries, self.fees) = (
                    row.requests + u64::from(replied),
                    row.retries + u64::from(retried),
                    self.fees.saturating_add(fee),
                );
                self.usage += usage;
                self.spend.add(cost);
            }
            What::Call { fee } => {
                (row.calls, self.fees) = (row.calls + 1, self.fees.saturating_add(fee));
                self.spend.add(Some(fee));
            }
            What::Takeover => row.takeovers += 1,
            What::Task { end, files, lines, accepted, .. } => {
                (row.lines_added, row.lines_removed) =
                    (row.lines_added + lines.0, row.lines_removed + lines.1);
                (row.tasks, row.accepted, row.files_changed) =
                    (row.tasks + 1, row.accepted + u64::from(accepted), row.files_changed + files);
                row.seconds += end.saturating_sub(fact.time) as f64 / 1e3;
                self.edges.extend([(fact.time, 1), (end.max(fact.time + 1), -1)]);
            }
            What::CacheBreak(_) => {}
        }
    }

    fn row(mut self, name: String) -> CostRow {
        let (Usage { input, cache_read, cache_write, output, estimated, .. }, cost_usd) =
            (self.usage, self.spend.dollars());
        self.edges.sort();
        let running = self.edges.iter().scan(0, |running, (_, change)| {
            *running += change;
            Some(*running)
        });
        let per = |amount: f64, count: u64| (count > 0).then(|| amount / count as f64);
        CostRow {
            name,
            input,
            cache_read,
            cache_write,
            output,
            estimated,
            cost_usd,
            peak_agents: running.max().unwrap_or(0) as u64,
            fees_usd: dollars(self.fees),
            success_rate: per(self.row.accepted as f64, self.row.tasks),
            cost_per_accepted_usd: cost_usd.and_then(|cost| per(cost, self.row.accepted)),
            ..self.row
        }
    }
}
