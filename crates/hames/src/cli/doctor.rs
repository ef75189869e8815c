//! `hames doctor`: each thing that a task depends on, tried in turn.

use std::fs;

use hames_models::Catalogue;
use hames_protocol::{ModelProfile, Outcome};

use super::args::DoctorArgs;
use super::output::print;
use super::{Failure, aside, exec, host};

pub async fn run(args: DoctorArgs) -> Result<(), Failure> {
    let mut setup = host::setup(&args.config, &args.agent)?;
    // It examines this machine.
    setup.env.remove("HAMES_URL");
    let (place, runtime) = (host::host(&setup)?, host::runtime(&setup)?);
    let line = |mark: &str, what: &str, text: &str| print(&format!("{mark:<5}{what:<15}{text}"));
    let failed =
        |what: &str, failure: Failure| line("FAIL", what, "for the reason below").err().unwrap_or(failure);

    runtime.store(&setup).map_err(|error| failed("configuration", error.into()))?;
    let file = place.config_file.display();
    line(
        "ok",
        "configuration",
        &if place.config_file.exists() {
            file.to_string()
        } else {
            format!("the defaults; {file} would change them")
        },
    )?;
    let prepared = fs::create_dir_all(&place.data_folder)
        .and_then(|()| Ok(rustix::fs::access(&place.data_folder, rustix::fs::Access::WRITE_OK)?));
    prepared.map_err(|error| {
        failed(
            "data folder",
            Failure::failed(format!(
                "cannot write in {}: {error}; set HAMES_HOME",
                place.data_folder.display()
            )),
        )
    })?;
    line("ok", "data folder", &place.data_folder.display().to_string())?;
    line("ok", "catalogue", &format!("as of {}", Catalogue::open(&place.data_folder).date()))?;

    match runtime.sandbox(&setup).map_err(|error| failed("sandbox", error.into()))?.protection {
        Some(protection) => {
            line("ok", "sandbox", &format!("{:?}; `hames sandbox` says what it enforces", protection.backend))
        }
        None => line("note", "sandbox", "none on this machine is used"),
    }?;

    let (model, key) = runtime.model(&setup).map_err(|error| failed("model", error.into()))?;
    let ModelProfile { api, base_url, context_window, prices, .. } = &model;
    line("ok", "model", &format!("{}, by the API `{api}` at {base_url}", model.name()))?;
    line("ok", "key", &key.map_or("none is sent".into(), |place| format!("from {place}")))?;
    match context_window {
        Some(window) => line("ok", "window", &format!("{window} tokens")),
        None => line("note", "window", "unknown, so compaction waits for an overflow; set --context-window"),
    }?;
    match prices {
        Some(prices) => line(
            "ok",
            "prices",
            &format!("${} in and ${} out for a million tokens", prices.input, prices.output),
        ),
        None => line("note", "prices", "unknown, so there can be no cap in dollars; set parts.model.prices"),
    }?;
    if args.offline {
        return Ok(());
    }

    let settings =
        [("max_steps", 4.into()), ("fallback", serde_json::json!([])), ("parts.model.retries", 0.into())];
    let (session, ended) =
        aside::turn(setup, "doctor", &settings, "Read the file word.txt, and tell me the word in it.")
            .await?;
    if let Some(failure) = exec::failure(&ended).filter(|_| ended.outcome == Outcome::Provider) {
        return Err(failed("reply", failure));
    }
    if !ended.answer.to_lowercase().contains(aside::WORD) {
        let message = format!(
            "the model did not read a file and report it; it may be served without a template for tools, or be too weak. \
             `hames sessions show {session}` shows what it did"
        );
        return Err(failed("tool calls", Failure::failed(message)));
    }
    line("ok", "tool calls", "the model read a file and reported it")
}
