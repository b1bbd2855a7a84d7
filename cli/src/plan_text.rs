//! Reads a plan's text from a file or from the binary, and applies `--set` to it.

use std::{
    fs::File,
    io::{Read as _, Write as _},
    path::{Path, PathBuf},
};

use regatta_shared::{
    base::{limits, text::Invalid},
    plan::{self, Edit, Plan, shipped::Shipped},
};

use crate::failure;

#[derive(Clone)]
pub(crate) struct PlanText {
    /// The file's path or the shipped plan's name, for messages.
    pub(crate) origin: String,
    pub(crate) text: String,
    /// The plan's relative paths start here.
    pub(crate) folder: PathBuf,
}

/// The `--set` flag, which every command that takes a plan has.
#[derive(clap::Args)]
pub(crate) struct Edits {
    /// Override a key, as in workload.requests=8 or model=FILE. An empty value removes the key
    #[arg(long = "set", value_name = "KEY=VALUE")]
    edits: Vec<Edit>,
}

impl PlanText {
    pub(crate) fn of_shipped(plan: &Shipped) -> Self {
        Self { origin: plan.name.into(), text: plan.text.into(), folder: ".".into() }
    }

    /// Reads the file. If there is no such file, uses the shipped plan of that name.
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let origin = path.display().to_string();
        let hint = match Shipped::named(&origin) {
            Ok(plan) if !path.is_file() => return Ok(Self::of_shipped(plan)),
            _ if origin.contains(['.', '/']) => "",
            _ => "; `regatta plans` lists the built-in plans",
        };
        let mut bytes = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(limits::PLAN_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| Invalid(format!("cannot read the plan {origin}: {error}{hint}")))?;
        let text =
            plan::read_text(&bytes).map_err(|error| failure::in_plan(&error, &origin, ""))?;
        Ok(Self { text, folder: path.parent().unwrap_or(path).to_owned(), origin })
    }

    pub(crate) fn parse(&self) -> anyhow::Result<Plan> {
        Plan::parse(&self.text, &regatta_agent::catalog())
            .map_err(|mistake| failure::in_plan(&mistake, &self.origin, &self.text))
    }

    pub(crate) fn edited(self, Edits { edits }: &Edits) -> anyhow::Result<Self> {
        if edits.is_empty() {
            return Ok(self);
        }
        let working_folder = std::env::current_dir()?;
        let edits: Vec<_> =
            edits.iter().map(|edit| edit.clone().anchored_at(&working_folder)).collect();
        Ok(Self { text: Edit::apply_all(&edits, &self.text)?, ..self })
    }

    /// Writes the plan to a new file. Fails if the file exists with other contents.
    pub(crate) fn save(&self, path: &Path) -> Result<(), Invalid> {
        if std::fs::read_to_string(path).is_ok_and(|saved| saved == self.text) {
            return Ok(());
        }
        let saved =
            File::create_new(path).and_then(|mut file| file.write_all(self.text.as_bytes()));
        saved.map_err(|error| {
            Invalid(format!("cannot write {}: {error}; choose another name", path.display()))
        })
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::plan::shipped;

    use super::*;

    #[test]
    fn each_shipped_plan_parses_and_has_the_name_of_its_file() {
        for plan in shipped::ALL {
            let parsed = PlanText::of_shipped(plan).parse();
            assert_eq!(parsed.unwrap().name.as_deref(), Some(plan.name));
        }
    }
}
