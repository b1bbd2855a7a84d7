//! Numbers a trace's rows session by session, and works out what each waits for and shares.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use super::{
    TraceCounts,
    blocks::BlockTree,
    row::{Row, Sharing},
    selection::{KeptRow, Selected},
};
use crate::spec::workload::stored::TraceRow;

struct Session {
    start_us: u64,
    rows: Vec<KeptRow>,
}

pub(super) fn write(
    selected: Selected,
    max_idle_seconds: Option<f64>,
    artifact: &mut impl Write,
) -> io::Result<TraceCounts> {
    let Selected { rows, mut blocks, failed } = selected;
    let max_idle_us = max_idle_seconds.map_or(u64::MAX, |seconds| (seconds * 1e6).round() as u64);
    let has_turns = rows.iter().any(|kept| kept.row.turn.is_some());
    let (sessions, length_us) = group(rows, max_idle_us);
    let mut counts = TraceCounts {
        failed,
        sessions: has_turns.then_some(sessions.len() as u32),
        seconds: length_us as f64 / 1e6,
        ..TraceCounts::default()
    };
    for session in sessions {
        let first = counts.taken;
        let mut numbers = HashMap::new();
        let mut awaited = HashSet::new();
        for (position, kept) in session.rows.iter().enumerate() {
            let Row { input, output, images, .. } = kept.row;
            let number = counts.taken;
            let previous = position.checked_sub(1).map(|before| &session.rows[before].row);
            let mut line =
                TraceRow { wait_us: session.start_us, input, output, ..TraceRow::default() };
            (line.parent, line.shared) = shared_start(kept, number, previous, &mut blocks);
            if let Some(turn) = &kept.row.turn {
                if position > 0 {
                    line.after = awaited_numbers(&turn.after, &numbers, number);
                    let ends = line
                        .after
                        .iter()
                        .map(|earlier| end_us(&session.rows[(earlier - first) as usize].row));
                    let gap_us = ends.max().map_or(0, |end_us| (kept.row.time_us - end_us).max(0));
                    line.wait_us = turn.think_us.unwrap_or(gap_us.unsigned_abs()).min(max_idle_us);
                }
                numbers.insert(turn.order, number);
            }
            // A request runs beside the others, unless it is the first to follow one that has ended.
            let continues = line.after.iter().any(|earlier| awaited.insert(*earlier));
            counts.streams += u32::from(!continues);
            counts.taken += 1;
            counts.images += u64::from(images);
            counts.input_tokens += u64::from(input);
            counts.longest_prompt = counts.longest_prompt.max(input);
            counts.longest_reply = counts.longest_reply.max(output);
            serde_json::to_writer(&mut *artifact, &line)?;
            writeln!(artifact)?;
        }
    }
    Ok(counts)
}

/// Groups rows, which are in time order, into sessions. Also returns the time of the last row.
fn group(rows: Vec<KeptRow>, max_idle_us: u64) -> (Vec<Session>, u64) {
    let mut sessions: Vec<Session> = Vec::new();
    let mut positions = HashMap::new();
    let mut clock_us = 0;
    let mut previous_us = rows.first().map_or(0, |first| first.row.time_us);
    for kept in rows {
        clock_us += kept.row.time_us.abs_diff(previous_us).min(max_idle_us);
        previous_us = kept.row.time_us;
        let next = sessions.len();
        let known =
            kept.row.turn.as_ref().map(|turn| *positions.entry(turn.session).or_insert(next));
        match sessions.get_mut(known.unwrap_or(next)) {
            Some(session) => session.rows.push(kept),
            None => sessions.push(Session { start_us: clock_us, rows: vec![kept] }),
        }
    }
    for session in &mut sessions {
        session.rows.sort_by_key(|kept| kept.row.turn.as_ref().map(|turn| turn.order));
    }
    (sessions, clock_us)
}

/// The numbers of the rows with these orders. If none of them is replayed, the row before `number`.
fn awaited_numbers(orders: &[u64], numbers: &HashMap<u64, u32>, number: u32) -> Vec<u32> {
    let mut after: Vec<_> = orders.iter().filter_map(|order| numbers.get(order).copied()).collect();
    after.sort_unstable();
    after.dedup();
    if after.is_empty() { vec![number - 1] } else { after }
}

fn end_us(row: &Row) -> i64 {
    row.turn.as_ref().map_or(row.time_us, |turn| turn.end_us)
}

/// Returns the earlier request that this one starts like, and the tokens that they share.
fn shared_start(
    kept: &KeptRow,
    number: u32,
    previous: Option<&Row>,
    blocks: &mut BlockTree,
) -> (u32, u32) {
    let (parent, tokens) = match (&kept.row.sharing, kept.path, previous) {
        (Sharing::Blocks { tokens, .. }, Some((last, count)), _) => {
            let (owner, new_blocks) = blocks.send(last, number);
            (owner.unwrap_or(0), (count - new_blocks).saturating_mul(*tokens))
        }
        (Sharing::Previous(tokens), _, Some(previous)) => (number - 1, previous.input.min(*tokens)),
        _ => (0, 0),
    };
    (parent, tokens.min(kept.row.input))
}
