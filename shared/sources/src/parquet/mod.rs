//! Reads a data set in Parquet, one row at a time, and only the columns that a workload needs.
//!
//! The `parquet` crate parses the footer and decodes the values. These files bound what it may
//! allocate, and turn each row into the JSON that the same entry would be in any other format.
//! [`ParquetWriter`] writes exports.

mod column;
mod error;
mod footer;
mod isolate;
mod leaf;
mod pages;
#[cfg(test)]
mod tests;
mod writer;

use std::{fs::File, io::Write, sync::Arc};

use regatta_shared::spec::workload::dataset::{
    Collector, Counts, DatasetError, Extract, is_prompt_key,
};
use serde_json::Map;

pub use self::writer::ParquetWriter;
use self::{
    column::Column,
    error::Error,
    leaf::Leaf,
    pages::{BoundedFile, Budget, Pages},
};

/// The first four bytes of every Parquet file.
pub(crate) const SIGNATURE: &[u8] = b"PAR1";

/// Writes the artifact of a workload, from up to `wanted` rows of the file.
pub(crate) fn read(
    file: File,
    extract: impl Into<Extract> + Send,
    wanted: u32,
    mut artifact: impl Write + Send,
) -> Result<Counts, DatasetError> {
    let read = || {
        let mut collector = Collector::new(extract, wanted, &mut artifact);
        read_rows(file, &mut collector)?;
        Ok(collector.finish()?)
    };
    Ok(isolate::run(read)?)
}

fn read_rows(file: File, collector: &mut Collector<'_>) -> Result<(), Error> {
    let metadata = footer::read(&file)?;
    let schema = metadata.file_metadata().schema_descr();
    let names = schema.root_schema().get_fields().iter().map(|field| field.name().to_owned());
    let names: Vec<_> = names.collect();
    if !names.iter().any(|name| is_prompt_key(name)) {
        return Err(DatasetError::NoPromptColumn(names).into());
    }
    let leaves = Leaf::needed(schema, collector.kind());

    let file = Arc::new(BoundedFile(file));
    for group in metadata.row_groups() {
        let budget = Budget::new();
        let mut columns = Vec::new();
        for leaf in &leaves {
            let pages = Pages::open(&file, group, leaf.index, &budget)?;
            columns.push(Column::new(leaf, schema.column(leaf.index), pages));
        }
        for _ in 0..group.num_rows() {
            let mut row = Map::new();
            let mut size_bytes = 0;
            for column in &mut columns {
                column.read_into(&mut row, &mut size_bytes)?;
            }
            collector.take_row(row, size_bytes)?;
            if collector.is_full() {
                return Ok(());
            }
        }
    }
    Ok(())
}
