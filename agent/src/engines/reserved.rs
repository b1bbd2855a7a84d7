//! The reasons for which a plan may not pass a flag or a variable to an engine.

use regatta_shared::{
    base::text::Invalid,
    spec::settings::{Setting, Settings},
};

pub(super) enum Reason {
    /// Completes the sentence "It cannot be used, because ...".
    Guarantee(&'static str),
    /// Regatta decides this whether or not the plan gives the setting.
    AlwaysSet(Setting),
    /// The flag is free unless the plan gives one of these settings.
    Given(&'static [Setting]),
}

impl Reason {
    /// Fails if the reason holds with these settings. `given` is the flag or the variable.
    pub(super) fn check(&self, given: &str, settings: &Settings) -> Result<(), Invalid> {
        let reason = match self {
            Self::Guarantee(reason) => reason.to_string(),
            Self::AlwaysSet(setting) => format!("Regatta sets it; use the setting `{setting}`"),
            Self::Given(typed) => match typed.iter().find(|typed| settings.contains_key(typed)) {
                Some(setting) => format!("it collides with the setting `{setting}`; keep only one"),
                None => return Ok(()),
            },
        };
        Err(Invalid(format!("`{given}` cannot be used, because {reason}")))
    }
}
