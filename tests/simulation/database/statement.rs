//! Runs one of sqlx's statements on SQLite.

use std::sync::Arc;

use rusqlite::types::{ToSqlOutput, ValueRef};
use sqlx::any::{AnyRow, AnyTypeInfo, AnyTypeInfoKind, AnyValue};
use sqlx_core::{
    HashMap,
    any::{AnyColumn, AnyValueKind},
    ext::ustr::UStr,
};

/// Returns the statement's rows, and the number of rows that it changed.
pub(super) fn run(
    sqlite: &rusqlite::Connection,
    sql: &str,
    arguments: &[AnyValueKind],
) -> rusqlite::Result<(Vec<AnyRow>, u64)> {
    let mut statement = sqlite.prepare_cached(sql)?;
    // SQLite numbers parameters by their first use, so `$2` may well be the first.
    for position in 1..=statement.parameter_count() {
        let number = statement.parameter_name(position).and_then(|name| name[1..].parse().ok());
        let argument = to_sqlite(&arguments[number.unwrap_or(position) - 1]);
        statement.raw_bind_parameter(position, ToSqlOutput::Borrowed(argument))?;
    }
    let is_read = statement.readonly();
    let count = statement.column_count();
    let mut all_values = Vec::new();
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        all_values.push(Vec::from_iter((0..count).map(|at| from_sqlite(row.get_ref_unwrap(at)))));
    }
    drop(rows);
    let changed = if is_read { 0 } else { sqlite.changes() };
    if all_values.is_empty() {
        return Ok((Vec::new(), changed));
    }

    let column = |ordinal| {
        let name = UStr::new(statement.column_name(ordinal)?);
        Ok(AnyColumn { ordinal, name, type_info: AnyTypeInfo { kind: AnyTypeInfoKind::Null } })
    };
    let columns = (0..count).map(column).collect::<rusqlite::Result<Vec<_>>>()?;
    let names = columns.iter().map(|column| (column.name.clone(), column.ordinal));
    let names = Arc::new(names.collect::<HashMap<_, _>>());
    let row = |values| AnyRow { column_names: names.clone(), columns: columns.clone(), values };
    Ok((all_values.into_iter().map(row).collect(), changed))
}

fn to_sqlite(value: &AnyValueKind) -> ValueRef<'_> {
    match value {
        AnyValueKind::Null(_) => ValueRef::Null,
        AnyValueKind::Integer(number) => ValueRef::Integer((*number).into()),
        AnyValueKind::BigInt(number) => ValueRef::Integer(*number),
        AnyValueKind::Double(number) => ValueRef::Real(*number),
        AnyValueKind::Text(text) => ValueRef::Text(text.as_bytes()),
        AnyValueKind::TextSlice(text) => ValueRef::Text(text.as_bytes()),
        AnyValueKind::Blob(bytes) => ValueRef::Blob(bytes),
        other => panic!("the store binds no such value as {other:?}"),
    }
}

fn from_sqlite(value: ValueRef<'_>) -> AnyValue {
    let kind = match value {
        ValueRef::Null => AnyValueKind::Null(AnyTypeInfoKind::Null),
        ValueRef::Integer(number) => AnyValueKind::BigInt(number),
        ValueRef::Real(number) => AnyValueKind::Double(number),
        ValueRef::Text(text) => AnyValueKind::Text(Arc::new(String::from_utf8_lossy(text).into())),
        ValueRef::Blob(bytes) => AnyValueKind::Blob(Arc::new(bytes.to_vec())),
    };
    AnyValue { kind }
}
