// What one result measured. The live page and a report both show this.

import type { ComponentChildren, VNode } from "preact";

import type { JobResult } from "../../gen/regatta/v1/result_pb";
import type { GetRoundResponse } from "../../gen/regatta/v1/result_service_pb";
import { ChartCard } from "../charts/chart-card";
import { Histogram } from "../charts/histogram";
import { Timeline, telemetryRows } from "../charts/timeline";
import { counted, joined, place, words } from "../format";
import { ALL_METRICS, type MetricKey, amount, headline } from "../metrics";
import { Card, Heading, Table } from "../parts/layout";
import { Amount, Badge, Count, Range, WarningNotice, WithCode } from "../parts/marks";
import { MetricName } from "../parts/term";

const TILES: MetricKey[] = [
  "decode_tok_s",
  "prefill_tok_s",
  "ttft_ms",
  "output_throughput_tok_s",
  "item_throughput_items_s",
  "accuracy",
  "peak_memory_bytes",
];

/** What a saved chart of the result says that it is about. */
export function subjectOf(result: JobResult): string {
  const { engineLabel, model, workload, job } = result;
  return joined([place(result), engineLabel, model, workload, `job ${job}`]);
}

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
      {result.reason && (
        <div class="notice bad lines">
          <WithCode text={result.reason} />
        </div>
      )}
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
            rows={incomplete.map(([kind, count]) => [words(kind), <Count value={count} />])}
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
      <ChartCard
        title={<>Timeline{truncationNote}</>}
        note={note}
        rows={round.points.length ? () => telemetryRows(round) : undefined}
      >
        <Timeline round={round} />
      </ChartCard>
      <div class="cards">
        {round.histograms.map((histogram) => (
          <ChartCard title={<MetricName metric={histogram.metric} />} note="in this round">
            <Histogram histogram={histogram} />
          </ChartCard>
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
    const main = value ?? distribution?.p50;
    const cells = [distribution?.mean, distribution?.p90, distribution?.p99].map(
      (cell) => cell !== undefined && <Amount metric={metric} value={cell} />,
    );
    return [
      <MetricName metric={metric} />,
      <Amount metric={metric} value={main} interval={result.intervals[metric]} />,
      ...cells,
      words(result.sources[metric] ?? ""),
    ];
  };
  if (!measured.length) return null;
  return (
    <details class="card">
      <summary>Every metric, over all rounds</summary>
      <p class="quiet small">Under a value is its 95% interval.</p>
      <Table
        columns="<>>>><"
        head={["Metric", "Value or median", "Mean", "p90", "p99", "Measured by"]}
        rows={measured.map(row)}
      />
    </details>
  );
}
