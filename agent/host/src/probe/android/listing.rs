//! Parses `adb devices -l`.

/// One connection to a phone. A phone on both USB and Wi-Fi has two.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    /// Only for messages on the owner's terminal. It is never stored.
    pub serial: String,
    pub state: State,
    /// adb's number for the connection. A cable that is plugged in again gets a new one.
    pub transport: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Ready,
    Unauthorized,
    NoPermissions,
    Offline,
    /// Android is not running, as in recovery mode.
    NotBooted,
}

const STATES: [(&str, State); 11] = [
    ("device", State::Ready),
    ("unauthorized", State::Unauthorized),
    ("authorizing", State::Unauthorized),
    ("no permissions", State::NoPermissions),
    ("offline", State::Offline),
    ("connecting", State::Offline),
    ("detached", State::Offline),
    ("bootloader", State::NotBooted),
    ("recovery", State::NotBooted),
    ("rescue", State::NotBooted),
    ("sideload", State::NotBooted),
];

pub fn parse_listing(text: &str) -> Vec<Listed> {
    text.lines().filter_map(parse_line).collect()
}

/// A serial can hold spaces and most fields can be absent, so the state is found by its name.
fn parse_line(line: &str) -> Option<Listed> {
    let line = format!("{} ", line.replace('\t', " "));
    let find = |(name, state): &(&str, State)| Some((line.find(&format!(" {name} "))?, *state));
    let (position, state) = STATES.iter().filter_map(find).min_by_key(|(position, _)| *position)?;
    let transport = line.rsplit_once(" transport_id:").and_then(|(_, id)| id.trim().parse().ok());
    Some(Listed { serial: line[..position].trim().to_owned(), state, transport })
}
