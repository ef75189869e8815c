//! The tree of agents, while any is at work.

use hames_protocol::{AgentState, AgentUpdated};

use super::text::{ACCENT, BOLD, DIM, PLAIN, Row, WARN, count, money, row};
use crate::state::App;

const SHOWN: usize = 8;

/// Each agent below its parent, with its depth.
pub fn in_order(all: &[AgentUpdated]) -> Vec<(usize, &AgentUpdated)> {
    let is_top = |agent: &&AgentUpdated| all.iter().all(|other| other.session != agent.parent);
    let (mut pending, mut ordered) =
        (Vec::from_iter(all.iter().rev().filter(is_top).map(|agent| (0, agent))), Vec::new());
    while let Some((depth, agent)) = pending.pop() {
        ordered.push((depth, agent));
        pending.extend(
            all.iter().rev().filter(|other| other.parent == agent.session).map(|child| (depth + 1, child)),
        );
    }
    ordered
}

pub fn figures(agent: &AgentUpdated) -> String {
    let tokens = format!("{} tokens", count(agent.usage.all_input().saturating_add(agent.usage.output)));
    agent
        .spend
        .dollars()
        .filter(|dollars| *dollars > 0.0)
        .map_or(tokens.clone(), |dollars| format!("{tokens} · {}", money(dollars)))
}

pub fn rows(app: &App) -> Vec<Row> {
    let all = app.status().filter(|_| app.is_working()).map_or(&[][..], |status| &status.agents);
    // Those that started before the oldest that is still at work are history.
    let Some(first) = all.iter().position(|agent| agent.state.is_active()) else { return Vec::new() };
    let (mut shown, active) =
        (in_order(&all[first..]), all.iter().filter(|agent| agent.state.is_active()).count());
    let total = shown.len();
    shown.retain(|(_, agent)| total <= SHOWN || agent.state.is_active());
    let line = |(depth, agent): &(usize, &AgentUpdated)| {
        let (mark, style) = match agent.state {
            AgentState::Working => ("○", ACCENT),
            AgentState::Waiting => ("?", WARN),
            AgentState::Done => ("✓", DIM),
            _ => ("✗", WARN),
        };
        let doing = if agent.detail.is_empty() { &agent.task } else { &agent.detail };
        let about = format!(" {} · {} · {}", agent.state.name(), figures(agent), doing.replace('\n', " "));
        row(&"  ".repeat(depth + 1), PLAIN)
            .and(mark, style)
            .and(" ", PLAIN)
            .and(&agent.name, BOLD)
            .and(&about, DIM)
            .clipped()
    };
    let foot =
        row(&format!("  {active} of {total} agents at work · /agents looks into, steers or stops one"), DIM)
            .clipped();
    shown.iter().take(SHOWN).map(line).chain([foot]).collect()
}
