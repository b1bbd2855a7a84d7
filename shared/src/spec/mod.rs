//! A frozen run: its models, engines and workloads.

pub mod canary;
pub mod conversation;
pub mod engine;
pub mod engine_kind;
pub mod gguf;
pub mod grade;
pub mod image;
pub mod model;
mod random;
pub mod reply;
pub mod rounds;
pub mod run;
pub mod settings;
pub mod slots;
pub mod speculation;
mod tools;
pub mod workload;
