//! Says which builds of an engine a phone can run.

use crate::spec::engine::{Engine, Launch};

/// Fails with the reason to skip a phone's job. Anything but a build for Android would run on the
/// computer that the phone is attached to, and its figures would pass for the phone's.
pub fn check(engine: &Engine) -> Result<(), String> {
    let kind = &engine.kind;
    let unavailable =
        engine.preferred_release.as_ref().and_then(|release| release.unavailable.as_ref());
    let cause = match (&engine.launch, unavailable) {
        (Launch::Registered { .. } | Launch::Release(_) | Launch::Archive { .. }, _) => {
            return Ok(());
        }
        (Launch::Existing { .. }, _) => {
            return Err("a phone cannot measure a server that already runs".to_owned());
        }
        (_, Some(why)) => format!("the release of {kind} is out of reach ({why})"),
        (_, None) => format!("the plan's {kind} is not a build for Android"),
    };
    Err(format!("{cause}; add one for the phone with `regatta engine add NAME FOLDER --adb`"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures,
        fleet::hardware::Phone,
        spec::engine::release::{Backend, Release, ReleaseBuild},
    };

    #[test]
    fn a_phone_runs_the_release_if_that_has_a_build_for_it_and_never_the_package() {
        let mut agent = fixtures::agent("a");
        agent.hardware.phone = Some(Phone::default());
        agent.inventory.platform = "android-arm64".into();
        let with_build_for = |platform: &str| {
            let build = ReleaseBuild {
                name: platform.into(),
                platform: platform.into(),
                backend: Backend::Cpu,
                cuda_major: None,
                archives: Vec::new(),
            };
            let release = Release { builds: vec![build], ..Release::default() };
            check(&Engine { preferred_release: Some(release), ..fixtures::engine("e") }.on(&agent))
        };
        assert_eq!(with_build_for("android-arm64"), Ok(()));
        assert!(with_build_for("linux-64").unwrap_err().contains("FOLDER --adb"));
    }
}
