//! Figures for Prometheus: this process's counters, and each tenant's standing from the database.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::fleet::{Fleet, query};

#[derive(Default)]
pub struct Metrics(Mutex<BTreeMap<(&'static str, String), u64>>);

impl Metrics {
    pub fn count(&self, name: &'static str, tenant: &str) {
        *self.0.lock().entry((name, tenant.into())).or_default() += 1;
    }
}

const STANDING: &str = "SELECT 'sessions_working', tenant, count(*) FROM fleet.sessions WHERE seat = 2 GROUP BY tenant
    UNION ALL SELECT 'sessions_queued', tenant, count(*) FROM fleet.sessions WHERE wants IS NOT NULL GROUP BY tenant
    UNION ALL SELECT 'oldest_request_seconds', tenant, extract(epoch FROM now() - min(made))::bigint
        FROM fleet.requests WHERE outcome IS NULL GROUP BY tenant";

async fn page(fleet: &Fleet, with_standing: bool) -> String {
    let mut page = format!("hames_database_up {}\n", u8::from(!fleet.database.is_down()));
    for ((name, tenant), count) in fleet.metrics.0.lock().iter() {
        let _ = writeln!(page, "hames_{name}_total{{tenant=\"{tenant}\"}} {count}");
    }
    if with_standing && !fleet.database.is_down() {
        for row in query!(fleet, STANDING).unwrap_or_default() {
            let (name, tenant, value): (&str, &str, i64) = (row.get(0), row.get(1), row.get(2));
            let _ = writeln!(page, "hames_{name}{{tenant=\"{tenant}\"}} {value}");
        }
    }
    page
}

pub async fn serve(fleet: Arc<Fleet>, listener: TcpListener, with_standing: bool) {
    let routes = Router::new().route("/metrics", get(async move || page(&fleet, with_standing).await));
    let _it_never_ends = axum::serve(listener, routes).await;
}
