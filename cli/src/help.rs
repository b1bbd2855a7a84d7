//! The page that `regatta --help` prints, which groups the commands by task.

use std::fmt::Write as _;

use clap::{
    Command, CommandFactory as _,
    builder::{StyledStr, Styles},
};

use crate::commands::Cli;

/// Each task with its commands, in the order in which a newcomer needs them.
const TASKS: [(&str, &str); 8] = [
    ("Measure", "quickstart bench run check plans init"),
    ("Read results", "show compare history dashboard logs estimate"),
    ("Search for an answer", "tune capacity bisect studies tunings price"),
    ("Guard against regressions", "baseline gate schedule alerts"),
    ("Manage runs", "runs cancel retry rerun tag note void delete"),
    ("Share results", "import export publish"),
    ("Set up this machine", "doctor probe engine cache completions"),
    ("Run a fleet", "coordinator agent agents token login logout pause resume"),
];

/// Returns the command line's definition, with the grouped page as its help.
pub(crate) fn command(styles: Styles) -> Command {
    let command = Cli::command().styles(styles);
    let heading = command.get_styles().get_header();
    let mut template = StyledStr::new();
    let _ = write!(
        template,
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{}\
         {heading}Options:{heading:#}\n{{options}}{{after-help}}",
        list_tasks(&command)
    );
    command.help_template(template)
}

fn list_tasks(command: &Command) -> String {
    let heading = command.get_styles().get_header();
    let literal = command.get_styles().get_literal();
    let names = command.get_subcommands().map(Command::get_name);
    let width = names.map(str::len).max().unwrap_or_default();
    let mut list = String::new();
    for (task, names) in TASKS {
        let _ = writeln!(list, "{heading}{task}:{heading:#}");
        for subcommand in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let name = subcommand.get_name();
            let about = subcommand.get_about().cloned().unwrap_or_default();
            let _ = writeln!(list, "  {literal}{name:width$}{literal:#}  {about}");
        }
        list.push('\n');
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_belongs_to_one_task() {
        let mut grouped = Vec::from_iter(TASKS.iter().flat_map(|(_, names)| names.split(' ')));
        let command = Cli::command();
        let mut defined = Vec::from_iter(command.get_subcommands().map(Command::get_name));
        grouped.sort_unstable();
        defined.sort_unstable();
        assert_eq!(grouped, defined);
    }

    #[test]
    fn the_page_lists_commands_under_their_task() {
        let page = command(Styles::plain()).render_help().to_string();
        assert!(page.contains("\n\nShare results:\n  import "), "{page}");
        assert!(page.contains("\n\nOptions:\n"), "{page}");
    }
}
