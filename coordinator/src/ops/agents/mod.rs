//! Serves agents: their links, and what they report about their attempts.

mod reports;
mod session;

pub(crate) use self::session::{AgentMessage, Answer, Session};
