// What one result measured. The live page and a report both show this.

import type { ComponentChildren, VNode } from "preact";

import type { JobResult } from "../../gen/regatta/v1/result_pb";
import type { GetRoundResponse } from "../../gen/regatta/v1/result_service_pb";
import { Histogram } from "../charts/histogram";
import { Timeline } from "../charts/timeline";
import { counted, joined, place, words } from "../format";
import { ALL_METRICS, type MetricKey, amount, headline } from "../metrics";
import { Card, Heading, Table } from "../parts/layout";
import { Badge, WarningNotice, Range } from "../parts/marks";
import { MetricName } from "../parts/term";

const TILES: MetricKey[] = [
  "decode_tok_s",
  "prefill_tok_s",
  "ttft_ms",
  "output_throughput_tok_s",
  "accuracy",
  "peak_memory_bytes",
];

export function Summary({
  result,
  children,
}: {
  result: JobResult;
  children: ComponentChildren;
}): VNode {
  const { requests, imported } = result;
  const incomplete = Object.entries({
    ...requests?.errors,
    cut_off: requests?.cutOff ?? 0n,
    unsent: requests?.unsent ?? 0n,
  }).filter(([, count]) => count > 0n);
  const completed =
    requests?.completed !== undefined && `${counted(requests.completed, "request")} completed`;
  return (
    <>
      <Heading
        title={`${place(result)} · ${result.engineLabel}`}
        note={
          <>
            <Badge word={result.status} />{" "}
            {joined([result.model, result.workload, counted(result.rounds, "round"), completed])}
          </>
        }
      >
        {children}
      </Heading>
      {result.void && (
        <div class="notice bad">
          <strong>Void:</strong> {result.void}
        </div>
      )}
      {result.reason && <div class="notice bad">{result.reason}</div>}
      {imported && (
        <div class="notice">
          <strong>
            Measured by {imported.tool}
            {imported.notes.length ? ":" : "."}
          </strong>{" "}
          {imported.notes.join("; ")}
        </div>
      )}
      {result.warnings.map((warning) => (
        <WarningNotice warning={warning} />
      ))}
      <dl class="tiles">
        {TILES.filter((metric) => headline(result, metric) !== undefined).map((metric) => (
          <div class="card">
            <dt>
              <MetricName metric={metric} />
            </dt>
            <dd>
              {amount(metric, headline(result, metric))}
              <Range metric={metric} interval={result.intervals[metric]} />
            </dd>
          </div>
        ))}
      </dl>
      {incomplete.length > 0 && (
        <Card title="Requests that did not complete">
          <Table
            columns="<>"
            head={["Kind", "Requests"]}
            rows={incomplete.map(([kind, count]) => [words(kind), count.toLocaleString("en")])}
          />
        </Card>
      )}
    </>
  );
}

export function Round({
  round,
  note,
}: {
  round: GetRoundResponse;
  note: ComponentChildren;
}): VNode {
  const truncationNote = round.spans.length === 1000 && " (the first 1,000 requests)";
  return (
    <>
      {round.samplesDropped && (
        <div class="notice">
          The raw samples of this run were dropped by the retention, so its requests cannot be
          drawn. Its figures are kept.
        </div>
      )}
      <Card title={<>Timeline{truncationNote}</>} note={note}>
        <Timeline round={round} />
      </Card>
      <div class="cards">
        {round.histograms.map((histogram) => (
          <Card title={<MetricName metric={histogram.metric} />} note="in this round">
            <Histogram histogram={histogram} />
          </Card>
        ))}
      </div>
    </>
  );
}

export function Figures({ result }: { result: JobResult }): VNode | null {
  const measured = [...new Set([...ALL_METRICS, ...Object.keys(result.sources)])].filter(
    (metric) => metric in result.sources,
  );
  const row = (metric: string) => {
    const { value, distribution } = result.metrics[metric] ?? {};
    const cells = [
      value ?? distribution?.p50,
      distribution?.mean,
      distribution?.p90,
      distribution?.p99,
    ].map((cell) => cell !== undefined && amount(metric, cell));
    const interval = result.intervals[metric];
    return [
      <MetricName metric={metric} />,
      ...cells,
      interval && <Range metric={metric} interval={interval} />,
      words(result.sources[metric] ?? ""),
    ];
  };
  if (!measured.length) return null;
  return (
    <details class="card">
      <summary>Every metric, over all rounds</summary>
      <Table
        columns="<>>>>><"
        head={["Metric", "Value or median", "Mean", "p90", "p99", "95% interval", "Measured by"]}
        rows={measured.map(row)}
      />
    </details>
  );
}
