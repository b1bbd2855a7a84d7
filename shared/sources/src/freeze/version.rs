//! Pins an engine's build: a package to a version, a release to its digests, a source to a commit.

use anyhow::anyhow;
use regatta_shared::{
    base::text::{self, Invalid},
    plan::Located,
    spec::{
        engine::{
            Engine, Launch,
            release::Release,
            source::{self, Source},
        },
        engine_kind::{PrivateKind, ReleaseInfo},
    },
};

use super::{Freezer, locate_error};
use crate::{
    catalog::GitContext,
    github::{GITHUB, MIRROR_VARIABLE},
    hosts,
};

const MAX_CAUSE_CHARS: usize = 300;

impl Freezer<'_> {
    pub(super) async fn pin_engine(&mut self, engine: Located<Engine>) -> anyhow::Result<Engine> {
        let place = Located { value: (), span: engine.span };
        let mut engine = engine.value;
        let kind = self.catalog.kinds().into_iter().find(|kind| kind.name == engine.kind);
        let Some(kind) = kind.and_then(|kind| kind.private) else { return Ok(engine) };
        for launch in engine.launches_mut() {
            self.pin_launch(kind, launch).await.map_err(|error| locate_error(&place, error))?;
        }
        if let (Launch::Package { pinned: false, .. }, Some(info)) =
            (&engine.launch, kind.build.releases)
        {
            engine.preferred_release = Some(self.default_release(info).await);
        }
        Ok(engine)
    }

    async fn pin_launch(&mut self, kind: PrivateKind, launch: &mut Launch) -> anyhow::Result<()> {
        match (launch, kind.build.releases) {
            // Parsing has already filled in the platforms of the default version.
            (Launch::Package { version, platforms, .. }, _) if platforms.is_empty() => {
                let found = self.catalog.find(kind, version).await?;
                *version = found.version;
                *platforms = found.platforms;
            }
            (Launch::Release(release), Some(info)) => {
                *release = self.named_release(info, &release.tag).await?;
            }
            (Launch::Source(source), _) => *source = self.pin_source(kind, source).await?,
            _ => {}
        }
        Ok(())
    }

    /// A release that cannot be listed is no error, because agents fall back on the package.
    async fn default_release(&self, info: &ReleaseInfo) -> Release {
        let release = match self.catalog.release(info, info.tag).await {
            Ok(listed) => listed.value,
            Err(error) => Release {
                tag: info.tag.to_owned(),
                unavailable: Some(text::shorten(&format!("{error:#}"), MAX_CAUSE_CHARS)),
                ..Release::default()
            },
        };
        Release { only_for_gpus: info.only_for_gpus, ..release }
    }

    async fn named_release(&mut self, info: &ReleaseInfo, tag: &str) -> anyhow::Result<Release> {
        // People often leave out the letter with which a project's tags start.
        let is_bare = tag.starts_with(|c: char| c.is_ascii_digit());
        let letter = if is_bare { &info.tag[..1] } else { "" };
        let listed =
            self.catalog.release(info, &format!("{letter}{tag}")).await.map_err(|error| {
                if error.is::<Invalid>() {
                    return error;
                }
                anyhow!(
                    "cannot look up the release {tag} of {}: {error:#}; try again, set \
                 {MIRROR_VARIABLE} to a mirror, or give a `version` instead",
                    info.repository
                )
            })?;
        self.add_notice(listed.notice);
        if listed.value.builds.is_empty() {
            let message = "this release has no build whose SHA-256 GitHub lists; choose a later \
                           one, or give `archive` and `sha256`";
            return Err(Invalid::new(message).into());
        }
        Ok(listed.value)
    }

    /// Each ref is looked up once, so that the engines of a sweep cannot get different commits.
    async fn pin_source(&mut self, kind: PrivateKind, named: &Source) -> anyhow::Result<Source> {
        if let Some((_, pinned)) = self.sources.iter().find(|(known, _)| known == named) {
            return Ok(pinned.clone());
        }
        let repository = self.locate_repository(kind, &named.repository)?;
        let context = GitContext {
            cache: self.cache,
            progress: self.progress,
            follows_redirects: !self.mode.is_coordinator(),
        };
        let located = Source { repository, ..named.clone() };
        let (pinned, snapshot) = self.catalog.resolve(&located, context).await?;
        self.progress.clear();
        let digest = pinned.snapshot.as_ref().and_then(|file| file.digest);
        self.files.extend(digest.zip(snapshot));
        self.add_notice(pinned.modified.then(|| {
            format!(
                "{} has changes that are not committed, and they are built too; to leave them \
                 out, set ref = \"HEAD\"",
                pinned.repository
            )
        }));
        self.sources.push((named.clone(), pinned.clone()));
        Ok(pinned)
    }

    /// Makes a folder's path absolute, and checks that a coordinator may call a URL.
    fn locate_repository(&self, kind: PrivateKind, repository: &str) -> Result<String, Invalid> {
        if source::is_folder(repository) {
            if self.mode.is_coordinator() {
                return Err(Invalid::new(
                    "a coordinator reads no local folders; give a git URL, or submit the plan with `regatta run`",
                ));
            }
            let folder = self.mode.resolve_path("source", repository)?.canonicalize().ok();
            let folder = folder.filter(|folder| folder.is_dir());
            return folder.and_then(|folder| Some(folder.to_str()?.to_owned())).ok_or_else(|| {
                Invalid(format!("there is no folder {repository}, and a git URL has a scheme"))
            });
        }
        let upstream = kind.build.releases.map(|info| format!("{GITHUB}/{}", info.repository));
        if self.mode.is_coordinator() && upstream.as_deref() != Some(source::bare_name(repository))
        {
            hosts::check_source(repository)?;
        }
        Ok(repository.to_owned())
    }
}
