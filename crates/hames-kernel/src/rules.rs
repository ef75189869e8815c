//! What a rule's pattern covers. Commands are matched by the policy that parses them.

use std::net::IpAddr;
use std::path::Path;

use hames_protocol::{Rule, RuleKind};
use ipnet::IpNet;

/// The rules that a user, a project and managed policy have written.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// What needs no approval, and what the sandbox lets through.
    pub allow: Vec<Rule>,
    /// What a person must approve each time.
    pub ask: Vec<Rule>,
    /// What never happens.
    pub deny: Vec<Rule>,
}

/// Whether `text` is `pattern`, in which `*` stands for any characters.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inside.is_some_and(|inside| {
        middle.split('*').try_fold(inside, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
    })
}

/// Whether `path` is, or lies in, what `pattern` names. `**` stands for any folders.
pub fn path_matches(pattern: &Path, path: &Path) -> bool {
    let wanted: Vec<_> = pattern.iter().map(|name| name.to_string_lossy()).collect();
    // Each number says how many of the pattern's names can have been matched so far.
    let mut reached = vec![0];
    for name in path.iter().map(|name| Some(name.to_string_lossy())).chain([None]) {
        for (at, part) in wanted.iter().enumerate() {
            if part == "**" && reached.contains(&at) && !reached.contains(&(at + 1)) {
                reached.push(at + 1);
            }
        }
        let (false, Some(name)) = (reached.contains(&wanted.len()), name) else { break };
        let step = |at: usize| {
            if wanted[at] == "**" { Some(at) } else { wildcard(&wanted[at], &name).then_some(at + 1) }
        };
        reached = reached.into_iter().filter_map(step).collect();
        reached.sort_unstable();
        reached.dedup();
    }
    reached.contains(&wanted.len())
}

fn host_and_port(text: &str) -> (&str, Option<&str>) {
    let split = text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    let (host, port) = split.map_or((text, None), |(host, port)| (host, Some(port)));
    (host.trim_matches(['[', ']']).trim_end_matches('.'), port)
}

fn host_matches(pattern: &str, target: &str, any_port: bool) -> bool {
    let ((pattern, ports), (host, port)) = (host_and_port(pattern), host_and_port(target));
    let port_fits = match ports {
        Some(ports) => wildcard(ports, port.unwrap_or("443")) || (port.is_none() && ports == "80"),
        None => any_port || port.is_none_or(|port| port == "80" || port == "443"),
    };
    let range = pattern.parse::<IpNet>().ok().or_else(|| pattern.parse::<IpAddr>().ok().map(IpNet::from));
    port_fits
        && match (range, host.parse::<IpAddr>()) {
            (Some(range), Ok(address)) => range.contains(&address.to_canonical()),
            // `host(*)` opens the internet, and not the networks around this machine.
            (None, Ok(_)) if !any_port => false,
            _ => wildcard(pattern, host),
        }
}

fn matches(rule: &Rule, need: &Rule, any_port: bool) -> bool {
    match (rule.path().zip(need.path()), rule.kind) {
        (Some((pattern, path)), _) => path_matches(pattern, path),
        (_, RuleKind::Host) => host_matches(&rule.pattern, &need.pattern, any_port),
        (_, RuleKind::Tool | RuleKind::Port) => wildcard(&rule.pattern, &need.pattern),
        _ => matches!(&*rule.pattern, "" | "*") || rule.pattern == need.pattern,
    }
}

/// Whether allowing `rule` allows `need`. Who may write may read; a host without a port means 80 and 443.
pub fn allows(rule: &Rule, need: &Rule) -> bool {
    (rule.kind == need.kind || (rule.kind, need.kind) == (RuleKind::Write, RuleKind::Read))
        && matches(rule, need, false)
}

/// Whether restricting `rule` restricts `need`. Who may not read may not write or connect; a host means all its ports.
pub fn restricts(rule: &Rule, need: &Rule) -> bool {
    (rule.kind == need.kind || (rule.kind == RuleKind::Read && need.path().is_some()))
        && matches(rule, need, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_what_it_names_and_nothing_that_only_looks_like_it() {
        for (rule, need, allowed, restricted) in [
            ("write(/a/b)", "write(/a/b/c)", true, true),
            ("write(/a/b)", "write(/a/bc)", false, false),
            ("write(/a/b)", "read(/a/b)", true, false),
            ("read(/a/b)", "write(/a/b)", false, true),
            ("read(/p/**/.env)", "read(/p/.env)", true, true),
            ("read(/p/**/.env)", "read(/p/x/y/.env/z)", true, true),
            ("read(/p/**/.env)", "read(/p/.env.example)", false, false),
            ("read(/p/*.pem)", "read(/p/x/k.pem)", false, false),
            ("read(/p/a*b*b)", "read(/p/ab)", false, false),
            ("read(/p/[id])", "read(/p/[id]/x)", true, true),
            ("host(*.Example.com)", "host(a.b.example.com.)", true, true),
            ("host(*.example.com)", "host(badexample.com)", false, false),
            ("host(example.com)", "host(example.com:22)", false, true),
            ("host(example.com:*)", "host(example.com:22)", true, true),
            ("host(*)", "host(10.0.0.1)", false, true),
            ("host(10.0.0.0/8)", "host([::ffff:10.1.2.3]:443)", true, true),
            ("host([fd00::1]:81)", "host([fd00:0::1]:81)", true, true),
            ("port(80)", "port(8080)", false, false),
            ("unsandboxed(git push)", "unsandboxed", false, false),
        ] {
            let (rule, need) = (rule.parse().unwrap(), need.parse().unwrap());
            assert_eq!(
                (allows(&rule, &need), restricts(&rule, &need)),
                (allowed, restricted),
                "{rule} {need}"
            );
        }
    }
}
