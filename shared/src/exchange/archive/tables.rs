//! The tables that an archive carries, and what each of their columns may hold.

use Kind::*;

pub struct Table {
    pub name: &'static str,
    /// The column that is, or starts with, the id of the row's run.
    pub run_column: &'static str,
    /// The names of the columns of each kind, separated by spaces. A name that ends in `?` may be
    /// null, or missing from the archives of earlier releases.
    columns: &'static [(Kind, &'static str)],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    /// A keyword, which may come from a later release.
    Word,
    Sha256,
    /// An unsigned 32-bit number.
    Count,
    /// A length of time, which is never negative.
    Span,
    /// Milliseconds since 1970.
    Instant,
    /// Unsigned 32-bit numbers, little-endian, in base64.
    Packed,
}

pub(super) struct Column {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) is_required: bool,
}

/// The tables are in an order that their foreign keys allow. An archive holds their rows as they
/// are, so after a migration that renames or reshapes a column, `upgrade.rs` must convert rows of
/// the old form.
pub const TABLES: &[Table] = &[
    Table {
        name: "runs",
        run_column: "id",
        columns: &[
            (Text, "id name spec"),
            (Instant, "created_ms opened_ms samples_dropped_ms?"),
            (Count, "wait_ms"),
        ],
    },
    Table { name: "tags", run_column: "run", columns: &[(Text, "run tag")] },
    Table { name: "notes", run_column: "run", columns: &[(Text, "run note")] },
    Table {
        name: "jobs",
        run_column: "run",
        columns: &[
            (Text, "run agent reason? notice? void? job result"),
            (Text, "model? engine? workload?"),
            (Word, "status look?"),
            (Sha256, "series? contender?"),
            (Count, "number preparation? settled? disturbed?"),
            (Instant, "measured_ms?"),
        ],
    },
    Table {
        name: "tasks",
        run_column: "run",
        columns: &[
            (Text, "run agent? device? title output?"),
            (Word, "state"),
            (Count, "number job? round? attempts losses?"),
            (Instant, "queued_ms"),
        ],
    },
    Table {
        name: "attempts",
        run_column: "run",
        columns: &[
            (Text, "run id agent device progress? log? report?"),
            (Word, "state"),
            (Count, "task number share? barrier?"),
            (Instant, "started_ms deadline_ms ended_ms? barrier_ms?"),
        ],
    },
    Table {
        name: "samples",
        run_column: "attempt",
        columns: &[
            (Text, "attempt finish_reason? error_message?"),
            (Word, "token_source error_kind? grade?"),
            (Count, "request prompt_bytes prompt_tokens? input_tokens? cached_tokens?"),
            (Count, "output_tokens hidden_tokens? first_chunk_tokens?"),
            (Count, "draft_tokens? accepted_draft_tokens? session? turn? tool_calls? items?"),
            (Count, "asked_input_tokens? asked_output_tokens? ideal_cached_tokens? shared_bytes?"),
            (Span, "planned_ns sent_ns? first_token_ns? first_answer_ns? last_token_ns? ended_ns"),
            (Span, "connect_ns? read_lag_ns? engine_prefill_ns? engine_decode_ns?"),
            (Span, "first_tool_call_ns?"),
            (Packed, "chunk_gaps_us"),
        ],
    },
    Table {
        name: "run_artifacts",
        run_column: "run",
        columns: &[(Text, "run"), (Sha256, "digest")],
    },
    Table {
        name: "imports",
        run_column: "run",
        columns: &[(Text, "run"), (Sha256, "digest"), (Count, "job")],
    },
    Table {
        name: "studies",
        run_column: "id",
        columns: &[
            (Text, "id abort_reason? state"),
            (Word, "kind outcome"),
            (Count, "step"),
            (Instant, "created_ms"),
        ],
    },
    Table {
        name: "study_runs",
        run_column: "study",
        columns: &[(Text, "study run"), (Count, "step number")],
    },
    Table {
        name: "baselines",
        run_column: "run",
        columns: &[
            (Text, "run hardware model tuning?"),
            (Word, "metric"),
            (Sha256, "workload_digest stack? replaced_stack?"),
            (Count, "job"),
            (Instant, "set_ms"),
        ],
    },
    Table {
        name: "receipts",
        run_column: "run",
        columns: &[(Text, "run site payload answer?"), (Count, "job"), (Instant, "sent_ms")],
    },
];

impl Table {
    /// The kind of a column. Absent if an archive has no place for the column.
    pub fn kind_of(&self, name: &str) -> Option<Kind> {
        self.columns().find(|column| column.name == name).map(|column| column.kind)
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = Column> {
        self.columns.iter().flat_map(|&(kind, names)| {
            names.split(' ').map(move |name| Column {
                name: name.trim_end_matches('?'),
                kind,
                is_required: !name.ends_with('?'),
            })
        })
    }
}
