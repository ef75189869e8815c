//! What a seed decides before a run begins. Each kind of trouble is left out of many runs, so that the
//! others get far.

use std::time::Duration;

use fastrand::Rng;
use hames_kernel::TreeLimits;
use hames_kernel::parts::{Limits, Weights};
use hames_policy::Mode;
use hames_protocol::Budget;

use crate::provider::NANOS_PER_TOKEN;

const MANY_STEPS: u64 = 1_000;
const LONG: Duration = Duration::from_secs(8 * 3_600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    /// The process dies with so many events of an append written.
    Kill { kept: usize },
    /// Each log also loses some of what was not synced.
    PowerCut,
}

/// A part that breaks a guarantee on purpose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    UnloggedMessage,
    StoreNeverSyncs,
    GuardFailsOpen,
    StoreGrantsEveryClaim,
    PromptRewrittenOnResume,
    AgentForgetsItsParentsMode,
}

/// Chances, in percent.
#[derive(Clone, Debug, Default)]
pub struct Odds {
    /// At each append.
    pub crash: u32,
    pub full_disk: u32,
    /// At each claim on a budget, and at its end.
    pub full_accounts: u32,
    /// At each use of the store.
    pub slow_disk: u32,
    /// At each request.
    pub bad_reply: u32,
    /// At each call.
    pub agent: u32,
    pub bad_tool: u32,
    pub objection: u32,
    /// At each turn: it is a command, a single call or a compaction.
    pub errand: u32,
    /// At each restart: the log comes to another installation.
    pub move_house: u32,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub odds: Odds,
    pub turns: u32,
    /// How many replies make calls.
    pub work: u32,
    /// How often the person steers, interrupts or leaves.
    pub whims: u32,
    pub headless: bool,
    pub mode: Mode,
    pub limits: Limits,
    pub tree: TreeLimits,
    pub window: Option<u64>,
    pub careless_driver: bool,
    /// A hook approves all that a hook may.
    pub hook_approves: bool,
    /// By the append's number.
    pub crash_at: Option<(usize, Crash)>,
    /// That number, and how many appends fail from there on.
    pub full_at: Option<(usize, usize)>,
    pub sabotage: Option<Sabotage>,
}

impl Scenario {
    /// One turn in which nothing goes wrong.
    pub fn quiet(seed: u64) -> Self {
        Self {
            seed,
            odds: Odds::default(),
            turns: 1,
            work: 2,
            whims: 0,
            headless: false,
            mode: Mode::Auto,
            limits: Limits {
                steps: MANY_STEPS,
                time: LONG,
                budget: Budget::default(),
                ceiling: Budget::default(),
                weights: Weights { uncached_input: 1.0, cached_input: 1.0, output: 1.0 },
                daily: None,
                utc_offset: 0,
            },
            tree: TreeLimits { count: 8, depth: 2, parallel: 4 },
            window: None,
            careless_driver: false,
            hook_approves: false,
            crash_at: None,
            full_at: None,
            sabotage: None,
        }
    }

    pub fn random(seed: u64) -> Self {
        let (mut rng, quiet) = (Rng::with_seed(seed), Self::quiet(seed));
        // In `share` percent of the runs a number up to `most`, and otherwise 0.
        let mut some = |share: u32, most: u32| if rng.u32(..100) < share { rng.u32(1..=most) } else { 0 };
        let odds = Odds {
            crash: some(60, 8),
            full_disk: some(25, 5),
            full_accounts: some(10, 15),
            slow_disk: some(40, 60),
            bad_reply: some(40, 40),
            agent: some(50, 60),
            bad_tool: some(40, 50),
            objection: some(50, 50),
            errand: some(25, 70),
            move_house: some(20, 100),
        };
        let mut cap = |share, least: u64, range| {
            Some(some(share, range)).filter(|more| *more > 0).map(|more| least + u64::from(more))
        };
        let budget = Budget {
            tokens: cap(25, 300, 3_000),
            nanos: cap(15, 500, 4_000).map(|tokens| tokens * NANOS_PER_TOKEN),
        };
        let limits = Limits {
            steps: cap(15, 0, 6).unwrap_or(MANY_STEPS),
            time: cap(5, 0, 300).map_or(LONG, Duration::from_millis),
            budget,
            ..quiet.limits
        };
        let window = cap(15, 500, 600);
        Self {
            odds,
            limits,
            window,
            turns: 1 + some(40, 2),
            work: some(100, 6),
            whims: some(40, 4),
            headless: some(15, 1) > 0,
            mode: [Mode::Auto, Mode::Ask, Mode::Ask, Mode::Plan][some(40, 3) as usize],
            tree: TreeLimits {
                count: some(100, 6).into(),
                depth: some(100, 3),
                parallel: some(100, 3) as usize,
            },
            careless_driver: some(15, 1) > 0,
            hook_approves: some(20, 1) > 0,
            ..quiet
        }
    }

    /// Whether a cap may stop even a turn in which nothing goes wrong.
    pub fn is_capped(&self) -> bool {
        self.limits != Self::quiet(0).limits || self.window.is_some()
    }
}
