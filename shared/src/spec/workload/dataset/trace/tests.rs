//! Tests the trace readers.
