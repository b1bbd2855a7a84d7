//! Writes command lines for a phone's shell, and reads how they ended.
//!
//! `adb shell` exits 0 if the link drops, and 1 or 255 on its own errors. So a script never ends with
//! one of those codes. Its real code is the last thing to cross the link, after all of its output.

use std::{ffi::OsStr, os::unix::process::ExitStatusExt as _, process::ExitStatus};

use regatta_shared::base::text::shell_word;

const SUCCEEDED: i32 = 200;
const FAILED: i32 = 201;
const SIGHUP: i32 = 1;
const SIGKILL: i32 = 9;
/// A shell reports a signal as this plus the signal's number.
const SIGNALLED: i32 = 128;

/// Makes any text one word. The phone's shell parses a command line again, so every path, name and
/// argument goes through here.
pub(super) fn quote(word: impl AsRef<OsStr>) -> String {
    shell_word(&word.as_ref().to_string_lossy())
}

/// Makes a script end with a code that [`script_status`] can tell from adb's own.
pub(super) fn with_exit_code(script: &str) -> String {
    format!(
        "({script}\n); code=$?; case $code in 0) exit {SUCCEEDED};; 1|255|{SUCCEEDED}) exit \
         {FAILED};; esac; exit $code"
    )
}

/// How a script ended, given how `adb` did. Returns `None` if the link dropped.
pub(super) fn script_status(adb: ExitStatus) -> Option<ExitStatus> {
    match adb.code() {
        Some(SUCCEEDED) => Some(exited(0)),
        Some(FAILED) => Some(exited(1)),
        Some(0 | 1 | 255) => None,
        Some(code) if code == SIGNALLED + SIGHUP => None,
        Some(code) if code == SIGNALLED + SIGKILL => Some(ExitStatus::from_raw(SIGKILL)),
        _ => Some(adb),
    }
}

pub(super) fn exited(code: i32) -> ExitStatus {
    ExitStatus::from_raw(code << 8)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Output};

    use super::*;

    fn run(script: &str) -> Output {
        Command::new("sh").args(["-c", &with_exit_code(script)]).output().unwrap()
    }

    #[test]
    fn any_text_reaches_a_program_as_one_word() {
        let parts = ["", "'", "\"", "$(echo x)", "`id`", "\\", "\n", " ", "*", ";", "é", ")"];
        let words: Vec<_> = parts.iter().flat_map(|a| parts.map(|b| format!("{a}{b}"))).collect();
        let quoted: Vec<_> = words.iter().map(quote).collect();
        let printed = run(&format!("printf '%s|' {}", quoted.join(" "))).stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), words.join("|") + "|");
    }

    #[test]
    fn no_ending_of_a_script_looks_like_a_dropped_link_and_only_one_like_success() {
        for (code, expected) in [(0, 0), (1, 1), (2, 2), (200, 1), (255, 1)] {
            let status = script_status(run(&format!("exit {code}")).status);
            assert_eq!(status, Some(exited(expected)), "{code}");
        }
        let killed = script_status(run("sh -c 'kill -9 $$'").status);
        assert_eq!(killed.unwrap().signal(), Some(SIGKILL));
        assert_eq!([0, 1, 255].map(|code| script_status(exited(code))), [None; 3]);
    }
}
