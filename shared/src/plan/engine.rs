//! A plan's `[[engine]]` sections, with their sweeps, variants and overrides.

use std::{collections::BTreeSet, ops::Range};

use super::{Located, PlanError, launch, number_duplicates, table::Table};
use crate::{
    base::{limits, text},
    spec::{
        engine::{
            Engine, Launch, Override, Variables, arguments, check_variable,
            source::{BASE_SUFFIX, check_cmake_option},
        },
        engine_kind::{EngineKind, PrivateKind},
        settings::{self, Setting, Settings},
        speculation,
    },
};

const KEYS: &[&str] =
    &["kind", "name", "url", "api_key_env", "settings", "env", "args", "variant", "override"];

/// The builds and settings that one section's engine accepts.
#[derive(Clone, Copy)]
struct Accepted<'a> {
    /// How error messages refer to the engine.
    subject: &'a str,
    /// Absent for a server that already runs.
    private: Option<PrivateKind>,
    settings: &'a [Setting],
}

/// One combination of a section's swept settings, variables, options and arguments.
struct Choice {
    settings: Settings,
    env: Variables,
    cmake: Variables,
    args: Vec<String>,
    /// The values that the sweep chose, such as `threads=8`.
    swept: Vec<String>,
}

pub(super) fn read_all(
    sections: &[Table<'_>],
    catalog: &[EngineKind],
) -> Result<Vec<Located<Engine>>, PlanError> {
    let mut engines = Vec::new();
    for unswept in sections {
        unswept.allow(&[KEYS, launch::KEYS].concat())?;
        let kind = kind_of(unswept, catalog)?;
        let build_is_swept = launch::KEYS.iter().any(|key| unswept.sweeps(key));
        let with_base = unswept.flag("with_base")? == Some(true);
        for section in unswept.sweep(&["version", "release", "build", "image", "ref"])? {
            let of_section = read(&section, kind, build_is_swept || with_base)?;
            engines.extend(if with_base { add_bases(of_section, &section)? } else { of_section });
            if engines.len() > limits::CASES {
                return Err(section.place("settings").error("this sweep makes too many jobs"));
            }
        }
    }
    for engine in &mut engines {
        engine.value.label =
            text::shorten(&text::one_line(&engine.value.label), limits::NAME_CHARS - 8);
    }
    number_duplicates(engines.iter_mut().map(|engine| &mut engine.value.label).collect());
    Ok(engines)
}

/// Puts before each build from source the same engine at the commit where its ref branched off.
fn add_bases(
    engines: Vec<Located<Engine>>,
    section: &Table<'_>,
) -> Result<Vec<Located<Engine>>, PlanError> {
    if !section.has("source") {
        return Err(section.place("with_base").error("`with_base` needs a `source`"));
    }
    let mut all = Vec::new();
    for engine in engines {
        let mut base = Located { value: engine.value.clone(), span: engine.span.clone() };
        if let Launch::Source(source) = &mut base.value.launch {
            let reference = source.reference.as_deref().unwrap_or("HEAD");
            source.reference = Some(format!("{reference}{BASE_SUFFIX}"));
            base.value.label.push_str(" base");
            all.push(base);
        }
        all.push(engine);
    }
    Ok(all)
}

fn kind_of<'a>(
    section: &Table<'_>,
    catalog: &'a [EngineKind],
) -> Result<&'a EngineKind, PlanError> {
    let names: Vec<_> = catalog.iter().map(|kind| kind.name).collect();
    let missing = format!("an engine needs a `kind`: {}", names.join(", "));
    let kind = section.text("kind")?.ok_or_else(|| section.place("kind").error(missing))?;
    match text::position_of(kind.value, &names) {
        Some(position) => Ok(&catalog[position]),
        None => Err(kind.error(describe_unknown_kind(kind.value, &names))),
    }
}

/// An unknown kind is more often another server than a typo, so only a near miss gets a suggestion.
fn describe_unknown_kind(kind: &str, names: &[&str]) -> String {
    const MAX_TYPOS: usize = 2;
    let kind = text::shorten(kind, limits::NAME_CHARS);
    let typos = |name: &&&str| strsim::damerau_levenshtein(&kind.to_lowercase(), name);
    let choices = match names.iter().min_by_key(typos).filter(|name| typos(name) <= MAX_TYPOS) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the kinds are {}.", names.join(", ")),
    };
    format!(
        "`{kind}` is unknown; {choices} For any other server, start it yourself and use \
         kind = \"openai\" with its `url`"
    )
}

fn read(
    section: &Table<'_>,
    kind: &EngineKind,
    build_is_swept: bool,
) -> Result<Vec<Located<Engine>>, PlanError> {
    let (default_launch, accepted) = match (section.text("url")?, kind.private) {
        (Some(url), _) => {
            let settings = kind.existing.ok_or_else(|| {
                url.error("for a server of this kind that already runs, use kind = \"openai\" with its `url`")
            })?;
            (
                launch::existing(section, url)?,
                Accepted { subject: "a server that already runs", private: None, settings },
            )
        }
        (None, _) if section.has("api_key_env") => {
            return Err(section.place("api_key_env").error("an API key goes with a `url`"));
        }
        (None, Some(private)) => (
            launch::default_package(private),
            Accepted { subject: kind.name, private: Some(private), settings: private.settings },
        ),
        (None, None) => {
            let message = "this engine needs a `url`, such as \"http://127.0.0.1:8000/v1\"";
            return Err(section.place("kind").error(message));
        }
    };
    let name = section.name()?.unwrap_or_else(|| kind.name.to_owned());
    let launch = launch::private(section, section, accepted.private)?.unwrap_or(default_launch);
    let choices = accepted.choices(section)?;
    let mut overrides = accepted.overrides(section)?;
    let swept_keys = swept_keys(section, &choices)?;
    drop_conflicting_overrides(&mut overrides, build_is_swept, |key| swept_keys.contains(key));
    let variant_sections = section.any_sections("variant")?;
    let variants: Vec<_> = variant_sections
        .iter()
        .map(|variant| accepted.variant(variant, section))
        .collect::<Result<_, _>>()?;
    if choices.len() * (1 + variants.len()) > limits::CASES {
        return Err(section.place("variant").error("with the sweep, this makes too many jobs"));
    }

    let mut engines = Vec::new();
    for Choice { settings, env, cmake, args, swept } in choices {
        let swept = [&section.swept[..], &swept].concat();
        let label = |name: &String| [std::slice::from_ref(name), &swept].concat().join(" ");
        let base = Engine {
            label: label(&name),
            settings,
            env,
            cmake,
            args,
            overrides: overrides.clone(),
            abilities: accepted.private.map(|private| private.abilities).unwrap_or_default(),
            ..Engine::new(kind.name, launch.clone())
        };
        accepted.check(&base, section)?;
        engines.push(Located { value: base.clone(), span: place_of_build(section)? });
        for ((name, change), variant) in variants.iter().zip(&variant_sections) {
            let mut engine = Engine { label: label(name), ..base.clone() };
            engine.apply(change);
            let varies = |key: &str| {
                change.env.contains_key(key)
                    || change.cmake.contains_key(key)
                    || change.settings.keys().any(|setting| setting.as_str() == key)
                    || arguments::flag_names(&change.args).any(|flag| flag == key)
            };
            drop_conflicting_overrides(&mut engine.overrides, change.launch.is_some(), varies);
            accepted.check(&engine, variant)?;
            engines.push(Located { value: engine, span: place_of_build(variant)? });
        }
    }
    Ok(engines)
}

/// Where freezing points if it cannot find the build.
fn place_of_build(section: &Table<'_>) -> Result<Range<usize>, PlanError> {
    Ok(section.place(launch::chosen_by(section)?.unwrap_or("version")).span)
}

/// The settings, variables, options and flags whose values a sweep chooses.
fn swept_keys(section: &Table<'_>, choices: &[Choice]) -> Result<BTreeSet<String>, PlanError> {
    let mut keys = BTreeSet::new();
    for table in [section.table("settings")?, section.table("env")?, section.table("cmake")?] {
        let swept = table.keys().filter(|key| table.sweeps(key.value));
        keys.extend(swept.map(|key| key.value.to_owned()));
    }
    if choices.windows(2).any(|pair| pair[0].args != pair[1].args) {
        keys.extend(choices.iter().flat_map(|choice| arguments::flag_names(&choice.args)));
    }
    Ok(keys)
}

fn sweep_every_key<'a>(table: &Table<'a>) -> Result<Vec<Table<'a>>, PlanError> {
    table.sweep(&Vec::from_iter(table.keys().map(|name| name.value)))
}

/// Writes `true` and `false` as CMake's own manual does, so that one option has one spelling.
fn cmake_options(table: &Table<'_>, has_source: bool) -> Result<Variables, PlanError> {
    let mut options = Variables::new();
    for name in table.keys() {
        if !has_source {
            return Err(name.error("CMake options need a `source` to build"));
        }
        let word = table.word(name.value)?.map(|word| word.value).unwrap_or_default();
        let value = match word.to_lowercase().as_str() {
            "true" | "on" => "ON".to_owned(),
            "false" | "off" => "OFF".to_owned(),
            _ => word,
        };
        check_cmake_option(name.value, &value).map_err(|invalid| name.error(invalid))?;
        options.insert(name.value.to_owned(), value);
    }
    Ok(options)
}

fn label_for_args(args: &[String]) -> String {
    format!("args=[{}]", args.join(" "))
}

/// Removes from `overrides` whatever a sweep or a variant chose. The choice is in the engine's
/// label, so an override that changed the choice would make the label wrong.
fn drop_conflicting_overrides(
    overrides: &mut [Override],
    build_is_chosen: bool,
    is_chosen: impl Fn(&str) -> bool,
) {
    for change in overrides {
        if build_is_chosen {
            change.launch = None;
        }
        change.settings.retain(|setting, _| !is_chosen(setting.as_str()));
        change.env.retain(|name, _| !is_chosen(name));
        change.cmake.retain(|name, _| !is_chosen(name));
        arguments::remove_flags(&mut change.args, &is_chosen);
    }
}

impl Accepted<'_> {
    fn choices(self, section: &Table<'_>) -> Result<Vec<Choice>, PlanError> {
        let all_settings = section.table("settings")?.sweep(Setting::WORDS)?;
        let all_envs = sweep_every_key(&section.table("env")?)?;
        let all_options = sweep_every_key(&section.table("cmake")?)?;
        let all_args = self.args(section)?;
        if all_settings.len() * all_envs.len() * all_options.len() * all_args.len() > limits::CASES
        {
            return Err(section.place("settings").error("this sweep makes too many jobs"));
        }
        let mut choices = Vec::new();
        for settings in &all_settings {
            for env in &all_envs {
                for options in &all_options {
                    for args in &all_args {
                        let mut swept = [&settings.swept[..], &env.swept, &options.swept].concat();
                        swept.extend((all_args.len() > 1).then(|| label_for_args(args)));
                        choices.push(Choice {
                            settings: self.settings(settings)?,
                            env: self.env(env)?,
                            cmake: cmake_options(options, section.has("source"))?,
                            args: args.clone(),
                            swept,
                        });
                    }
                }
            }
        }
        Ok(choices)
    }

    /// Checks what only the whole engine shows. The parts are added one at a time, so that an error
    /// points to the part that caused it.
    fn check(self, engine: &Engine, section: &Table<'_>) -> Result<(), PlanError> {
        let Some(private) = self.private else { return Ok(()) };
        for (position, whole) in engine.configurations().enumerate() {
            let without_args = Engine { args: Vec::new(), ..whole.clone() };
            let only_settings = Engine { env: Variables::new(), ..without_args.clone() };
            for (key, part) in [("settings", only_settings), ("env", without_args), ("args", whole)]
            {
                let place = section.place(if position == 0 { key } else { "override" });
                speculation::check(&part.settings)
                    .and_then(|()| (private.build.check)(&part))
                    .map_err(|invalid| place.error(invalid))?;
            }
        }
        Ok(())
    }

    /// Each list of arguments that the section sweeps. There is at least one, which may be empty.
    fn args(self, section: &Table<'_>) -> Result<Vec<Vec<String>>, PlanError> {
        let lists = section.word_lists("args")?;
        let place = section.place("args");
        for list in lists.iter().filter(|list| !list.is_empty()) {
            if !self.private.is_some_and(|private| private.build.takes_args) {
                return Err(
                    place.error(format!("{} cannot be given `args`; remove it", self.subject))
                );
            }
            arguments::check(list).map_err(|invalid| place.error(invalid))?;
        }
        Ok(lists)
    }

    fn settings(self, table: &Table<'_>) -> Result<Settings, PlanError> {
        table.allow(Setting::WORDS)?;
        let is_supported = |key: &str| self.settings.iter().any(|setting| setting.as_str() == key);
        if let Some(key) = table.keys().find(|key| !is_supported(key.value)) {
            return Err(
                key.error(format!("{} cannot be given `{}`; remove it", self.subject, key.value))
            );
        }
        let mut settings = Settings::new();
        for setting in Setting::ALL {
            settings.extend(table.setting(*setting)?.map(|value| (*setting, value)));
        }
        Ok(settings)
    }

    fn env(self, table: &Table<'_>) -> Result<Variables, PlanError> {
        let mut env = Variables::new();
        for name in table.keys() {
            if self.private.is_none() {
                return Err(
                    name.error(format!("{} cannot be given variables; remove `env`", self.subject))
                );
            }
            let value = table.word(name.value)?.map(|word| word.value).unwrap_or_default();
            check_variable(name.value, &value).map_err(|invalid| name.error(invalid))?;
            env.insert(name.value.to_owned(), value);
        }
        Ok(env)
    }

    /// Reads a variant or an override of the section `engine`.
    fn change(
        self,
        section: &Table<'_>,
        engine: &Table<'_>,
        extra_key: &str,
    ) -> Result<Override, PlanError> {
        let mut keys = [&[extra_key, "settings", "env", "args"], launch::KEYS].concat();
        keys.retain(|key| *key != "with_base");
        section.allow(&keys)?;
        let has_source = section.has("source") || engine.has("source");
        let Ok([args]) = <[_; 1]>::try_from(self.args(section)?) else {
            return Err(section.place("args").error("only an [[engine]] itself can sweep `args`"));
        };
        Ok(Override {
            agents: section.selectors()?,
            launch: launch::private(section, engine, self.private)?,
            settings: self.settings(&section.table("settings")?)?,
            env: self.env(&section.table("env")?)?,
            cmake: cmake_options(&section.table("cmake")?, has_source)?,
            args,
            preferred_release: None,
        })
    }

    fn overrides(self, engine: &Table<'_>) -> Result<Vec<Override>, PlanError> {
        let read = |section: &Table<'_>| match self.change(section, engine, "agents")? {
            change if change.agents.is_empty() => Err(section
                .place("agents")
                .error("an override needs `agents`, such as \"gpu=h100\"")),
            change => Ok(change),
        };
        engine.any_sections("override")?.iter().map(read).collect()
    }

    /// Reads a variant's name and the one change that the variant makes.
    fn variant(
        self,
        section: &Table<'_>,
        engine: &Table<'_>,
    ) -> Result<(String, Override), PlanError> {
        let change = self.change(section, engine, "name")?;
        let count = usize::from(change.launch.is_some())
            + change.settings.len()
            + change.env.len()
            + change.cmake.len()
            + usize::from(!change.args.is_empty());
        if count != 1 {
            return Err(section.place("name").error(format!(
                "a variant changes one setting, one variable, one CMake option, `args` or the \
                 build, and this changes {count} things; for more, write another [[engine]]"
            )));
        }
        let default_name = match launch::chosen_by(section)? {
            Some(key) => {
                format!("{key}={}", section.word(key)?.map(|word| word.value).unwrap_or_default())
            }
            None if !change.args.is_empty() => label_for_args(&change.args),
            None if !change.cmake.is_empty() => settings::describe(&change.cmake),
            None => settings::describe(&change.settings) + &settings::describe(&change.env),
        };
        Ok((section.name()?.unwrap_or(default_name), change))
    }
}
