//! Writes an export's table as Parquet.

use std::io::Write;

use parquet::{
    basic::{Compression, LogicalType, Repetition, TimeUnit, Type as PhysicalType},
    data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type},
    errors::Result,
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::types::Type,
};
use regatta_shared::exchange::export::{Cell, Row};

/// The rows of one group are held in memory until it is full.
const ROWS_PER_GROUP: usize = 20_000;

/// Call [`add`](Self::add) for each row, and then [`finish`](Self::finish).
pub struct ParquetWriter<W: Write> {
    file: SerializedFileWriter<W>,
    columns: Vec<Column>,
    rows_held: usize,
}

/// The cells of one column in the current group. Only the list for the column's type is used.
#[derive(Default)]
struct Column {
    /// Parquet's definition levels: 1 for a value and 0 for a null.
    levels: Vec<i16>,
    texts: Vec<ByteArray>,
    integers: Vec<i64>,
    numbers: Vec<f64>,
}

impl<W: Write + Send> ParquetWriter<W> {
    /// Takes the names and types of the columns from a row.
    pub fn new(out: W, columns: &Row) -> anyhow::Result<Self> {
        let fields = columns.0.iter().map(|(name, cell)| field(name, cell).map(Into::into));
        let fields = fields.collect::<Result<_>>()?;
        let schema = Type::group_type_builder("regatta").with_fields(fields).build()?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self {
            file: SerializedFileWriter::new(out, schema.into(), properties.into())?,
            columns: columns.0.iter().map(|_| Column::default()).collect(),
            rows_held: 0,
        })
    }

    pub fn add(&mut self, row: Row) -> anyhow::Result<()> {
        for (column, (_, cell)) in self.columns.iter_mut().zip(row.0) {
            column.add(cell);
        }
        self.rows_held += 1;
        if self.rows_held == ROWS_PER_GROUP {
            self.write_group()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        if self.rows_held > 0 {
            self.write_group()?;
        }
        self.file.close()?;
        Ok(())
    }

    fn write_group(&mut self) -> Result<()> {
        let schema = self.file.schema_descr();
        let types: Vec<_> = schema.columns().iter().map(|column| column.physical_type()).collect();
        let mut group = self.file.next_row_group()?;
        for (column, physical_type) in self.columns.iter_mut().zip(types) {
            let Column { levels, texts, integers, numbers } = std::mem::take(column);
            let writer = group.next_column()?.expect("the schema has a field for each column");
            match physical_type {
                PhysicalType::INT64 => write::<Int64Type>(writer, &integers, &levels)?,
                PhysicalType::DOUBLE => write::<DoubleType>(writer, &numbers, &levels)?,
                _ => write::<ByteArrayType>(writer, &texts, &levels)?,
            }
        }
        self.rows_held = 0;
        group.close().map(drop)
    }
}

impl Column {
    fn add(&mut self, cell: Cell) {
        let is_null = matches!(
            cell,
            Cell::Text(None) | Cell::Count(None) | Cell::Number(None) | Cell::Time(None)
        );
        self.levels.push(i16::from(!is_null));
        match cell {
            Cell::Text(text) => {
                self.texts.extend(text.map(|text| ByteArray::from(text.into_bytes())))
            }
            Cell::Count(count) => {
                self.integers.extend(count.map(|count| i64::try_from(count).unwrap_or(i64::MAX)));
            }
            Cell::Number(number) => self.numbers.extend(number),
            Cell::Time(milliseconds) => self.integers.extend(milliseconds),
        }
    }
}

fn field(name: &str, cell: &Cell) -> Result<Type> {
    let (physical_type, logical_type) = match cell {
        Cell::Text(_) => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
        Cell::Count(_) => (PhysicalType::INT64, None),
        Cell::Number(_) => (PhysicalType::DOUBLE, None),
        Cell::Time(_) => {
            (PhysicalType::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS)))
        }
    };
    Type::primitive_type_builder(name, physical_type)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical_type)
        .build()
}

fn write<T: DataType>(
    mut writer: SerializedColumnWriter<'_>,
    values: &[T::T],
    levels: &[i16],
) -> Result<()> {
    writer.typed::<T>().write_batch(values, Some(levels), None)?;
    writer.close()
}

#[cfg(test)]
mod tests {
    use parquet::{
        file::reader::{FileReader as _, SerializedFileReader},
        record::Field,
    };

    use super::*;

    fn row(number: Option<u64>) -> Row {
        let cells = [
            ("text", Cell::Text(number.map(|number| format!("é{number}")))),
            ("count", Cell::Count(number)),
            ("number", Cell::Number(number.map(|number| number as f64 / 2.0))),
            ("time", Cell::Time(number.map(|number| number as i64))),
        ];
        Row(cells.map(|(name, cell)| (name.into(), cell)).into())
    }

    #[test]
    fn values_and_nulls_keep_their_types_and_places_across_groups() {
        let mut bytes = Vec::new();
        let mut writer = ParquetWriter::new(&mut bytes, &row(None)).unwrap();
        for number in 0..ROWS_PER_GROUP as u64 + 2 {
            writer.add(row((number % 2 == 1).then_some(number))).unwrap();
        }
        writer.finish().unwrap();

        let reader = SerializedFileReader::new(bytes::Bytes::from(bytes)).unwrap();
        let second_group = reader.get_row_group(1).unwrap();
        let fields = |row: parquet::record::Row| -> Vec<Field> {
            row.into_columns().into_iter().map(|(_, field)| field).collect()
        };
        let rows = second_group.get_row_iter(None).unwrap().map(|row| fields(row.unwrap()));
        let values = vec![
            Field::Str("é20001".into()),
            Field::Long(20_001),
            Field::Double(10_000.5),
            Field::TimestampMillis(20_001),
        ];
        assert_eq!(Vec::from_iter(rows), [vec![Field::Null; 4], values]);
    }
}
