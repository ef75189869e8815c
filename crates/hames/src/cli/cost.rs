//! `hames cost`.

use hames_protocol::ledger::{CostParams, CostReport, CostRow, Grouping};
use hames_protocol::methods::FindParams;
use serde_json::Value;

use super::args::{AgentArgs, CostArgs};
use super::output::{inert, print, print_json, progress};
use super::{Failure, host};

const MAX_BREAKS_SHOWN: usize = 20;

pub async fn run(args: CostArgs) -> Result<(), Failure> {
    let setup = host::setup(&args.config, &AgentArgs::default())?;
    let runtime = host::runtime(&setup)?;
    let reprice = args.reprice.as_ref().map(|model| runtime.prices(&setup, model)).transpose()?;
    args.reprice
        .iter()
        .for_each(|model| progress(&format!("hames: these are the same tokens at the prices of {model}")));
    let client = &*host::client(&setup)?;
    let session = match args.session {
        Some(id) if id == "latest" => Some(client.call(FindParams::Latest(setup.folder.clone())).await?),
        Some(id) => Some(client.call(FindParams::Id(id)).await?),
        None => None,
    };
    let now = jiff::ZonedDateTime::now();
    let since = args
        .since
        .map(|day| day.to_zoned_datetime(now.time_zone().clone()))
        .transpose()
        .map_err(Failure::usage)?;
    let since = since.map_or(0, |start| start.timestamp().as_millisecond().max(0) as u64);
    let labels = args.label.into_iter().collect();
    let report = client
        .call(CostParams { by: args.by, session, labels, since, utc_offset: now.offset().seconds(), reprice })
        .await?;
    report.problems.iter().for_each(|problem| progress(&format!("hames: counted only in part: {problem}")));
    match (args.json, args.csv) {
        (true, _) => print_json(&report),
        (_, true) => csv(&report).iter().try_for_each(|line| print(line)),
        _ => table(&report).iter().try_for_each(|line| print(&inert(line))),
    }
}

pub fn grouping(text: &str) -> Result<Grouping, String> {
    match text.strip_prefix("label:") {
        Some(name) => Ok(Grouping::Label(name.into())),
        None => serde_json::from_value(text.into())
            .map_err(|_| "expected session, day, project, model, agent, entry or label:NAME".into()),
    }
}

pub fn money(dollars: Option<f64>) -> String {
    match dollars {
        None => "unknown".into(),
        Some(dollars) if dollars > 0.0 && dollars < 0.1 => format!("${dollars:.4}"),
        Some(dollars) => format!("${dollars:.2}"),
    }
}

fn count(number: u64) -> String {
    match number {
        ..10_000 => number.to_string(),
        10_000..1_000_000 => format!("{}k", (number + 500) / 1_000),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

type Column = (&'static str, fn(&CostRow) -> String);

const TOKENS: &[Column] = &[
    ("input", |row| format!("{}{}", if row.estimated { "~" } else { "" }, count(row.input))),
    ("cache write", |row| count(row.cache_write)),
    ("cache read", |row| count(row.cache_read)),
    ("output", |row| count(row.output)),
    ("requests", |row| count(row.requests)),
    ("retries", |row| count(row.retries)),
    ("fees", |row| money(Some(row.fees_usd))),
    ("cost", |row| money(row.cost_usd)),
];
const WORK: &[Column] = &[
    ("tasks", |row| count(row.tasks)),
    ("accepted", |row| {
        format!(
            "{}{}",
            row.accepted,
            row.success_rate.map(|rate| format!(" ({:.0}%)", rate * 100.0)).unwrap_or_default()
        )
    }),
    ("calls", |row| count(row.calls)),
    ("files", |row| count(row.files_changed)),
    ("added", |row| count(row.lines_added)),
    ("removed", |row| count(row.lines_removed)),
    ("time", |row| {
        if row.seconds < 120.0 {
            format!("{:.0} s", row.seconds)
        } else {
            format!("{:.0} min", row.seconds / 60.0)
        }
    }),
    ("peak agents", |row| count(row.peak_agents)),
    ("takeovers", |row| count(row.takeovers)),
    (
        "per accepted task",
        |row| if row.accepted == 0 { "-".into() } else { money(row.cost_per_accepted_usd) },
    ),
];

/// Two tables, as one would not fit a terminal, and then the cache breaks.
fn table(report: &CostReport) -> Vec<String> {
    if report.rows.is_empty() {
        return vec!["Nothing was spent.".into()];
    }
    let mut lines = Vec::new();
    for columns in [TOKENS, WORK] {
        let rows = report.rows.iter().chain((report.rows.len() > 1).then_some(&report.total));
        let mut cells = vec![
            [""].into_iter()
                .chain(columns.iter().map(|(title, _)| *title))
                .map(String::from)
                .collect::<Vec<_>>(),
        ];
        cells.extend(rows.map(|row| {
            [row.name.replace('\n', " ")]
                .into_iter()
                .chain(columns.iter().map(|(_, cell)| cell(row)))
                .collect()
        }));
        let widths: Vec<_> = (0..=columns.len())
            .map(|at| cells.iter().map(|row| row[at].chars().count()).max().unwrap_or(0))
            .collect();
        for row in cells {
            let numbers: String =
                row.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}")).collect();
            lines.push(format!("{:1$}{numbers}", row[0], widths[0]));
        }
        lines.push(String::new());
    }
    let mut breaks: Vec<_> = report.cache_breaks.iter().collect();
    breaks.sort_by(|a, b| b.cost_usd.unwrap_or(0.0).total_cmp(&a.cost_usd.unwrap_or(0.0)));
    lines.push(format!(
        "Cache breaks: {}{}",
        breaks.len(),
        if breaks.len() > MAX_BREAKS_SHOWN { "; these cost most, and --json has all" } else { "" }
    ));
    for found in breaks.into_iter().take(MAX_BREAKS_SHOWN) {
        lines.push(format!(
            "  {:.8} event {}: {} for {} tokens after {}",
            found.session.as_str(),
            found.seq,
            money(found.cost_usd),
            count(found.tokens),
            found.cause
        ));
    }
    lines
}

fn csv(report: &CostReport) -> Vec<String> {
    let fields = |row: &CostRow| {
        serde_json::to_value(row).ok().and_then(|row| row.as_object().cloned()).unwrap_or_default()
    };
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        // A spreadsheet would run a name that starts like a formula.
        Value::String(text) => format!(
            "\"{}{}\"",
            if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" },
            text.replace('"', "\"\"")
        ),
        other => other.to_string(),
    };
    let header = fields(&report.total).keys().cloned().collect::<Vec<_>>().join(",");
    [header]
        .into_iter()
        .chain(report.rows.iter().map(|row| fields(row).values().map(cell).collect::<Vec<_>>().join(",")))
        .collect()
}
