//! Gets an engine's programs: from a release, a package, an archive, an image or source code, or
//! from the machine's owner.

mod archive;
mod channel;
mod cmake;
pub mod conda;
mod fingerprint;
mod git;
mod history;
mod image;
mod micromamba;
mod own;
mod phone;
mod program;
mod provisioner;
pub(crate) mod python;
mod release;
pub(crate) mod snapshot;
mod source;
mod tools;
mod tree;

pub use self::own::{OwnBuild, OwnBuilds};
pub(crate) use self::{
    git::Git,
    history::History,
    program::{Program, command_for},
    provisioner::{Provisioner, flavour},
};
