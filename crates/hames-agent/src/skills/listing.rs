//! Fits the list of skills into its budget.

use hames_kernel::tokens;

/// A description that is shorter than this tells nothing.
const SHORTEST: usize = 40;

/// A line for each name and description, in about `budget` tokens. The longest descriptions are
/// shortened first, then all are left out, and at last names are.
pub fn fit(skills: &[(&str, &str)], budget: u64) -> String {
    let line = |(name, description): &(&str, &str), longest: usize| match longest {
        0 => format!("- {name}\n"),
        _ if description.len() <= longest => format!("- {name}: {description}\n"),
        _ => format!("- {name}: {}…\n", &description[..description.floor_char_boundary(longest)]),
    };
    let mut longest = skills.iter().map(|(_, description)| description.len()).max().unwrap_or(0);
    while longest > 0 && skills.iter().map(|skill| tokens(&line(skill, longest))).sum::<u64>() > budget {
        longest = Some(longest - longest / 8).filter(|longest| *longest >= SHORTEST).unwrap_or(0);
    }
    let mut used = 0;
    let lines = skills.iter().map(|skill| line(skill, longest)).take_while(|line| {
        used += tokens(line);
        used <= budget
    });
    let lines: Vec<_> = lines.collect();
    match skills.len() - lines.len() {
        0 => lines.concat(),
        more => format!("{}And {more} more. A word in place of a name finds them.\n", lines.concat()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

        #[test]
        fn the_list_keeps_to_its_budget_and_accounts_for_every_skill(skills in vec(("[a-z]{1,20}", "[aé ]{1,300}"), 0..30), budget in 0..1_500u64) {
            let skills: Vec<_> = skills.iter().map(|(name, description)| (&**name, &**description)).collect();
            let list = fit(&skills, budget);
            let (lines, rest) = list.split_once("And ").unwrap_or((&list, "0"));
            prop_assert!(tokens(lines) <= budget);
            prop_assert_eq!(lines.lines().count() + rest.split(' ').next().unwrap().parse::<usize>().unwrap(), skills.len());
        }
    }
}
