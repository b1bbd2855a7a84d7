//! Typed access to a TOML table. Every error points to its place in the file.

use std::{ops::Range, ops::RangeInclusive, str::FromStr};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Located, PlanError};
use crate::{
    base::{
        limits::{self, check_name, within},
        text::{self, Invalid},
    },
    fleet::selector::Selector,
    spec::settings,
};

type Result<T, E = PlanError> = std::result::Result<T, E>;
type Value<'a> = &'a Spanned<DeValue<'a>>;

#[derive(Clone)]
pub(super) struct Table<'a> {
    entries: Vec<(Located<&'a str>, Value<'a>)>,
    span: Range<usize>,
    /// The values that a sweep chose for this table, such as `threads=8`.
    pub(super) swept: Vec<String>,
}

impl<'a> Table<'a> {
    pub(super) fn root(table: &'a DeTable<'a>) -> Self {
        Self::new(table, 0..0)
    }

    fn new(table: &'a DeTable<'a>, span: Range<usize>) -> Self {
        let key = |key: &'a Spanned<toml::de::DeString<'a>>| at(key, &**key.get_ref());
        Self { entries: table.iter().map(|(k, v)| (key(k), v)).collect(), span, swept: Vec::new() }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Located<&'a str>> {
        self.entries.iter().map(|(key, _)| key)
    }

    /// Fails if the table has a key that is not in `known`.
    pub(super) fn allow(&self, known: &[&str]) -> Result<()> {
        match self.keys().find(|key| !known.contains(&key.value)) {
            Some(key) => {
                let fix = text::suggest(key.value, known);
                Err(key.error(format!("unknown key `{}`; {fix}", key.value)))
            }
            None => Ok(()),
        }
    }

    /// The place of a key's value, or of the table if it has no such key.
    pub(super) fn place(&self, key: &str) -> Located<()> {
        Located { value: (), span: self.get(key).map_or(self.span.clone(), Spanned::span) }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub(super) fn text(&self, key: &str) -> Result<Option<Located<&'a str>>> {
        self.get(key).map(|value| as_text(key, value)).transpose()
    }

    /// Reads a string. An integer or a boolean is read as its spelling, as in `version = 9222`.
    pub(super) fn word(&self, key: &str) -> Result<Option<Located<String>>> {
        let word = |value: Value<'a>| match value.get_ref() {
            DeValue::Integer(_) | DeValue::Boolean(_) => Ok(at(value, spelling(value))),
            _ => as_text(key, value).map(|text| at(value, text.value.to_owned())),
        };
        self.get(key).map(word).transpose()
    }

    pub(super) fn flag(&self, key: &str) -> Result<Option<bool>> {
        let flag = |value: Value<'a>| {
            value.get_ref().as_bool().ok_or_else(|| type_error(key, value, "true or false"))
        };
        self.get(key).map(flag).transpose()
    }

    /// Reads JSON, written either as a string or as the equivalent TOML value.
    pub(super) fn json(&self, key: &str) -> Option<String> {
        let value = self.get(key)?;
        Some(value.get_ref().as_str().map_or_else(|| as_json(value).to_string(), str::to_owned))
    }

    /// Reads a list of strings. A single string counts as a list of one.
    pub(super) fn texts(&self, key: &str) -> Result<Vec<Located<&'a str>>> {
        self.items(key).into_iter().map(|value| as_text(key, value)).collect()
    }

    /// Reads a list of words, or a list of such lists. Numbers are read as their spelling.
    pub(super) fn word_lists(&self, key: &str) -> Result<Vec<Vec<String>>> {
        let word = |value: Value<'a>| match value.get_ref() {
            DeValue::Array(_) | DeValue::Table(_) | DeValue::Datetime(_) => {
                Err(type_error(key, value, "a list of words, or a list of such lists"))
            }
            _ => Ok(spelling(value)),
        };
        let items = self.items(key);
        let lists: Option<Vec<_>> =
            items.iter().copied().map(|item| item.get_ref().as_array()).collect();
        match lists.filter(|lists| !lists.is_empty()) {
            Some(lists) => lists.into_iter().map(|list| list.iter().map(word).collect()).collect(),
            None => Ok(vec![items.into_iter().map(word).collect::<Result<_>>()?]),
        }
    }

    pub(super) fn parsed<T: FromStr<Err = Invalid>>(&self, key: &str) -> Result<Option<T>> {
        self.text(key)?.map(|text| Ok(text.try_map(|text| text.parse())?.value)).transpose()
    }

    pub(super) fn name(&self) -> Result<Option<String>> {
        let checked = |name: &&str| check_name(name).map(|()| name.trim().to_owned());
        self.text("name")?.map(|name| Ok(name.try_map(checked)?.value)).transpose()
    }

    pub(super) fn count(&self, key: &str, range: &RangeInclusive<u32>) -> Result<Option<u32>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let number = integer(value).ok_or_else(|| type_error(key, value, "a whole number"))?;
        let wide = i64::from(*range.start())..=i64::from(*range.end());
        let number = at(value, number).try_map(|n| within(&format!("`{key}`"), *n, &wide))?;
        Ok(Some(number.value as u32))
    }

    pub(super) fn number(&self, key: &str, range: &RangeInclusive<f64>) -> Result<Option<f64>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let float = value.get_ref().as_float().and_then(|float| float.as_str().parse().ok());
        let number = float.or(integer(value).map(|n| n as f64));
        let number = at(value, number.ok_or_else(|| type_error(key, value, "a number"))?);
        Ok(Some(number.try_map(|n| within(&format!("`{key}`"), *n, range))?.value))
    }

    pub(super) fn setting(&self, setting: settings::Setting) -> Result<Option<settings::Value>> {
        let Some(value) = self.get(setting.as_str()) else { return Ok(None) };
        let given = match value.get_ref() {
            DeValue::Boolean(flag) => settings::Value::Flag(*flag),
            _ => match integer(value).and_then(|n| n.try_into().ok()) {
                Some(number) => settings::Value::Number(number),
                None => settings::Value::Word(spelling(value)),
            },
        };
        Ok(Some(at(value, given).try_map(|given| setting.check(given.clone()))?.value))
    }

    /// Reads a nested table. A missing table is empty.
    pub(super) fn table(&self, key: &str) -> Result<Self> {
        match self.get(key) {
            Some(value) => as_table(key, value),
            None => Ok(Self { entries: Vec::new(), span: self.span.clone(), swept: Vec::new() }),
        }
    }

    /// Reads the `[[key]]` sections, and fails if there are none.
    pub(super) fn sections(&self, key: &str) -> Result<Vec<Self>> {
        if self.items(key).is_empty() {
            return Err(PlanError::of_file(format!("a plan needs a [[{key}]] section")));
        }
        self.any_sections(key)
    }

    /// Reads zero or more `[[key]]` sections. `[key]` is accepted too.
    pub(super) fn any_sections(&self, key: &str) -> Result<Vec<Self>> {
        let items = self.items(key);
        if items.len() > limits::CASES {
            return Err(PlanError::of_file(format!(
                "a plan has at most {} of [[{key}]]",
                limits::CASES
            )));
        }
        items.into_iter().map(|value| as_table(key, value)).collect()
    }

    pub(super) fn selectors(&self) -> Result<Vec<Selector>> {
        let texts = self.texts("agents")?.into_iter();
        texts.map(|text| Ok(text.try_map(|text| text.parse())?.value)).collect()
    }

    /// Whether the key has a list of several values.
    pub(super) fn sweeps(&self, key: &str) -> bool {
        self.items(key).len() > 1
    }

    /// Returns one table for each combination of the lists under `keys`. The last list varies
    /// fastest.
    pub(super) fn sweep(&self, keys: &[&str]) -> Result<Vec<Self>> {
        let mut tables = vec![self.clone()];
        for (position, (key, value)) in self.entries.iter().enumerate() {
            let list = match value.get_ref().as_array() {
                Some(list) if keys.contains(&key.value) => list,
                _ => continue,
            };
            if !(1..=limits::CASES).contains(&(list.len() * tables.len())) {
                let message = format!("a sweep needs 1 to {} combinations", limits::CASES);
                return Err(at(value, ()).error(message));
            }
            let mut expanded = Vec::new();
            for table in &tables {
                for choice in list.iter() {
                    let mut table = table.clone();
                    table.entries[position].1 = choice;
                    if list.len() > 1 {
                        table.swept.push(format!("{}={}", key.value, spelling(choice)));
                    }
                    expanded.push(table);
                }
            }
            tables = expanded;
        }
        Ok(tables)
    }

    fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries.iter().find(|(name, _)| name.value == key).map(|(_, value)| *value)
    }

    fn items(&self, key: &str) -> Vec<Value<'a>> {
        match self.get(key).map(|value| (value, value.get_ref().as_array())) {
            Some((_, Some(list))) => list.iter().collect(),
            Some((single, None)) => vec![single],
            None => Vec::new(),
        }
    }
}

fn at<S, T>(place: &Spanned<S>, value: T) -> Located<T> {
    Located { value, span: place.span() }
}

fn as_text<'a>(key: &str, value: Value<'a>) -> Result<Located<&'a str>> {
    let text = value.get_ref().as_str().ok_or_else(|| type_error(key, value, "text in quotes"))?;
    Ok(at(value, text))
}

fn as_table<'a>(key: &str, value: Value<'a>) -> Result<Table<'a>> {
    let table = value.get_ref().as_table().ok_or_else(|| type_error(key, value, "a table"))?;
    Ok(Table::new(table, value.span()))
}

fn integer(value: Value<'_>) -> Option<i64> {
    let integer = value.get_ref().as_integer()?;
    i64::from_str_radix(integer.as_str(), integer.radix()).ok()
}

fn spelling(value: Value<'_>) -> String {
    match value.get_ref() {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(integer) => integer.to_string(),
        DeValue::Float(float) => float.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Table(table) => {
            let entry =
                |(key, value): (&Spanned<_>, _)| format!("{}:{}", key.get_ref(), spelling(value));
            Vec::from_iter(table.iter().map(entry)).join(",")
        }
        other => other.type_str().to_owned(),
    }
}

fn as_json(value: Value<'_>) -> serde_json::Value {
    match value.get_ref() {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Array(items) => items.iter().map(as_json).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, value)| (key.get_ref().as_ref(), as_json(value))).collect()
        }
        _ => spelling(value).parse().unwrap_or_default(),
    }
}

fn type_error(key: &str, value: Value<'_>, wanted: &str) -> PlanError {
    let found = value.get_ref().type_str();
    at(value, ()).error(format!("`{key}` must be {wanted}, not this {found}"))
}
