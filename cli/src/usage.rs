//! Parses the command line, and reports bad usage without passing control codes to the terminal.

use std::process::ExitCode;

use clap::{
    FromArgMatches as _,
    builder::Styles,
    error::{ContextKind, ContextValue},
};
use regatta_shared::base::text;

use crate::{commands::Cli, failure::BAD_INPUT, help, render};

/// An error repeats at most this much of a bad value.
const MAX_VALUE_CHARS: usize = 200;

/// Returns the command. After printing help or an error, returns the exit code instead.
pub(crate) fn parse() -> Result<Cli, ExitCode> {
    let matches = help::command(Styles::default()).try_get_matches();
    let error = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => return Ok(cli),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => error,
    };
    // clap mixes its colour codes into an error as it parses. Without them, any control code in
    // the error is the user's, and can be spelt out.
    let plain = help::command(Styles::plain());
    let mut error = plain.try_get_matches().err().unwrap_or(error);
    if let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidValue) {
        let shortened = text::shorten(value, MAX_VALUE_CHARS);
        error.insert(ContextKind::InvalidValue, ContextValue::String(shortened));
    }
    render::note(text::printable(&error.render().ansi().to_string()).trim_end());
    Err(BAD_INPUT.into())
}
