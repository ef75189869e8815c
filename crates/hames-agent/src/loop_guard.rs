//! Notices a model that goes in circles: the same calls, with the same results, over and over.

use hames_kernel::{Halt, Turn};

/// For a cycle of one, two and three steps: the run of steps at which the model is nudged.
const NUDGE_AT: [usize; 3] = [5, 6, 9];
/// It is stopped if it then goes round this many more times.
const GRACE_ROUNDS: usize = 2;

#[derive(Debug, PartialEq)]
enum Verdict {
    Fine,
    Nudge,
    Stop { steps: usize },
}

fn judge<T: PartialEq>(recent: &[T]) -> Verdict {
    for (cycle, nudge_at) in (1..).zip(NUDGE_AT) {
        let repeats = recent
            .iter()
            .rev()
            .zip(recent.iter().rev().skip(cycle))
            .take_while(|(step, earlier)| step == earlier)
            .count();
        match repeats + cycle {
            steps if steps >= nudge_at + GRACE_ROUNDS * cycle => return Verdict::Stop { steps },
            steps if steps == nudge_at => return Verdict::Nudge,
            // A run of one step is also a run of two, and has had its nudge.
            steps if steps > nudge_at => break,
            _ => {}
        }
    }
    Verdict::Fine
}

pub async fn check(turn: &Turn) -> Result<(), Halt> {
    match judge(&turn.state().recent) {
        Verdict::Fine => Ok(()),
        Verdict::Nudge => turn.add_note("loop", "You keep making the same calls and getting the same results. Try another way, or stop and report what blocks you.").await,
        Verdict::Stop { steps } => Err(Halt::Limit(format!(
            "stopped by the loop guard: {steps} steps in a row repeated the same calls with the same results, though the model was told; go on with --continue and a hint"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict after each step, where a letter stands for a step's calls and results.
    fn verdicts(steps: &str) -> String {
        let sign = |end| match judge(&steps.as_bytes()[..end]) {
            Verdict::Fine => '.',
            Verdict::Nudge => 'n',
            Verdict::Stop { .. } => 'S',
        };
        (1..=steps.len()).map(sign).collect()
    }

    #[test]
    fn a_cycle_is_nudged_once_and_then_stopped() {
        assert_eq!(verdicts("xaaaaaaa"), ".....n.S");
        assert_eq!(verdicts("ababababab"), ".....n...S");
        assert_eq!(verdicts("abcabcabcabcabc"), "........n.....S");
    }

    #[test]
    fn progress_is_left_alone() {
        assert_eq!(verdicts("aaaabaaaac"), "..........");
        assert_eq!(verdicts("tatbtctdtetftg"), "..............");
        assert_eq!(verdicts("aaaaabcd"), "....n...");
    }
}
