-- A request's place in its session. NULL for a request that stands alone.
ALTER TABLE samples ADD COLUMN session BIGINT;
ALTER TABLE samples ADD COLUMN turn BIGINT;

-- The lengths that were planned for this request, where a workload's requests differ.
ALTER TABLE samples ADD COLUMN asked_input_tokens BIGINT;
ALTER TABLE samples ADD COLUMN asked_output_tokens BIGINT;

-- How much of the prompt a perfect cache would have held: in tokens if known, and else in bytes.
ALTER TABLE samples ADD COLUMN ideal_cached_tokens BIGINT;
ALTER TABLE samples ADD COLUMN shared_bytes BIGINT;

ALTER TABLE samples ADD COLUMN tool_calls BIGINT;
ALTER TABLE samples ADD COLUMN first_tool_call_ns BIGINT;

-- The texts that were embedded, or the documents that were ranked.
ALTER TABLE samples ADD COLUMN items BIGINT;
