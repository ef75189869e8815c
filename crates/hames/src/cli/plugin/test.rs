//! `hames plugin test`.

use std::path::Path;

use hames::packages::{Cache, Package};
use hames::{Host, Runtime, conformance};
use hames_bridge::plugins::{Described, Kind};
use hames_protocol::methods::*;
use hames_protocol::{OnlyCall, TurnOptions};
use serde_json::{Value, json};

use super::installed::Installed;
use crate::cli::output::{print, progress};
use crate::cli::{Failure, host};

const NAME: &str = "hames plugin test";

fn with(mut setup: Setup, settings: &[(&str, Value)]) -> Setup {
    let settings = settings.iter().map(|(key, value)| Setting {
        key: (*key).into(),
        value: value.clone(),
        source: NAME.into(),
    });
    setup.settings.extend(settings);
    setup
}

pub async fn run(setup: Setup, target: &str, tool: Option<String>, arguments: &str) -> Result<(), Failure> {
    let arguments: Value = serde_json::from_str(arguments)
        .map_err(|error| Failure::usage(format!("the tool's arguments are not JSON: {error}")))?;
    let (host, folder) = (host::host(&setup)?, setup.folder.join(target));
    let (package, source) = if folder.is_dir() || target.contains('/') {
        let name = folder
            .canonicalize()
            .unwrap_or_default()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        (Cache::new(&host).take(&folder, Path::new(target), &name).map_err(Failure::usage)?, Some(folder))
    } else {
        (Installed::open(&setup)?.package(target)?, None)
    };
    if source.is_none() && !package.is_trusted() {
        return Err(Failure::usage(format!(
            "{target} is not trusted, so it runs nothing; read it with `hames plugin trust {target}`"
        )));
    }
    let (parts, rows) = Runtime::new(host.clone()).try_package(&setup, &package)?;
    print(&package.summary())?;
    let mut failed = 0;
    for part in &parts {
        let used = format!("{}/{}", package.name(), part.name);
        let ids = Vec::from_iter(
            rows.iter()
                .filter(|row| row.implementation == used || row.wraps.contains(&used))
                .map(|row| row.id.as_str()),
        );
        let place =
            if ids.is_empty() { "in no row".into() } else { format!("in parts.{}", ids.join(", parts.")) };
        print(&format!("ok    {} {used}, {place}", part.kind))?;
        if matches!(part.kind, Kind::Store | Kind::Env) {
            let report = suite(&host, &setup, &package, part).await?;
            for (check, outcome) in &report {
                print(
                    &outcome.as_ref().map_or_else(
                        |why| format!("FAIL    {check}: {why}"),
                        |()| format!("ok      {check}"),
                    ),
                )?;
            }
            let failures = report.iter().filter(|(_, outcome)| outcome.is_err()).count();
            package.set_passed(&part.name, failures == 0).map_err(Failure::failed)?;
            failed += failures;
        }
    }
    if failed > 0 {
        return Err(Failure::failed(format!(
            "{failed} of the checks failed, and what fails its suite cannot be used"
        )));
    }
    let Some(tool) = tool else { return Ok(()) };
    let _there_may_be_none = std::fs::remove_file(package.test_log());
    let called = call(with(setup, &[("plugins", json!(Vec::from_iter(source)))]), tool, arguments).await;
    let said = std::fs::read(package.test_log()).unwrap_or_default();
    String::from_utf8_lossy(&said).lines().for_each(progress);
    print(&called?)
}

/// With a data folder and a project of its own, so that the user's sessions and files are out of its reach.
async fn suite(
    host: &Host,
    setup: &Setup,
    package: &Package,
    part: &Described,
) -> Result<conformance::Report, Failure> {
    let scratch = tempfile::tempdir().map_err(Failure::failed)?;
    let root = scratch.path().canonicalize().map_err(Failure::failed)?;
    let (mut own, folder) = (host.clone(), root.join("project"));
    own.data_folder = root.join("data");
    std::fs::create_dir_all(folder.join(".git")).map_err(Failure::failed)?;
    let copy =
        Cache::new(&own).take(&package.root(), &package.root(), package.name()).map_err(Failure::failed)?;
    copy.set_passed(&part.name, true).map_err(Failure::failed)?;
    let (row, used) = (format!("parts.{}.use", part.kind), format!("{}/{}", package.name(), part.name));
    let setup = with(
        Setup { folder: folder.clone(), bare: true, ..setup.clone() },
        &[("plugins", json!([package.root()])), (&row, used.into())],
    );
    let runtime = Runtime::new(own);
    if part.kind == Kind::Store {
        return Ok(conformance::check_store(&*runtime.store(&setup)?).await);
    }
    let env = runtime.sandbox(&setup)?.env;
    let report = conformance::check_env(&*env, &folder).await;
    env.close().await;
    Ok(report)
}

async fn call(setup: Setup, tool: String, arguments: Value) -> Result<String, Failure> {
    let settings = [
        ("permissions.allow", format!("tool({tool})").into()),
        ("parts.store.use", "memory".into()),
        // No request is sent, so any model will do.
        ("model", "llamacpp/none".into()),
        ("parts.tool.mcp.enabled", false.into()),
    ];
    let mut setup = Setup { entry: hames::packages::TEST.into(), ..with(setup, &settings) };
    setup.env.remove("HAMES_URL");
    let (client, options) = (
        host::client(&setup)?,
        TurnOptions { call: Some(OnlyCall { tool, arguments }), ..TurnOptions::default() },
    );
    let session = client.call(CreateParams::new(setup)).await?.session;
    let started = client.call(StartParams::new(session.clone(), "").wait(true).options(options)).await;
    client.call(CloseParams::new(session)).await?;
    let (error, answer) = started?.ended.map(|ended| (ended.error, ended.answer)).unwrap_or_default();
    error.map_or(Ok(answer), |error| Err(Failure::failed(error)))
}
