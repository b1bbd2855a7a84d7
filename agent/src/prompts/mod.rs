//! Converts models, renders inputs and writes request bodies. All of it happens before any timing.

mod batches;
mod convert;
mod drafts;
mod generated;
mod input;
mod prefix_tree;
mod prepare;
mod render;
mod requests;
mod source;
mod template;
mod transcript;
mod upload;

pub(crate) use self::{
    convert::converters,
    prepare::{prepare, renderer},
    requests::{EXCERPT_CHARS, MAX_REPLIES_SHOWN, MAX_REPLY_CHARS, Written},
    source::{Batch, Source, max_prompt_tokens},
};
