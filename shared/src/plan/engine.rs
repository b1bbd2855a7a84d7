//! A plan's `[[engine]]` sections.

use super::{Located, PlanError, table::Table, tell_apart};
use crate::{
    engine::{Engine, EngineKind, Launch, PrivateKind, check_version, parse_url},
    limits,
    settings::{Setting, Settings},
    text::{self, Invalid},
};

/// The version that freezing replaces with the newest on offer.
pub const LATEST: &str = "latest";
const INSTALLED: &str = "installed";

pub(super) fn read_all(
    sections: &[Table<'_>],
    catalog: &[EngineKind],
) -> Result<Vec<Located<Engine>>, PlanError> {
    let mut engines = Vec::new();
    for section in sections {
        section.allow(&["kind", "name", "version", "url", "api_key_env", "settings"])?;
        let kind = kind_of(section, catalog)?;
        for section in section.sweep(&["version"])? {
            engines.extend(read(&section, kind)?);
            if engines.len() > limits::JOBS {
                return Err(section.place("settings").error("this sweep makes too many jobs"));
            }
        }
    }
    tell_apart(engines.iter_mut().map(|engine| &mut engine.value.label).collect());
    Ok(engines)
}

fn kind_of<'a>(
    section: &Table<'_>,
    catalog: &'a [EngineKind],
) -> Result<&'a EngineKind, PlanError> {
    let names: Vec<_> = catalog.iter().map(|kind| kind.name).collect();
    let missing = format!("an engine needs a `kind`: {}", names.join(", "));
    let kind = section.text("kind")?.ok_or_else(|| section.place("kind").error(missing))?;
    Ok(&catalog[kind.try_map(|kind| text::one_of(kind, &names))?.value])
}

fn read(section: &Table<'_>, kind: &EngineKind) -> Result<Vec<Located<Engine>>, PlanError> {
    let (launch, supported, abilities) = match (section.text("url")?, kind.private) {
        (Some(url), _) => {
            let supported = kind.existing.ok_or_else(|| {
                url.error("for a server of this kind that already runs, use kind = \"openai\"")
            })?;
            (existing(section, url)?, supported, Default::default())
        }
        (None, Some(private)) => (started(section, private)?, private.settings, private.abilities),
        (None, None) => {
            let message = "this engine needs a `url`, such as \"http://127.0.0.1:8000/v1\"";
            return Err(section.place("kind").error(message));
        }
    };
    let name = section.name()?.unwrap_or_else(|| kind.name.to_owned());
    let settings = section.table("settings")?;
    settings.allow(Setting::WORDS)?;
    let is_supported = |key: &str| supported.iter().any(|setting| setting.as_str() == key);
    if let Some(key) = settings.keys().find(|key| !is_supported(key.value)) {
        let whose = if launch.url().is_some() { "a server that already runs" } else { kind.name };
        return Err(key.error(format!("{whose} cannot be given `{}`; remove it", key.value)));
    }
    let engine = |chosen: &Table<'_>| {
        let label = [std::slice::from_ref(&name), &section.swept, &chosen.swept].concat().join(" ");
        let value = Engine {
            kind: kind.name.to_owned(),
            label: text::shorten(&label, limits::NAME_CHARS - 8),
            launch: launch.clone(),
            settings: read_settings(chosen)?,
            abilities,
        };
        Ok(Located { value, span: section.place("version").span })
    };
    settings.sweep(Setting::WORDS)?.iter().map(engine).collect()
}

fn read_settings(table: &Table<'_>) -> Result<Settings, PlanError> {
    let mut settings = Settings::new();
    for setting in Setting::ALL {
        settings.extend(table.setting(*setting)?.map(|value| (*setting, value)));
    }
    Ok(settings)
}

fn existing(section: &Table<'_>, url: Located<&str>) -> Result<Launch, PlanError> {
    if section.has("version") {
        let message = "a server that already runs reports its own version; remove this or `url`";
        return Err(section.place("version").error(message));
    }
    let url = url.try_map(|url| parse_url(url))?;
    if url.value.query().is_some() {
        return Err(url.error("give the server's base URL, with no query"));
    }
    let api_key_env = section.text("api_key_env")?.map(|name| name.try_map(|n| variable(n)));
    let api_key_env = api_key_env.transpose()?.map(|name| name.value);
    Ok(Launch::Existing { url: url.value.as_str().trim_end_matches('/').to_owned(), api_key_env })
}

/// Upper case only, so that a key pasted here by mistake is refused and never stored.
fn variable(name: &str) -> Result<String, Invalid> {
    let plain = name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_');
    if !plain || name.is_empty() {
        let message = "give the name of a variable, such as \"OPENAI_API_KEY\", not the key itself";
        return Err(Invalid::new(message));
    }
    Ok(name.to_owned())
}

fn started(section: &Table<'_>, kind: PrivateKind) -> Result<Launch, PlanError> {
    if section.has("api_key_env") {
        return Err(section.place("api_key_env").error("an API key goes with a `url`"));
    }
    let package = |version: &str, platforms: &[&str]| Launch::Package {
        version: version.to_owned(),
        platforms: platforms.iter().map(|platform| platform.to_string()).collect(),
    };
    let Some(version) = section.text("version")? else {
        return Ok(package(kind.version, kind.platforms));
    };
    // Releases are tagged b9222 and v0.24.0; packages have the bare number.
    let bare = version.value.trim().trim_start_matches(['b', 'v']);
    match version.value.trim().to_lowercase().as_str() {
        INSTALLED => Ok(Launch::Installed),
        LATEST => Ok(package(LATEST, &[])),
        _ if bare == kind.version => Ok(package(bare, kind.platforms)),
        _ => check_version(bare).map(|()| package(bare, &[])).map_err(|e| version.error(e)),
    }
}
