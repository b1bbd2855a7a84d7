//! Splits a script's output into the sections that it opened with `echo @@NAME`.

pub(super) struct Sections<'a>(pub(super) &'a str);

impl<'a> Sections<'a> {
    /// A section that is missing is empty.
    pub(super) fn get(&self, name: &str) -> &'a str {
        let rest = self.0.split_once(&format!("@@{name}\n")).map_or("", |(_, rest)| rest);
        rest.split_once("@@").map_or(rest, |(section, _)| section).trim()
    }

    pub(super) fn numbers(&self, name: &str) -> impl Iterator<Item = u64> + use<'a> {
        self.get(name).lines().filter_map(|line| line.trim().parse().ok())
    }
}
