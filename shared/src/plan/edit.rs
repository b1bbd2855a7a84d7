//! Applies `--set KEY=VALUE` to a plan's text, so that a run stores the plan that it really ran.

use std::{path::Path, str::FromStr};

use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, TableLike, Value};

use super::{launch, workload};
use crate::base::text::{self, Invalid};

/// The values of these keys are text, even if they look like numbers.
const TEXT_KEYS: &[&str] =
    &["name", "prompt", "sha256", "version", "release", "ref", "exact", "pattern"];
const PATH_KEYS: [&str; 6] =
    ["model", "source", "dataset", "draft_model", "projector", "image_files"];
/// A plan's own keys are at most 6 deep, and the JSON in a canary's case may add a few levels.
const MAX_KEY_PARTS: usize = 16;

/// A key such as `workload.requests`, and its new value. With no value the key is removed.
#[derive(Clone, Debug)]
pub struct Edit {
    path: Vec<String>,
    value: Option<Value>,
}

impl FromStr for Edit {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let usage = || Invalid::new("write KEY=VALUE, as in workload.requests=8");
        let (key, value) = text.split_once('=').ok_or_else(usage)?;
        let key = key.replace('[', ".").replace(']', "");
        let path: Vec<_> = key.split('.').map(|part| part.trim().to_owned()).collect();
        if path.iter().any(String::is_empty) {
            return Err(usage());
        }
        if path.len() > MAX_KEY_PARTS {
            return Err(Invalid(format!("a key has at most {MAX_KEY_PARTS} parts")));
        }
        let value = value.trim();
        if value.is_empty() {
            return Ok(Self { path, value: None });
        }
        let is_text = path.last().is_some_and(|key| TEXT_KEYS.contains(&key.as_str()));
        let value = match value.parse::<Value>() {
            Ok(parsed) if !is_text || parsed.is_str() || parsed.is_array() => parsed,
            _ => value.into(),
        };
        Ok(Self { path, value: Some(value) })
    }
}

impl Edit {
    /// Resolves a path in the value against `folder`. A path on the command line is relative to the
    /// current folder, not to the plan's folder.
    pub fn anchored_at(mut self, folder: &Path) -> Self {
        let anchor = |value: &mut Value| {
            let path = value.as_str().map(|path| folder.join(path)).filter(|path| path.exists());
            if let Some(path) = path.as_deref().and_then(Path::to_str) {
                *value = path.into();
            }
        };
        match &mut self.value {
            _ if !self.path.last().is_some_and(|key| PATH_KEYS.contains(&&**key)) => {}
            Some(Value::Array(values)) => values.iter_mut().for_each(anchor),
            value => value.iter_mut().for_each(anchor),
        }
        self
    }

    /// Returns the plan with all the edits applied. A plan that is not valid TOML is returned
    /// unchanged, so that the plan parser reports the error.
    pub fn apply_all(edits: &[Self], plan: &str) -> Result<String, Invalid> {
        if edits.is_empty() {
            return Ok(plan.to_owned());
        }
        let Ok(mut document) = plan.parse::<DocumentMut>() else { return Ok(plan.to_owned()) };
        // Some edits also remove related keys. Apply those edits first, so that they cannot undo an
        // edit that sets a related key.
        let mut edits: Vec<_> = edits.iter().collect();
        edits.sort_by_key(|edit| {
            edit.path.last().is_none_or(|key| stale_keys(key).is_empty() && key != "model")
        });
        for edit in edits {
            let applied = edit.apply(document.as_table_mut(), &edit.path);
            applied
                .map_err(|invalid| Invalid(format!("--set {}: {invalid}", edit.path.join("."))))?;
        }
        if let Some(models) = document.get_mut("model").and_then(Item::as_array_of_tables_mut) {
            remove_duplicates(models);
        }
        Ok(document.to_string())
    }

    fn apply(&self, table: &mut dyn TableLike, path: &[String]) -> Result<(), Invalid> {
        let [key, rest @ ..] = path else { return Err(Invalid::new("add the key to set")) };
        if rest.is_empty() {
            self.set(table, key);
            return Ok(());
        }
        let item = table.entry(key).or_insert_with(toml_edit::table);
        let is_list = item.is_array_of_tables() || item.is_array();
        let mut sections = sections_of(item);
        // A list's key is followed by a section's number, a section's name, or a key to set in
        // every section.
        let is_named = |section: &dyn TableLike| {
            ["name", "kind"]
                .iter()
                .any(|key| section.get(key).and_then(Item::as_str) == Some(&rest[0]))
        };
        let rest = match rest[0].parse::<usize>() {
            Ok(number) if (1..=sections.len()).contains(&number) => {
                sections = vec![sections.swap_remove(number - 1)];
                &rest[1..]
            }
            Ok(_) => {
                return Err(Invalid(format!(
                    "the plan has {}, counted from 1",
                    text::counted(sections.len(), key)
                )));
            }
            Err(_) if is_list && sections.iter().any(|section| is_named(&**section)) => {
                sections.retain(|section| is_named(&**section));
                &rest[1..]
            }
            Err(_)
                if key == "workload"
                    && sections.iter().any(|section| accepts_key(&**section, &rest[0])) =>
            {
                sections.retain(|section| accepts_key(&**section, &rest[0]));
                rest
            }
            Err(_) => rest,
        };
        match (sections.is_empty(), rest) {
            (true, _) => Err(Invalid(format!("`{key}` has no keys in it"))),
            (_, []) if self.value.is_none() => {
                sections.into_iter().for_each(|section| section.clear());
                if let Some(list) = item.as_array_of_tables_mut() {
                    list.retain(|section| !section.is_empty());
                }
                Ok(())
            }
            _ => sections.into_iter().try_for_each(|section| self.apply(section, rest)),
        }
    }

    fn set(&self, table: &mut dyn TableLike, key: &str) {
        let Some(value) = self.value.clone() else { return drop(table.remove(key)) };
        for other in stale_keys(key).iter().filter(|other| **other != key) {
            table.remove(other);
        }
        if self.path == ["rounds"] && value.is_integer() {
            for other in super::rounds::AUTO_KEYS {
                table.remove(other);
            }
        }
        if self.path == ["model"] && !value.is_inline_table() {
            let sources = value.as_array().map_or(vec![&value], |list| list.iter().collect());
            let model = |source: &Value| Table::from_iter([("source", source.clone())]);
            table.insert(key, Item::ArrayOfTables(sources.into_iter().map(model).collect()));
        } else {
            table.insert(key, Item::Value(value));
        }
    }
}

/// The keys that become stale when `key` changes. For example, a new `source` removes `name`, so
/// that a result never carries another model's name.
fn stale_keys(key: &str) -> &'static [&'static str] {
    match key {
        "source" => {
            &["name", "quantize", "sha256", "version", "release", "build", "image", "archive"]
        }
        "dataset" | "prompt" => &["dataset", "prompt", "sha256"],
        "version" | "release" | "build" | "image" | "archive" | "url" => launch::KEYS,
        _ => &[],
    }
}

fn accepts_key(workload: &dyn TableLike, key: &str) -> bool {
    let kind = workload.get("kind").and_then(Item::as_str).and_then(|kind| kind.parse().ok());
    kind.is_some_and(|kind| workload::keys(kind).contains(&key))
}

fn sections_of(item: &mut Item) -> Vec<&mut dyn TableLike> {
    match item {
        Item::ArrayOfTables(list) => list.iter_mut().map(|table| table as _).collect(),
        Item::Value(Value::Array(list)) => {
            list.iter_mut().filter_map(|value| Some(value.as_inline_table_mut()? as _)).collect()
        }
        other => other.as_table_like_mut().into_iter().collect(),
    }
}

/// Removes identical models, which appear when an edit gives every model the same source.
fn remove_duplicates(models: &mut ArrayOfTables) {
    let mut seen = std::collections::BTreeSet::new();
    models.retain(|model| {
        seen.insert(
            model
                .iter()
                .map(|(key, value)| format!("{key} {}\n", value.to_string().trim()))
                .collect::<String>(),
        )
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str = "# Why.\n[[model]]\nname = 'big'\nsource = 'a'\nquantize = 'Q8_0'\n\
                        [[model]]\nsource = 'b'\n[[engine]]\nversion = '1'\n\
                        settings = { threads = 8 }\n[[workload]]\nkind = 'native'\n[[workload]]\n\
                        kind = 'accuracy'\n";

    fn edited(edits: &[&str]) -> Result<toml::Table, Invalid> {
        let edits: Vec<Edit> = edits.iter().map(|edit| edit.parse()).collect::<Result<_, _>>()?;
        Ok(Edit::apply_all(&edits, PLAN)?.parse().unwrap())
    }

    #[test]
    fn any_key_can_be_set_or_removed() {
        for (edits, key, expected) in [
            (&["rounds=1"][..], "rounds", "1"),
            (
                &["model.quantize=F16", "model.source=c"],
                "model",
                "[{source = 'c', quantize = 'F16'}]",
            ),
            (&["model=['c', 'd']"], "model", "[{source = 'c'}, {source = 'd'}]"),
            (&["model.big=", "model[1].name=7"], "model", "[{source = 'b', name = '7'}]"),
            (
                &["engine.image=x", "engine.settings.threads=[1, 2]"],
                "engine",
                "[{image = 'x', settings = {threads = [1, 2]}}]",
            ),
            (&["engine.settings="], "engine", "[{version = '1'}]"),
            (
                &["workload.depth=8", "workload.accuracy.requests=2"],
                "workload",
                "[{kind = 'native', depth = 8}, {kind = 'accuracy', requests = 2}]",
            ),
            (&["canary.depth=deep"], "canary", "{depth = 'deep'}"),
        ] {
            assert_eq!(edited(edits).unwrap()[key], expected.parse().unwrap(), "{edits:?}");
        }
    }

    #[test]
    fn an_edit_that_reaches_nothing_is_refused() {
        for (edit, message) in [
            ("rounds", "KEY=VALUE"),
            ("model.3.name=x", "2 models"),
            ("engine.version.x=1", "no keys"),
            (&format!("{}a=1", "a.".repeat(10_000)), "at most 16 parts"),
        ] {
            assert!(edited(&[edit]).unwrap_err().0.contains(message), "{edit}");
        }
    }
}
