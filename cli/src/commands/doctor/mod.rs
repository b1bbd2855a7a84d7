//! `regatta doctor`: checks this machine's probe, sensors and engines.

mod machine;
mod trial;

use std::{path::Path, process::ExitCode, time::Duration};

use regatta_shared::doctor::{Check, Outcome, Report, Topic, Trials};

use self::trial::Runner;
use crate::{
    render::{Format, paragraph},
    signals,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta doctor
  regatta doctor --engine llama-cpp --model my.gguf --device each
  regatta doctor --json > report.json")]
pub(super) struct Args {
    /// Check only this engine. Repeat it for more. By default all that Regatta can start
    #[arg(long = "engine", value_delimiter = ',', value_name = "KIND")]
    engines: Vec<String>,
    /// A model file, folder or Hub reference to use in place of SmolLM2-135M-Instruct
    #[arg(long, value_name = "SOURCE")]
    model: Option<String>,
    /// Pin the engines to this GPU, or to `each` in turn. By default an engine chooses
    #[arg(long = "device", value_delimiter = ',', value_name = "ID")]
    devices: Vec<String>,
    /// How long each engine may take, with its downloads
    #[arg(long, default_value_t = 600, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_file = |path: &Path| Some(path.metadata().ok()?.is_file());
    let catalog = regatta_agent::catalog();
    let mut trials = Trials::new(&catalog, &args.engines, args.model, args.devices, is_file)?;
    let own_builds = crate::places::own_builds().and_then(|builds| builds.list());
    trials.own_engines = own_builds.into_iter().flatten().map(|build| build.engine).collect();
    let mut report = Report::default();
    match machine::survey().await {
        Ok(survey) => {
            trials.check_devices(&survey.hardware)?;
            report.checks = [survey.checks(), machine::check_folders()].concat();
            let [stop] = signals::stages()?;
            let timeout = Duration::from_secs(args.timeout.into());
            let runner = Runner { trials: &trials, survey: &survey, timeout, stop };
            if let Err(error) = runner.try_engines(&mut report.checks).await {
                let message = format!("cannot try the engines: {error:#}");
                report.checks.push(Check::new(Topic::Engine, Outcome::Failed, message));
            }
            report.hardware = Some(survey.hardware);
        }
        Err(error) => {
            let fix = "a GPU's driver may hang; see whether its own tool answers, and restart";
            let check = Check::new(Topic::Probe, Outcome::Failed, format!("{error:#}"));
            report.checks.push(check.with_fix(fix));
        }
    }
    args.format.print(&report.shareable(&machine::redactor()), || draw(&report))?;
    Ok(if report.status() == Outcome::Failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn draw(report: &Report) -> String {
    let subject = |check: &Check| check.engine.clone().unwrap_or(check.topic.to_string());
    let width = report.checks.iter().map(|check| subject(check).len()).max().unwrap_or(0);
    let mut page = String::new();
    for check in &report.checks {
        let lead = format!("{:8}  {:width$}  ", check.status, subject(check));
        page += &paragraph(&lead, &check.message);
        if let Some(fix) = &check.fix {
            page += &paragraph(&format!("{}fix: ", " ".repeat(lead.len())), fix);
        }
    }
    page + "\n" + &paragraph("", &report.summary())
}
