//! Types that are one thing or another.

use regatta_proto::v1::{self, launch, outcome, prompts, setting, task};

use super::{Wire, required};
use crate::{
    engine::Launch,
    metrics::Figure,
    settings::Value,
    task::{Outcome, Task},
    text::Invalid,
    workload::{Arrival, Prompts},
};

required!(Launch => Launch);
required!(Prompts => Prompts);
required!(Arrival => Arrival);
required!(Task => Task);
required!(Outcome => Outcome);

fn chosen<T>(choice: Option<T>) -> Result<T, Invalid> {
    choice.ok_or_else(|| Invalid::new("none of the alternatives that this version knows is set"))
}

impl Wire<v1::Launch> for Launch {
    fn into_wire(self) -> v1::Launch {
        let kind = match self {
            Self::Package { version, platforms, pinned } => {
                launch::Kind::Package(launch::Package { version, platforms, pinned })
            }
            Self::Registered { name } => launch::Kind::Registered(launch::Registered { name }),
            Self::Archive { url, digest } => {
                launch::Kind::Archive(launch::Archive { url, digest: digest.to_string() })
            }
            Self::Image { reference } => launch::Kind::Image(launch::Image { reference }),
            Self::Installed => launch::Kind::Installed(launch::Installed {}),
            Self::Existing { url, api_key_env } => {
                launch::Kind::Existing(launch::Existing { url, api_key_env })
            }
        };
        v1::Launch { kind: Some(kind) }
    }

    fn from_wire(wire: v1::Launch) -> Result<Self, Invalid> {
        Ok(match chosen(wire.kind)? {
            launch::Kind::Package(package) => Self::Package {
                version: Wire::from_wire(package.version)?,
                platforms: Wire::from_wire(package.platforms)?,
                pinned: package.pinned,
            },
            launch::Kind::Registered(build) => {
                Self::Registered { name: Wire::from_wire(build.name)? }
            }
            launch::Kind::Archive(archive) => Self::Archive {
                url: Wire::from_wire(archive.url)?,
                digest: archive.digest.parse()?,
            },
            launch::Kind::Image(image) => {
                Self::Image { reference: Wire::from_wire(image.reference)? }
            }
            launch::Kind::Installed(_) => Self::Installed,
            launch::Kind::Existing(existing) => Self::Existing {
                url: Wire::from_wire(existing.url)?,
                api_key_env: Wire::from_wire(existing.api_key_env)?,
            },
        })
    }
}

impl Wire<v1::Setting> for Value {
    fn into_wire(self) -> v1::Setting {
        let value = match self {
            Self::Number(number) => setting::Value::Number(number),
            Self::Flag(flag) => setting::Value::Flag(flag),
            Self::Word(word) => setting::Value::Word(word),
        };
        v1::Setting { value: Some(value) }
    }

    fn from_wire(wire: v1::Setting) -> Result<Self, Invalid> {
        Ok(match chosen(wire.value)? {
            setting::Value::Number(number) => Self::Number(number),
            setting::Value::Flag(flag) => Self::Flag(flag),
            setting::Value::Word(word) => Self::Word(Wire::from_wire(word)?),
        })
    }
}

impl Wire<v1::Prompts> for Prompts {
    fn into_wire(self) -> v1::Prompts {
        let kind = match self {
            Self::Listed(digest) => prompts::Kind::Listed(digest.to_string()),
            Self::Questions(digest) => prompts::Kind::Questions(digest.to_string()),
            Self::Native { prompt_tokens, depth } => {
                prompts::Kind::Native(prompts::Native { prompt_tokens, depth })
            }
            Self::GeneratedTokens(tokens) => prompts::Kind::GeneratedTokens(tokens),
        };
        v1::Prompts { kind: Some(kind) }
    }

    fn from_wire(wire: v1::Prompts) -> Result<Self, Invalid> {
        Ok(match chosen(wire.kind)? {
            prompts::Kind::Listed(digest) => Self::Listed(digest.parse()?),
            prompts::Kind::Questions(digest) => Self::Questions(digest.parse()?),
            prompts::Kind::Native(prompts::Native { prompt_tokens, depth }) => {
                Self::Native { prompt_tokens, depth }
            }
            prompts::Kind::GeneratedTokens(tokens) => Self::GeneratedTokens(tokens),
        })
    }
}

impl Wire<v1::Arrival> for Arrival {
    fn into_wire(self) -> v1::Arrival {
        v1::Arrival { kind: self.kind().to_string(), rate: self.rate() }
    }

    fn from_wire(wire: v1::Arrival) -> Result<Self, Invalid> {
        Self::new(wire.kind.parse()?, wire.rate)
    }
}

impl Wire<v1::Figure> for Figure {
    fn into_wire(self) -> v1::Figure {
        match self {
            Self::Value(value) => v1::Figure { distribution: None, value },
            Self::Distribution(d) => v1::Figure { distribution: d.into_wire(), value: None },
        }
    }

    fn from_wire(wire: v1::Figure) -> Result<Self, Invalid> {
        Ok(match wire.distribution {
            Some(distribution) => Self::Distribution(Wire::from_wire(distribution)?),
            None => Self::Value(Wire::from_wire(wire.value)?),
        })
    }
}

impl Wire<v1::Task> for Task {
    fn into_wire(self) -> v1::Task {
        let kind = match self {
            Self::Preparation(preparation) => task::Kind::Preparation((*preparation).into_wire()),
            Self::Round(round) => task::Kind::Round((*round).into_wire()),
        };
        v1::Task { kind: Some(kind) }
    }

    fn from_wire(wire: v1::Task) -> Result<Self, Invalid> {
        Ok(match chosen(wire.kind)? {
            task::Kind::Preparation(wire) => Self::Preparation(Box::new(Wire::from_wire(wire)?)),
            task::Kind::Round(wire) => Self::Round(Box::new(Wire::from_wire(wire)?)),
        })
    }
}

impl Wire<v1::Outcome> for Outcome {
    fn into_wire(self) -> v1::Outcome {
        let kind = match self {
            Self::Prepared(prepared) => outcome::Kind::Prepared(prepared.into_wire()),
            Self::Measured(report) => outcome::Kind::Measured((*report).into_wire()),
            Self::Failed(reason) => outcome::Kind::Failed(reason),
            Self::Rejected(canary) => outcome::Kind::Rejected(canary.into_wire()),
            Self::Skipped(reason) => outcome::Kind::Skipped(reason),
        };
        v1::Outcome { kind: Some(kind) }
    }

    fn from_wire(wire: v1::Outcome) -> Result<Self, Invalid> {
        Ok(match chosen(wire.kind)? {
            outcome::Kind::Prepared(prepared) => Self::Prepared(Wire::from_wire(prepared)?),
            outcome::Kind::Measured(report) => Self::Measured(Box::new(Wire::from_wire(report)?)),
            outcome::Kind::Failed(reason) => Self::Failed(Wire::from_wire(reason)?),
            outcome::Kind::Rejected(canary) => Self::Rejected(Wire::from_wire(canary)?),
            outcome::Kind::Skipped(reason) => Self::Skipped(Wire::from_wire(reason)?),
        })
    }
}
