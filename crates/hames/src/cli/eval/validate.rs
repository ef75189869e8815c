//! `hames eval --validate`: tests the tasks, with no model.

use serde_json::json;

use super::scratch::{Bench, Ran, Scratch};
use super::tasks::Task;
use crate::cli::Failure;
use crate::cli::output::{print_json, print_table};

pub async fn run(bench: &Bench, tasks: &[Task], json: bool) -> Result<(), Failure> {
    let mut found = Vec::new();
    for task in tasks {
        found.push((task, fault(bench, task).await?));
    }
    if json {
        let row = |(task, fault): &(&Task, _)| json!({"task": task.name, "has_solution": task.solution.is_some(), "fault": fault});
        print_json(&Vec::from_iter(found.iter().map(row)))?;
    } else {
        let row = |(task, fault): &(&Task, Option<String>)| {
            let sound =
                if task.solution.is_some() { "ok" } else { "fails untouched, and has no solution to try" };
            [task.name.clone(), fault.clone().unwrap_or(sound.into())]
        };
        print_table(["task", "check"], found.iter().map(row))?;
    }
    match found.iter().filter(|(_, fault)| fault.is_some()).count() {
        0 => Ok(()),
        count => Err(Failure::failed(format!("{count} task(s) cannot tell good work from bad; mend them"))),
    }
}

async fn fault(bench: &Bench, task: &Task) -> Result<Option<String>, Failure> {
    // The prompt stands in for the answer, so that repeating the question cannot pass.
    if Scratch::new(bench, task)?.judge(task, &task.prompt).await?.is_none() {
        return Ok(Some("passes untouched".into()));
    }
    let Some(solution) = &task.solution else { return Ok(None) };
    let scratch = Scratch::new(bench, task)?;
    let Ran { code, output } = scratch.run(solution, "", task.check_seconds).await?;
    let fault = if code == Some(0) {
        scratch.judge(task, output.trim_end()).await?.map(|no| {
            format!("rejects the solution: {}\nANSWER={:?}\n{}", no.reason, output.trim_end(), no.output)
        })
    } else {
        Some(format!("the solution itself fails\n{output}"))
    };
    Ok(fault.map(|fault| fault.trim_end().into()))
}
