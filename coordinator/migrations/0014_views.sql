-- The views that docs/sql.md promises. A later migration may only add columns at their end, with
-- CREATE OR REPLACE VIEW on PostgreSQL, which keeps users' grants and their own views.
--
-- Each database reads JSON in its own way, so the views are written twice. A price follows the
-- rules of `Prices::stored_for`, and a request's times those of `metrics::request::value`.

CREATE UNIQUE INDEX jobs_by_id ON jobs ((run || '-' || (number + 1)::text));

-- The cost tells the planner to choose jobs before it parses their results. jsonb refuses a NUL
-- character, which an archive may hold, and one damaged result must not fail every query.
CREATE FUNCTION report_json(result text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE COST 1000 AS $$
BEGIN
    RETURN replace(result, '\u0000', '\ufffd')::jsonb;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

CREATE FUNCTION report_figures(doc jsonb)
RETURNS TABLE (
    metric text, statistic text, value float8, estimate float8, low float8, high float8, source text)
LANGUAGE sql IMMUTABLE STRICT COST 1000 ROWS 100 AS $$
    SELECT m.key, s.key, s.value::float8,
        CASE WHEN s.key IN ('value', 'p50') THEN
            (doc #>> ARRAY['intervals', m.key, 'estimate'])::float8 END,
        CASE WHEN s.key IN ('value', 'p50') THEN (doc #>> ARRAY['intervals', m.key, 'low'])::float8 END,
        CASE WHEN s.key IN ('value', 'p50') THEN (doc #>> ARRAY['intervals', m.key, 'high'])::float8 END,
        doc #>> ARRAY['sources', m.key]
    FROM jsonb_each(doc -> 'metrics') m,
        jsonb_each_text(CASE jsonb_typeof(m.value)
            WHEN 'object' THEN m.value ELSE jsonb_build_object('value', m.value) END) s
    WHERE s.value IS NOT NULL
$$;

-- `OFFSET 0` makes PostgreSQL parse a result once for all columns, and not at all for a query
-- that needs none of them. Each view joins few relations, because the planner stops reordering the
-- joins of a query at eight, and would then parse every result.

CREATE VIEW report_results AS
SELECT
    j.run,
    j.run || '-' || (j.number + 1) AS job,
    j.agent,
    j.model,
    j.engine,
    j.workload,
    j.status,
    j.reason,
    j.void,
    j.status = 'succeeded' AND j.void IS NULL AS comparable,
    r.name AS run_name,
    (SELECT string_agg(tag, ',' ORDER BY tag COLLATE "C") FROM tags WHERE run = j.run) AS tags,
    (SELECT note FROM notes WHERE run = j.run) AS note,
    to_timestamp(r.created_ms / 1e3) AS submitted_at,
    to_timestamp(j.measured_ms / 1e3) AS measured_at,
    to_timestamp(r.samples_dropped_ms / 1e3) AS samples_dropped_at,
    j.series,
    doc ->> 'workload_digest' AS workload_digest,
    doc ->> 'engine_label' AS engine_label,
    COALESCE(doc #>> '{engine_facts,version}', doc #>> '{engine_facts,commit}') AS version,
    doc -> 'settings' AS settings,
    doc ->> 'quantization' AS quantization,
    doc ->> 'model_sha256' AS model_sha256,
    doc #>> '{hardware,cpu,model}' AS cpu,
    doc ->> 'device' AS device,
    doc #>> '{imported,tool}' AS imported_from,
    (doc ->> 'rounds')::bigint AS rounds,
    (doc #>> '{requests,completed}')::bigint AS completed,
    (doc #>> '{requests,failed}')::bigint AS failed,
    (doc #>> '{tokens,input}')::bigint AS input_tokens,
    (doc #>> '{tokens,output}')::bigint AS output_tokens,
    (doc #>> '{tokens,cached}')::bigint AS cached_tokens,
    (SELECT string_agg(warning ->> 'code', ',') FROM jsonb_array_elements(doc -> 'warnings') warning)
        AS warnings,
    hourly AS price_per_hour,
    1e6 * hourly / (3600 * NULLIF((doc #>> '{metrics,output_throughput_tok_s}')::float8, 0))
        AS cost_per_million_tokens
FROM jobs j
JOIN runs r ON r.id = j.run
CROSS JOIN LATERAL (
    SELECT doc, (
        SELECT COALESCE(
            (SELECT per_hour FROM prices p
                WHERE p.agent IN ('', j.agent) AND p.part LIKE 'http%'
                    AND starts_with(url, p.part || '/')
                ORDER BY length(p.agent) DESC, length(p.part) DESC LIMIT 1),
            CASE WHEN url IS NULL OR url ~ '^https?://(localhost|127\.[0-9.]+|\[::1\])[:/]' THEN
                COALESCE(
                    (SELECT per_hour * gpus FROM prices p
                        WHERE p.agent = j.agent AND p.part = 'gpu' AND gpus > 0),
                    (SELECT per_hour FROM prices p WHERE p.agent = j.agent AND p.part = ''))
            END,
            (doc ->> 'price_per_hour')::float8)
        FROM (
            SELECT jsonb_array_length(doc -> 'gpus') AS gpus,
                CASE WHEN doc ->> 'model_origin' IS NULL AND doc ->> 'imported' IS NULL THEN
                    substring(doc #>> '{engine_facts,build}' FROM '^https?://[^?#]*') || '/'
                END AS url) host
    ) AS hourly
    FROM (SELECT report_json(j.result) AS doc OFFSET 0) parsed OFFSET 0) priced;

CREATE VIEW report_metrics AS
SELECT j.run, j.run || '-' || (j.number + 1) AS job, figures.*
FROM jobs j, report_figures(report_json(j.result)) figures;

CREATE VIEW report_requests AS
SELECT
    j.run,
    j.run || '-' || (j.number + 1) AS job,
    t.round,
    s.request,
    CASE WHEN s.error_kind IS NULL THEN 'completed'
        WHEN s.error_kind = 'cut_off' THEN 'cut_off' ELSE 'failed' END AS status,
    s.error_kind,
    s.error_message,
    s.finish_reason,
    s.planned_ns::float8 / 1e6 AS planned_ms,
    s.sent_ns::float8 / 1e6 AS sent_ms,
    CASE WHEN has.ttft AND s.error_kind IS NULL AND s.first_token_ns >= s.sent_ns THEN
        (s.first_token_ns - s.sent_ns)::float8 / 1e6 END AS ttft_ms,
    CASE WHEN has.latency AND s.error_kind IS NULL AND s.ended_ns >= s.sent_ns THEN
        (s.ended_ns - s.sent_ns)::float8 / 1e6 END AS latency_ms,
    COALESCE(s.input_tokens, s.prompt_tokens) AS input_tokens,
    s.cached_tokens,
    s.output_tokens,
    s.token_source,
    s.grade,
    s.draft_tokens,
    s.accepted_draft_tokens,
    s.session,
    s.turn,
    s.asked_input_tokens,
    s.asked_output_tokens,
    s.ideal_cached_tokens,
    s.tool_calls,
    s.items
FROM jobs j
CROSS JOIN LATERAL (
    SELECT jsonb_path_exists(doc, '$.metrics.ttft_ms.p50 ? (@ != null)') AS ttft,
        jsonb_path_exists(doc, '$.metrics.latency_ms.p50 ? (@ != null)') AS latency
    FROM (SELECT report_json(j.result) AS doc OFFSET 0) parsed OFFSET 0) has
JOIN tasks t ON t.run = j.run AND t.job = j.number
JOIN attempts a ON a.run = t.run AND a.task = t.number AND a.state = 'counted'
JOIN samples s ON s.attempt = a.id;

-- On SQLite

-- The `sqlite3` program must be able to parse these, or it reads no table at all. So they do without
-- `->>`, which came in version 3.38.

CREATE UNIQUE INDEX jobs_by_id ON jobs (run || '-' || (number + 1));

CREATE VIEW report_results AS
SELECT
    j.run,
    j.run || '-' || (j.number + 1) AS job,
    j.agent,
    j.model,
    j.engine,
    j.workload,
    j.status,
    j.reason,
    j.void,
    j.status = 'succeeded' AND j.void IS NULL AS comparable,
    r.name AS run_name,
    (SELECT group_concat(tag, ',') FROM (SELECT tag FROM tags WHERE run = j.run ORDER BY tag)) AS tags,
    (SELECT note FROM notes WHERE run = j.run) AS note,
    strftime('%Y-%m-%d %H:%M:%f', r.created_ms / 1e3, 'unixepoch') AS submitted_at,
    strftime('%Y-%m-%d %H:%M:%f', j.measured_ms / 1e3, 'unixepoch') AS measured_at,
    strftime('%Y-%m-%d %H:%M:%f', r.samples_dropped_ms / 1e3, 'unixepoch') AS samples_dropped_at,
    j.series,
    json_extract(result, '$.workload_digest') AS workload_digest,
    json_extract(result, '$.engine_label') AS engine_label,
    COALESCE(
        json_extract(result, '$.engine_facts.version'),
        json_extract(result, '$.engine_facts.commit')) AS version,
    json_extract(result, '$.settings') AS settings,
    json_extract(result, '$.quantization') AS quantization,
    json_extract(result, '$.model_sha256') AS model_sha256,
    json_extract(result, '$.hardware.cpu.model') AS cpu,
    json_extract(result, '$.device') AS device,
    json_extract(result, '$.imported.tool') AS imported_from,
    json_extract(result, '$.rounds') AS rounds,
    json_extract(result, '$.requests.completed') AS completed,
    json_extract(result, '$.requests.failed') AS failed,
    json_extract(result, '$.tokens.input') AS input_tokens,
    json_extract(result, '$.tokens.output') AS output_tokens,
    json_extract(result, '$.tokens.cached') AS cached_tokens,
    (SELECT group_concat(json_extract(value, '$.code'), ',') FROM json_each(result, '$.warnings'))
        AS warnings,
    price_per_hour,
    1e6 * price_per_hour / (3600.0 * json_extract(result, '$.metrics.output_throughput_tok_s'))
        AS cost_per_million_tokens
FROM (
    SELECT *, CAST(COALESCE(
        (SELECT per_hour FROM prices p
            WHERE p.agent IN ('', host.agent) AND p.part LIKE 'http%'
                AND instr(url, p.part || '/') = 1
            ORDER BY length(p.agent) DESC, length(p.part) DESC LIMIT 1),
        CASE WHEN url IS NULL OR substr(url, instr(url, '://') + 3) GLOB 'localhost[:/]*'
            OR substr(url, instr(url, '://') + 3) GLOB '127.[0-9]*'
            OR substr(url, instr(url, '://') + 3) LIKE '[::1]%' THEN
            COALESCE(
                (SELECT per_hour * gpus FROM prices p
                    WHERE p.agent = host.agent AND p.part = 'gpu' AND gpus > 0),
                (SELECT per_hour FROM prices p WHERE p.agent = host.agent AND p.part = ''))
        END,
        json_extract(result, '$.price_per_hour')) AS REAL) AS price_per_hour
    FROM (
        SELECT *, json_array_length(result, '$.gpus') AS gpus,
            CASE WHEN json_extract(result, '$.model_origin') IS NULL
                AND json_extract(result, '$.imported') IS NULL
                AND json_extract(result, '$.engine_facts.build') LIKE 'http%://%' THEN
                replace(json_extract(result, '$.engine_facts.build'), '?', '/?') || '/'
            END AS url
        FROM jobs) host) j
JOIN runs r ON r.id = j.run;

CREATE VIEW report_metrics AS
SELECT
    j.run,
    j.run || '-' || (j.number + 1) AS job,
    metric.key AS metric,
    COALESCE(statistic.key, 'value') AS statistic,
    CAST(COALESCE(statistic.atom, metric.atom) AS REAL) AS value,
    CASE WHEN COALESCE(statistic.key, 'p50') = 'p50' THEN
        json_extract(j.result, '$.intervals.' || metric.key || '.estimate') END AS estimate,
    CASE WHEN COALESCE(statistic.key, 'p50') = 'p50' THEN
        json_extract(j.result, '$.intervals.' || metric.key || '.low') END AS low,
    CASE WHEN COALESCE(statistic.key, 'p50') = 'p50' THEN
        json_extract(j.result, '$.intervals.' || metric.key || '.high') END AS high,
    json_extract(j.result, '$.sources.' || metric.key) AS source
FROM jobs j
JOIN json_each(j.result, '$.metrics') metric
LEFT JOIN json_each(CASE metric.type WHEN 'object' THEN metric.value END) statistic
WHERE COALESCE(statistic.atom, metric.atom) IS NOT NULL;

CREATE VIEW report_requests AS
SELECT
    j.run,
    j.run || '-' || (j.number + 1) AS job,
    t.round,
    s.request,
    CASE WHEN s.error_kind IS NULL THEN 'completed'
        WHEN s.error_kind = 'cut_off' THEN 'cut_off' ELSE 'failed' END AS status,
    s.error_kind,
    s.error_message,
    s.finish_reason,
    s.planned_ns / 1e6 AS planned_ms,
    s.sent_ns / 1e6 AS sent_ms,
    CASE WHEN json_extract(j.result, '$.metrics.ttft_ms.p50') IS NOT NULL
        AND s.error_kind IS NULL AND s.first_token_ns >= s.sent_ns THEN
        (s.first_token_ns - s.sent_ns) / 1e6 END AS ttft_ms,
    CASE WHEN json_extract(j.result, '$.metrics.latency_ms.p50') IS NOT NULL
        AND s.error_kind IS NULL AND s.ended_ns >= s.sent_ns THEN
        (s.ended_ns - s.sent_ns) / 1e6 END AS latency_ms,
    COALESCE(s.input_tokens, s.prompt_tokens) AS input_tokens,
    s.cached_tokens,
    s.output_tokens,
    s.token_source,
    s.grade,
    s.draft_tokens,
    s.accepted_draft_tokens,
    s.session,
    s.turn,
    s.asked_input_tokens,
    s.asked_output_tokens,
    s.ideal_cached_tokens,
    s.tool_calls,
    s.items
FROM jobs j
JOIN tasks t ON t.run = j.run AND t.job = j.number
JOIN attempts a ON a.run = t.run AND a.task = t.number AND a.state = 'counted'
JOIN samples s ON s.attempt = a.id;
