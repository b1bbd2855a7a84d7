//! Reads plain text, with one prompt on each line.

use std::io::{BufRead, Read as _};

use super::{bounded::MAX_ENTRY_BYTES, collector::Collector, error::DatasetError};

pub(super) fn read(
    mut file: impl BufRead,
    collector: &mut Collector<'_>,
) -> Result<(), DatasetError> {
    for number in 1.. {
        let mut line = Vec::new();
        if (&mut file).take(MAX_ENTRY_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.len() == MAX_ENTRY_BYTES {
            return Err(DatasetError::TooLarge);
        }
        collector.move_to("line", number);
        let line = str::from_utf8(&line).ok().filter(|line| !line.contains('\0'));
        for line in line.ok_or(DatasetError::Encoding(number))?.split('\r') {
            match line.trim_start_matches('\u{feff}').trim() {
                "" => collector.pass_over(line.len())?,
                prompt => collector.take(&prompt.into(), line.len())?,
            }
            if collector.is_full() {
                return Ok(());
            }
        }
    }
    Ok(())
}
