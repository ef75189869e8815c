//! A package's program, in a sandbox of its own with the rights of its manifest.

use std::fs;
use std::sync::Arc;

use hames_bridge::plugins::{self, Description, Kind, Plugin};
use hames_kernel::parts::Program;
use hames_policy::Mode;
use serde_json::json;

use super::{Package, Standing, sdk};
use crate::Wiring;
use crate::factories::cell::{Cell, Launchers};

impl Package {
    fn new_plugin(&self, wiring: &Wiring) -> Result<Plugin, String> {
        // It holds the cache and the SDKs.
        let plugins = self.entry.ancestors().nth(3).unwrap_or(&self.entry).to_owned();
        let [python, node] = sdk::folders(&plugins);
        let cell = Cell {
            home: self.data.clone(),
            state: plugins.join("state").join(self.name()),
            readable: vec![python.clone(), node, self.root()],
            rights: self.manifest.rights.clone(),
            variables: self.manifest.variables.clone(),
            judges: if let Standing::Managed(at) = self.standing { at } else { usize::MAX },
            prepare: Arc::new(move || {
                sdk::provide(&plugins)
                    .map_err(|error| format!("cannot write in {}: {error}", plugins.display()))
            }),
        };
        let (Launchers { usual, planning }, mode) =
            (cell.launchers(&format!("the plugin {}", self.name()), wiring)?, wiring.mode.clone());
        let launchers: plugins::Launchers = Box::new(move |kind| {
            // The log is written in plan mode too.
            if mode.get() == Mode::Plan && !matches!(kind, Kind::Store | Kind::Observer) {
                planning.clone()
            } else {
                usual.clone()
            }
        });
        let variables = cell
            .credentials(wiring)
            .into_iter()
            .chain([("PYTHONPATH".into(), python.display().to_string())])
            .collect();
        let logging = ["sh", "-c", r#"exec "$@" 2>>"$0""#]
            .map(String::from)
            .into_iter()
            .chain([self.test_log().display().to_string()]);
        let command = logging
            .filter(|_| wiring.setup.entry == super::TEST)
            .chain(self.manifest.command.clone())
            .collect();
        let program = Program { command, folder: self.root(), variables, input: None };
        let [folder, project, data] =
            [&wiring.folder, &wiring.project, &self.data].map(|path| path.to_string_lossy());
        let places = json!({"folder": folder, "project": project, "data": data});
        Ok(Plugin::new(
            self.name(),
            program,
            places,
            launchers,
            wiring.ground()?.secrets.clone(),
            wiring.faults.clone(),
        ))
    }

    pub(crate) fn plugin(&self, wiring: &Wiring) -> Result<Arc<Plugin>, String> {
        if let Some(plugin) = self.plugin.get() {
            return Ok(plugin.clone());
        }
        let plugin = self.new_plugin(wiring)?;
        Ok(self.plugin.get_or_init(|| plugin.into()).clone())
    }

    /// Its parts. The program is asked once for each hash, so that no later start has to run it.
    pub(crate) fn describe(&self, wiring: &Wiring) -> Result<&Description, String> {
        let file = self.entry.join(format!("parts-{}.json", plugins::VERSION));
        let ask = || {
            if self.manifest.command.is_empty() {
                return Ok(Description { parts: Vec::new() });
            }
            let plugin = self.new_plugin(wiring)?;
            // Rows are resolved without a runtime, or on the one thread of one.
            let asking = std::thread::spawn(move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.map_err(|error| error.to_string())?.block_on(async move { plugin.describe().await })
            });
            let description = asking
                .join()
                .map_err(|_| format!("cannot ask the plugin {} for its parts", self.name()))??;
            let _otherwise_it_is_asked_again =
                hames_models::replace_file(&file, json!(description).to_string().as_bytes());
            Ok(description)
        };
        let kept = || serde_json::from_slice(&fs::read(&file).ok()?).ok();
        self.description.get_or_init(|| kept().map_or_else(ask, Ok)).as_ref().map_err(String::clone)
    }
}
