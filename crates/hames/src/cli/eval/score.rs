//! From trials to figures.

use std::collections::BTreeMap;

use serde::Serialize;

use super::results::{Record, Verdict};

/// The normal quantile for 95%.
const Z: f64 = 1.959_964;

/// How one model did with one profile. Errors enter no figure but their own.
#[derive(Serialize)]
pub struct Score<'a> {
    pub model: &'a str,
    pub profile: &'a str,
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
    pub not_run: usize,
    pub success_rate: Option<f64>,
    pub interval: Option<(f64, f64)>,
    pub cost_usd: Option<f64>,
    pub cost_per_accepted_usd: Option<f64>,
    pub tokens_per_accepted: Option<u64>,
    /// Each task's passes, and its trials that have a verdict.
    #[serde(skip)]
    pub tasks: BTreeMap<&'a str, (u32, u32)>,
}

impl<'a> Score<'a> {
    pub fn new(model: &'a str, profile: &'a str, all: &'a [Record], planned: usize) -> Self {
        let own = all.iter().filter(|record| record.model == model && record.profile == profile);
        let (errors, judged): (Vec<_>, Vec<_>) = own.partition(|record| record.verdict == Verdict::Error);
        let mut tasks = BTreeMap::<_, (u32, u32)>::new();
        for record in &judged {
            let (passes, trials) = tasks.entry(record.task.as_str()).or_default();
            (*passes, *trials) = (*passes + u32::from(record.verdict == Verdict::Passed), *trials + 1);
        }
        let passed = judged.iter().filter(|record| record.verdict == Verdict::Passed).count();
        let cost_usd = judged.iter().try_fold(0.0, |sum, record| Some(sum + record.cost_usd?));
        let tokens = judged.iter().map(|record| record.usage.all_input().saturating_add(record.usage.output));
        let (success_rate, interval) = rate(&Vec::from_iter(tasks.values().copied())).unzip();
        Self {
            model,
            profile,
            passed,
            failed: judged.len() - passed,
            errors: errors.len(),
            not_run: planned.saturating_sub(judged.len() + errors.len()),
            success_rate,
            interval,
            cost_usd,
            cost_per_accepted_usd: cost_usd.filter(|_| passed > 0).map(|cost| cost / passed as f64),
            tokens_per_accepted: tokens.fold(0, u64::saturating_add).checked_div(passed as u64),
            tasks,
        }
    }
}

/// The mean of the tasks' rates, and its Wilson interval.
///
/// Repeats of a task tend to agree, so they are not independent trials. The sample's size is therefore the
/// number of independent trials that would vary as much: from the number of tasks to that of all trials.
fn rate(tasks: &[(u32, u32)]) -> Option<(f64, (f64, f64))> {
    let count = Some(tasks.len() as f64).filter(|count| *count > 0.0)?;
    let rates = tasks.iter().map(|(passes, trials)| f64::from(*passes) / f64::from(*trials));
    let trials: f64 = tasks.iter().map(|(_, trials)| f64::from(*trials)).sum();
    let mean = rates.clone().sum::<f64>() / count;
    let spread = mean * (1.0 - mean);
    let size = if count == 1.0 {
        trials
    } else if spread == 0.0 {
        count
    } else {
        let variance = rates.map(|rate| (rate - mean).powi(2)).sum::<f64>() / (count * (count - 1.0));
        (spread / variance).clamp(count, trials)
    };
    let pull = Z * Z / size;
    let (centre, half) = (mean + pull / 2.0, (pull * (spread + pull / 4.0)).sqrt());
    let bound = |value: f64| (value / (1.0 + pull)).clamp(0.0, 1.0);
    Some((mean, (bound(centre - half), bound(centre + half))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval(tasks: &[(u32, u32)]) -> String {
        let (_, (low, high)) = rate(tasks).unwrap();
        format!("{low:.4} {high:.4}")
    }

    #[test]
    fn single_trials_get_wilsons_interval() {
        // As SciPy's `binomtest(k, n).proportion_ci(method="wilson")` has them.
        let tasks =
            |passes: u32, count: u32| Vec::from_iter((0..count).map(|at| (u32::from(at < passes), 1)));
        assert_eq!(interval(&tasks(81, 263)), "0.2553 0.3662");
        assert_eq!(interval(&tasks(0, 20)), "0.0000 0.1611");
        assert_eq!(interval(&tasks(20, 20)), "0.8389 1.0000");
        assert_eq!(interval(&[(1, 29)]), "0.0061 0.1718");
    }

    #[test]
    fn repeats_narrow_the_interval_only_if_they_disagree() {
        let once = interval(&[(1, 1), (1, 1), (0, 1), (0, 1)]);
        assert_eq!(interval(&[(50, 50), (50, 50), (0, 50), (0, 50)]), once);
        assert_eq!(interval(&[(50, 50); 4]), interval(&[(1, 1); 4]));
        assert_eq!(interval(&[(25, 50); 4]), interval(&[(100, 200)]));
    }

    #[test]
    fn a_task_with_more_trials_weighs_no_more() {
        assert_eq!(rate(&[(9, 9), (0, 1)]).unwrap().0, 0.5);
        assert_eq!(rate(&[]), None);
    }
}
