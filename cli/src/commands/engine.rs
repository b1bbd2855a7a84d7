//! `regatta engine`: registers the user's own engine builds.

use std::path::PathBuf;

use regatta_agent::OwnBuild;
use regatta_shared::base::text::Invalid;
use serde_json::json;

use crate::{
    places,
    render::{self, Format, Table},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Register your own build. On this machine, plans that name no version then use that build
    #[command(
        after_help = "Example: regatta engine add sycl ~/llama.cpp/build --env-script /opt/intel/oneapi/setvars.sh"
    )]
    Add {
        /// The name that plans use, in `build = "NAME"`
        name: String,
        /// llama-server, ollama, litert-lm, mlx_lm, vllm or sglang, or a folder or Python environment that contains the program
        path: PathBuf,
        /// A bash script that sets the variables that the build needs
        #[arg(long, value_name = "FILE")]
        env_script: Option<PathBuf>,
        /// The engine's kind, if the program's file name does not show it
        #[arg(long)]
        kind: Option<String>,
        /// The build is for Android phones: a folder with litert_lm_advanced_main or llama-server, and its libraries
        #[arg(long, conflicts_with_all = ["env_script", "kind"])]
        adb: bool,
    },
    /// List the builds that were added on this machine
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Unregister a build. Its files are not deleted
    Remove { name: String },
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    let builds = places::own_builds()?;
    match command {
        Command::Add { name, path, adb: true, .. } => {
            let build = OwnBuild::find_for_android(&name, &path)?;
            let message = format!("Added {name}: {} for Android", build.engine);
            builds.add(build)?;
            render::print(&render::safe(&message))
        }
        Command::Add { name, path, env_script, kind, adb: false } => {
            let build = OwnBuild::find(&name, &path, kind.as_deref(), env_script.as_deref())?;
            let version = build.try_out().await.map_err(|error| Invalid(format!("{error:#}")))?;
            let message = format!(
                "Added {name}: {} {}",
                build.engine,
                version.as_deref().unwrap_or("of unknown version")
            );
            builds.add(build)?;
            render::print(&render::safe(&message))
        }
        Command::List { format } => {
            let builds = builds.list()?;
            format.print(&json!({"builds": builds}), || draw(&builds))
        }
        Command::Remove { name } => builds.remove(&name),
    }
}

fn draw(builds: &[OwnBuild]) -> String {
    if builds.is_empty() {
        return "No build has been added. `regatta engine add NAME PATH` adds one.".to_owned();
    }
    let mut table = Table::new("<<<<");
    table.row(["name", "engine", "program", "environment script"]);
    for OwnBuild { name, engine, path, env_script, android } in builds {
        let engine = if *android { format!("{engine} for Android") } else { engine.clone() };
        let script = env_script.as_ref().map(|script| script.display().to_string());
        table.row([name, &engine, &path.display().to_string(), &script.unwrap_or_default()]);
    }
    table.draw()
}
