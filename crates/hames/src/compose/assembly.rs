//! Builds the rows into a lineup, at a session's start and again when its parts change.

use std::path::PathBuf;
use std::sync::Arc;

use hames_agent::team::Narrowing;
use hames_bridge::plugins::Faults;
use hames_kernel::parts::{Compactor, Context, Driver, Models, Observer, Parts, Policy};
use hames_kernel::{Assembler, Delegation, Exposure, Lineup, State, Toolbox};
use hames_protocol::methods::{PartRow, PartsChange};
use hames_protocol::{Hash, Values};
use hames_server::SharedSetup;

use crate::compose::kept::{self, MAX_PATCHES};
use crate::compose::wiring::Carried;
use crate::compose::{misfit, needed};
use crate::factories::agents;
use crate::factories::{builtins, routing};
use crate::{Part, Row, Runtime, Wiring};

/// These hold a session's log, jobs and copies, so they stay for as long as it is open.
const FIXED: [&str; 3] = ["store", "env", "checkpoints"];

/// A row with what was made of it.
#[derive(Clone)]
pub struct Built {
    pub row: PartRow,
    /// Covers all that the part was made from.
    mark: Hash,
    pub part: Option<Part>,
}

impl Runtime {
    fn shown(row: &Row, wiring: &Wiring) -> Result<Built, String> {
        let enabled = row.enabled.unwrap_or_else(|| builtins::is_enabled(&row.id, wiring));
        let chain = if enabled { wiring.chain(row)? } else { vec![row.clone()] };
        let is_bundles = |origin: &str| origin.contains(crate::packages::MANIFEST);
        let last = chain.last().filter(|last| enabled && is_bundles(&last.origin));
        if let Some((last, (lost, _))) =
            last.and_then(|last| Some((last, last.beneath.first().filter(|(_, origin)| is_bundles(origin))?)))
        {
            let notice = format!(
                "two plugins want `parts.{}`: it uses {} and not {lost}; set its `use` to choose",
                row.id, last.implementation
            );
            wiring.notices.borrow_mut().push(notice);
        }
        let uses = Vec::from_iter(chain.into_iter().map(|row| row.implementation));
        let packages = wiring.packages.iter().filter(|package| {
            uses.iter().any(|used| {
                used.split_once('/').map_or(package.contents.feeds(used), |(name, _)| name == package.name())
            })
        });
        let hashes: String = packages.map(|package| package.hash.to_string()).collect();
        // Hooks hold on to the MCP servers.
        let servers = wiring.table.whole().filter(|(key, _)| {
            uses.last().is_some_and(|used| used == "hooks") && key.starts_with("parts.tool.mcp.")
        });
        let mark = Hash::of(format!(
            "{:?}",
            (
                enabled,
                &uses,
                &hashes,
                row.values(),
                Vec::from_iter(servers),
                (row.id == agents::ROW).then(|| wiring.workers.borrow())
            )
        ));
        let row = PartRow {
            id: row.id.clone(),
            implementation: row.implementation.clone(),
            source: row.origin.clone(),
            enabled,
            wraps: uses[1..].into(),
            hash: (!hashes.is_empty()).then(|| Hash::of(hashes)),
            settings: row.shown.clone(),
        };
        Ok(Built { row, mark, part: None })
    }

    /// Builds each row that is in use and `is_wanted`, unless `before` has it unchanged.
    pub(crate) fn build_all(
        &self,
        rows: &[Row],
        wiring: &Wiring,
        before: &[Built],
        is_wanted: impl Fn(&Row) -> bool,
    ) -> Result<Vec<Built>, String> {
        let (mut all, mut order) = (Vec::new(), Vec::from_iter(rows.iter().enumerate()));
        order.sort_by_key(|(_, row)| row.id == agents::ROW);
        for (at, row) in order {
            let (mut built, old) =
                (Self::shown(row, wiring)?, before.iter().find(|old| old.row.id == row.id));
            match old {
                Some(old) if old.mark == built.mark => built.part = old.part.clone(),
                Some(old) if FIXED.contains(&&*row.id) => {
                    wiring
                        .notices
                        .borrow_mut()
                        .push(format!("`parts.{}` changes only when the session is opened again", row.id));
                    built = old.clone();
                }
                _ if built.row.enabled && is_wanted(row) => built.part = Some(self.build(row, wiring)?),
                _ if !built.row.enabled => crate::service::schema::check_keys(row)?,
                _ => {}
            }
            match &built.part {
                Some(Part::Env(env)) if row.id == "env" => drop(wiring.admit_env(env.clone())?),
                Some(Part::Model(model)) if row.id == "model" => drop(wiring.model.set(model.clone())),
                Some(Part::Worker(worker)) => wiring
                    .workers
                    .borrow_mut()
                    .push((row.id.trim_start_matches("worker.").into(), worker.description())),
                _ => {}
            }
            all.push((at, built));
        }
        all.sort_by_key(|(at, _)| *at);
        Ok(all.into_iter().map(|(_, built)| built).collect())
    }
}

/// What a session's present lineup was made from.
#[derive(Clone)]
pub struct Assembly {
    pub runtime: Runtime,
    pub setup: SharedSetup,
    pub carried: Carried,
    pub built: Vec<Built>,
    /// Managed policy's own parts.
    pub ceilings: Vec<(String, Arc<dyn Policy>)>,
    pub handovers: Vec<Arc<dyn Observer>>,
    /// The notices that the person has had.
    pub told: Vec<String>,
    /// In an agent that works for another: its role, and those of the agents above it.
    pub roles: Vec<Arc<Narrowing>>,
    /// The copy of the project that it works in.
    pub worktree: Option<PathBuf>,
    /// The one environment of all agents here that only read.
    pub reading: Arc<parking_lot::Mutex<Option<Built>>>,
}

/// The parts by their kinds.
pub struct Fitted {
    driver: Arc<dyn Driver>,
    compactor: Option<Arc<dyn Compactor>>,
    tools: Toolbox,
    contexts: Vec<Arc<dyn Context>>,
    policies: Vec<(String, Arc<dyn Policy>)>,
    observers: Vec<Arc<dyn Observer>>,
}

impl Assembly {
    pub fn fit(rows: &[Row], built: &[Built], wiring: &Wiring) -> Result<Fitted, String> {
        let (mut driver, mut compactor, mut has_source) = (None, None, false);
        let (mut tools, mut contexts) = (Toolbox::default(), Vec::new());
        let (mut policies, mut observers) = (Vec::new(), Vec::new());
        for (row, part) in rows.iter().zip(built).filter_map(|(row, built)| Some((row, built.part.clone()?)))
        {
            let kind = row.id.split_inclusive('.').next().unwrap_or_default();
            let (any, parts) = match part {
                Part::Several(parts) => (kind.ends_with('.'), parts),
                part => (false, vec![part]),
            };
            for part in parts {
                let is = |wanted: &str| any || kind == wanted;
                match part {
                    Part::Store(_) if kind == "store" => {}
                    Part::Env(_) if kind == "env" => {}
                    Part::Model(_) if kind == "model" => {}
                    Part::Checkpoints(_) if kind == "checkpoints" => {}
                    Part::Driver(part) if kind == "driver" => driver = Some(part),
                    Part::Compactor(part) if kind == "compactor" => compactor = Some(part),
                    Part::Context(part) if is("context.") || kind == "command." => contexts.push(part),
                    Part::Policy(part) if is("policy.") => policies.push((row.id.clone(), part)),
                    Part::Observer(part) if is("observer.") => observers.push(part),
                    Part::Worker(_) if kind == "worker." => {}
                    Part::Tools(part) if is("tool.") => {
                        tools.add_source(part);
                        has_source = true;
                    }
                    Part::Tool(part) if is("tool.") => {
                        // Without these two, a source's tools would be out of reach.
                        let leads_on =
                            has_source && matches!(&*row.id, "tool.tool_search" | "tool.tool_call");
                        // Whoever has set up roles expects them to be used.
                        let usual = if leads_on
                            || (row.id == agents::ROW
                                && wiring.has_roles.get()
                                && part.spec().name == "agent")
                        {
                            Exposure::Direct
                        } else {
                            builtins::exposure(
                                &row.id,
                                wiring.mode.get(),
                                wiring.model.get().map(|model| model.profile()),
                            )
                        };
                        tools.add(part, row.exposure.unwrap_or(usual))?;
                    }
                    _ => return Err(misfit(row)),
                }
            }
        }
        Ok(Fitted {
            driver: driver.ok_or_else(|| needed("driver"))?,
            compactor,
            tools,
            contexts,
            policies,
            observers,
        })
    }

    pub fn lineup(
        self,
        rows: &[Row],
        wiring: &Wiring,
        models: Option<Models>,
        kept: Values,
    ) -> Result<Lineup, String> {
        let Fitted { driver, compactor, tools, mut contexts, mut policies, mut observers } =
            Self::fit(rows, &self.built, wiring)?;
        policies.extend(self.ceilings.clone());
        observers.extend(self.handovers.clone());
        if !wiring.packages.is_empty() {
            contexts.extend([
                wiring.faults.clone() as Arc<dyn Context>,
                Arc::new(crate::packages::Listing(wiring.packages.clone())),
            ]);
        }
        let rows = self.built.iter().map(|built| built.row.clone()).collect();
        Ok(Lineup {
            driver,
            models,
            tools,
            contexts,
            compactor,
            policies,
            observers,
            rows,
            kept,
            assembler: Arc::new(self),
        })
    }
}

impl Assembler for Assembly {
    fn delegate(&self, delegation: &Delegation, models: &Models) -> Result<(Parts, Lineup), String> {
        self.delegated(delegation, models)
    }

    fn assemble(&self, state: &State, change: &PartsChange) -> Result<Lineup, String> {
        let (setup, mut carried) = (self.setup.lock().clone(), self.carried.clone());
        match change {
            PartsChange::Reload => {}
            PartsChange::Patch(_) if carried.patches.len() >= MAX_PATCHES => {
                return Err(format!(
                    "a session takes at most {MAX_PATCHES} patches; move them to the configuration"
                ));
            }
            PartsChange::Patch(patch) => carried.patches.push(kept::check_patch(patch)?),
            PartsChange::Rollback => drop(carried.patches.pop().ok_or("there is no patch to take back")?),
            _ => return Err("the parts cannot be changed in this way".into()),
        }
        let resumed = Some((state, self.runtime.known_model(state)));
        let (rows, wiring) = Wiring::resolve_again(
            &self.runtime,
            &setup,
            resumed,
            Some((&carried, *change == PartsChange::Reload)),
        )?;
        let built = self.runtime.build_all(&rows, &wiring, &self.built, |_| true)?;
        let mark =
            |all: &[Built], id: &str| all.iter().find(|built| built.row.id == id).map(|built| built.mark);
        let stays = |id: &str| mark(&built, id) == mark(&self.built, id);
        if let Some(servers) = carried.mcp.servers.get().filter(|_| stays("tool.mcp")) {
            let _another_row_may_have_some = wiring.mcp.servers.set(servers.clone());
        }
        let model = wiring.model.get().cloned().ok_or_else(|| needed("model"))?;
        let models = (!stays("model")).then(|| routing::models(model, &rows, &wiring)).transpose()?;
        let (news, mut told) = (Arc::new(Faults::default()), self.told.clone());
        for notice in wiring.notices.take().into_iter().filter(|notice| !self.told.contains(notice)) {
            news.add(notice.clone());
            told.push(notice);
        }
        let next = Self { carried: wiring.carried(), built, told, ..self.clone() };
        let mut lineup = next.lineup(&rows, &wiring, models, [wiring.kept_patches()].into())?;
        lineup.contexts.push(news);
        Ok(lineup)
    }
}
