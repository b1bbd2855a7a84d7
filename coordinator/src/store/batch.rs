//! Inserts many rows with few statements: by `COPY` on PostgreSQL, and else by long `INSERT`s.

use sqlx::AssertSqlSafe;

use super::Tx;
use crate::error::Result;

/// Bounds the memory of the rows that wait to be sent.
const MAX_PENDING_ROWS: usize = 2_048;
/// Bounds the size of the statements that stay prepared.
const MAX_PARAMETERS: usize = 512;
/// `COPY` takes two round trips and cannot be prepared, so a single row is quicker without it.
const MIN_ROWS_TO_COPY: usize = 2;
/// The signature of `COPY`'s binary format, no flags, and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Call [`push`](Self::push) for each row, and then [`finish`](Self::finish).
pub(super) struct BatchInsert<const COLUMNS: usize> {
    table: &'static str,
    columns: [&'static str; COLUMNS],
    skips_duplicates: bool,
    pending: Vec<[Value; COLUMNS]>,
}

/// The value of a `TEXT`, `BIGINT` or `BYTEA` column. PostgreSQL needs a type even for NULL.
pub(super) enum Value {
    Text(Option<String>),
    Number(Option<i64>),
    Bytes(Vec<u8>),
}

impl<const COLUMNS: usize> BatchInsert<COLUMNS> {
    const ROWS_PER_INSERT: usize = MAX_PARAMETERS / COLUMNS;

    pub(super) fn new(table: &'static str, columns: [&'static str; COLUMNS]) -> Self {
        Self { table, columns, skips_duplicates: false, pending: Vec::new() }
    }

    /// This is slower on PostgreSQL, where `COPY` cannot skip a row.
    pub(super) fn skipping_duplicates(
        table: &'static str,
        columns: [&'static str; COLUMNS],
    ) -> Self {
        Self { skips_duplicates: true, ..Self::new(table, columns) }
    }

    pub(super) async fn push(&mut self, tx: &mut Tx, row: [Value; COLUMNS]) -> Result<()> {
        self.pending.push(row);
        if self.pending.len() == MAX_PENDING_ROWS {
            self.flush(tx).await?;
        }
        Ok(())
    }

    pub(super) async fn finish(mut self, tx: &mut Tx) -> Result<()> {
        self.flush(tx).await
    }

    async fn flush(&mut self, tx: &mut Tx) -> Result<()> {
        let rows = std::mem::take(&mut self.pending);
        let can_copy = is_postgres(tx) && !self.skips_duplicates;
        if can_copy && rows.len() >= MIN_ROWS_TO_COPY {
            return self.copy(tx, &rows).await;
        }
        for rows in rows.chunks(Self::ROWS_PER_INSERT) {
            self.insert(tx, rows).await?;
        }
        Ok(())
    }

    async fn insert(&self, tx: &mut Tx, rows: &[[Value; COLUMNS]]) -> Result<()> {
        let values = if is_postgres(tx) {
            placeholders(1, rows.len(), COLUMNS)
        } else {
            // SQLite's cost of binding grows with the square of the parameters that have numbers.
            vec![format!("({})", ["?"; COLUMNS].join(", ")); rows.len()].join(", ")
        };
        let mut query = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO {} ({}) VALUES {values} {}",
            self.table,
            self.columns.join(", "),
            if self.skips_duplicates { "ON CONFLICT DO NOTHING" } else { "" }
        )));
        for value in rows.as_flattened() {
            query = match value {
                Value::Text(text) => query.bind(text.clone()),
                Value::Number(number) => query.bind(*number),
                Value::Bytes(bytes) => query.bind(bytes.clone()),
            };
        }
        // Only the statements for a full batch and for a single row recur, so only they stay prepared.
        let recurs = rows.len() == 1 || rows.len() == Self::ROWS_PER_INSERT;
        query.persistent(recurs).execute(&mut **tx).await?;
        Ok(())
    }

    async fn copy(&self, tx: &mut Tx, rows: &[[Value; COLUMNS]]) -> Result<()> {
        let mut data = COPY_HEADER.to_vec();
        for row in rows {
            data.extend_from_slice(&(COLUMNS as i16).to_be_bytes());
            for value in row {
                value.write_for_copy(&mut data);
            }
        }
        // A row of -1 columns ends the data.
        data.extend_from_slice(&(-1_i16).to_be_bytes());
        let columns = self.columns.join(", ");
        let statement = format!("COPY {} ({columns}) FROM STDIN (FORMAT binary)", self.table);
        sqlx::query(AssertSqlSafe(statement)).bind(data).execute(&mut **tx).await?;
        Ok(())
    }
}

impl Value {
    /// Writes the value's length, which is -1 for NULL, and then its bytes.
    fn write_for_copy(&self, data: &mut Vec<u8>) {
        let mut write = |bytes: &[u8]| {
            data.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
            data.extend_from_slice(bytes);
        };
        match self {
            Self::Text(Some(text)) => write(text.as_bytes()),
            Self::Number(Some(number)) => write(&number.to_be_bytes()),
            Self::Bytes(bytes) => write(bytes),
            Self::Text(None) | Self::Number(None) => {
                data.extend_from_slice(&(-1_i32).to_be_bytes());
            }
        }
    }
}

fn is_postgres(tx: &Tx) -> bool {
    tx.backend_name() == "PostgreSQL"
}

/// Writes the rows of a `VALUES` list, such as `($3, $4), ($5, $6)`, numbered from `first`.
pub(super) fn placeholders(first: usize, rows: usize, columns: usize) -> String {
    let names: Vec<_> =
        (first..first + rows * columns).map(|number| format!("${number}")).collect();
    let rows: Vec<_> = names.chunks(columns).map(|row| format!("({})", row.join(", "))).collect();
    rows.join(", ")
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.to_owned()))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(Some(number))
    }
}
