//! A rule reads back as it is written, denying it covers all that allowing it would, and the rules that are
//! offered for a command allow that command.
//!
//! The input is a rule, a second one, and a shell script, on lines of their own.
#![no_main]

#[path = "../../../crates/hames-policy/src/shell/mod.rs"]
mod shell;

use hames_kernel::rules::{allows, restricts};
use hames_protocol::Rule;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [rule, need, script] = Vec::from_iter(input.splitn(3, '\n'))[..] else { return };
    let (Ok(rule), Ok(need)) = (rule.parse::<Rule>(), need.parse::<Rule>()) else { return };
    assert_eq!(rule.to_string().parse().as_ref(), Ok(&rule));
    assert!(rule.kind != need.kind || !allows(&rule, &need) || restricts(&rule, &need));
    let script = shell::Script::parse(script);
    if shell::check_pattern(&rule.pattern).is_ok() {
        let _ = (script.is_restricted_by(&rule.pattern), script.lacks(&[&rule.pattern], false));
    }
    for exactly in [false, true] {
        let offered = script.lacks(&[], exactly).unwrap_or_default();
        let patterns = Vec::from_iter(offered.iter().map(String::as_str));
        assert!(patterns.is_empty() || script.lacks(&patterns, exactly).is_none(), "{patterns:?}");
    }
});
