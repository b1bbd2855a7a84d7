// Any two results side by side, with only their differences.

import { type JsonValue, toJson } from "@bufbuild/protobuf";
import type { VNode } from "preact";

import type { Comparison, JobResult } from "../../gen/regatta/v1/result_pb";
import { WorkloadSchema } from "../../gen/regatta/v1/spec_pb";
import { api } from "../api";
import { ChartCard, Subject } from "../charts/chart-card";
import { UNKNOWN, joined, place, warningKinds, words } from "../format";
import { ALL_METRICS, amount, headline, name } from "../metrics";
import { Card, Heading, Table } from "../parts/layout";
import { Amount, Verdict } from "../parts/marks";
import { Await, Empty } from "../parts/states";
import { MetricName } from "../parts/term";
import { useQuery } from "../query";
import { type Params, go, href } from "../route";
import { type Fact, facts, settings } from "./facts";
import { ResultPicker } from "./result-picker";
import { TurnPlot, cacheHits, medianTtft } from "./turns";

type Both = [a: JobResult, b: JobResult];

export function Pair({ params }: { params: Params }): VNode {
  const { a, b } = params;
  return (
    <>
      <Heading title="Side by side" note="What differs between two results. A is the baseline.">
        {a && b && (
          <a class="button" href={href("pair", { a: b, b: a })}>
            Swap A and B
          </a>
        )}
      </Heading>
      <div class="cards pairs">
        <ResultPicker side="A" job={a} other={b} onChoose={(a) => go("pair", { a, b })} />
        <ResultPicker side="B" job={b} other={a} onChoose={(b) => go("pair", { a, b })} />
      </div>
      {a && b && a !== b ? (
        <Differences baseline={a} candidate={b} />
      ) : (
        <Empty title="Choose two results">They may be from any runs, workloads and machines.</Empty>
      )}
    </>
  );
}

function Differences(request: { baseline: string; candidate: string }): VNode {
  const query = useQuery([request], (options) => api.results.compareResults(request, options));
  return (
    <Await query={query}>
      {({ baseline, candidate, comparisons }) =>
        baseline &&
        candidate && (
          <>
            <Verdicts both={[baseline, candidate]} comparisons={comparisons} />
            <Facts both={[baseline, candidate]} />
            <BothTurns both={[baseline, candidate]} />
            <OtherMetrics both={[baseline, candidate]} comparisons={comparisons} />
          </>
        )
      }
    </Await>
  );
}

function Verdicts({ both, comparisons }: { both: Both; comparisons: Comparison[] }): VNode {
  const same = comparisons.filter(({ verdict }) => verdict === "same");
  const refused = comparisons.filter(({ verdict }) => verdict === "not_comparable");
  const reasons = [...new Set(refused.flatMap(({ reason }) => reason ?? []))];
  const notes = [...new Set(comparisons.flatMap((comparison) => comparison.notes))];
  const rows = comparisons
    .filter((comparison) => !same.includes(comparison))
    .map((comparison) => [
      ...metricCells(comparison.metric, both),
      <Verdict comparison={comparison} />,
    ]);
  if (!comparisons.length) {
    return (
      <div class="notice doubt">
        <strong>There is no verdict.</strong> A verdict needs two results that succeeded, are not
        void, and have a main metric in common.
      </div>
    );
  }
  return (
    <>
      {reasons.length > 0 && (
        <div class="notice doubt">
          <strong>
            {refused.length < comparisons.length ? "Some figures are not" : "Not"} comparable:
          </strong>{" "}
          {reasons.join("; ")}.
        </div>
      )}
      <Card title="Verdicts" note="with 95% intervals · a ratio compares the means over rounds">
        {rows.length > 0 && (
          <Table columns="<>><" head={["Metric", "A", "B", "B against A"]} rows={rows} />
        )}
        <p class="quiet small">
          {same.length > 0 && `The same: ${same.map(({ metric }) => name(metric)).join(", ")}. `}
          {notes.length > 0 && `Notes: ${notes.join("; ")}.`}
        </p>
      </Card>
    </>
  );
}

function metricCells(metric: string, both: Both): VNode[] {
  const [a, b] = both.map((result) => result.sources[metric]);
  const cell = (result: JobResult) => (
    <>
      <Amount
        metric={metric}
        value={headline(result, metric)}
        interval={result.intervals[metric]}
      />
      {a && b && a !== b && <small class="quiet">by {words(result.sources[metric] ?? "")}</small>}
    </>
  );
  return [<MetricName metric={metric} />, ...both.map(cell)];
}

function Facts({ both }: { both: Both }): VNode {
  const [a, b] = both.map((result) => new Map(comparedFacts(result).filter(([, value]) => value)));
  const labels = [...new Set([...(a?.keys() ?? []), ...(b?.keys() ?? [])])];
  const differing = labels.filter((label) => a?.get(label) !== b?.get(label));
  const link = ({ job }: JobResult) => <a href={href("result", { job })}>{job}</a>;
  const row = (label: string) => [label, a?.get(label) ?? UNKNOWN, b?.get(label) ?? UNKNOWN];
  return (
    <Card title="What ran" note={`${labels.length - differing.length} other facts are the same`}>
      <div class="differences">
        <Table
          columns="<<<"
          head={["Fact", "A", "B"]}
          rows={[["Job", ...both.map(link)], ...differing.map(row)]}
        />
      </div>
    </Card>
  );
}

/** Each setting and each key of the workload is a fact of its own, so that equal ones drop out. */
function comparedFacts(result: JobResult): Fact[] {
  const { imported, workloadSpec, warnings, requests } = result;
  const workload =
    workloadSpec && toJson(WorkloadSchema, workloadSpec, { useProtoFieldName: true });
  return [
    ["Status", joined([result.status, result.reason, result.void && `void: ${result.void}`])],
    ["Agent", place(result)],
    ["Label", result.engineLabel],
    ...facts(result),
    ...settings(result).flatMap(([group, values]) =>
      values.map(([key, text]): Fact => [`${group}: ${key}`, text]),
    ),
    ...flattened("Workload", workload ?? result.workload),
    ["Concurrency", imported?.concurrency?.toString()],
    ["Rounds", String(result.rounds)],
    ["Completed requests", requests?.completed?.toString()],
    ["Failed requests", requests?.failed?.toString()],
    ["Warnings", warningKinds(warnings)],
  ];
}

function flattened(label: string, value: JsonValue): Fact[] {
  if (value === null || typeof value !== "object") return [[label, String(value)]];
  return Object.entries(value).flatMap(([key, inner]) =>
    flattened(`${label} ${words(key)}`, inner),
  );
}

/** Turns can be laid over each other only if both results had the same conversations. */
function BothTurns({ both: [a, b] }: { both: Both }): VNode | null {
  if (a.workloadDigest !== b.workloadDigest || !a.turns.length || !b.turns.length) return null;
  const label = (side: string, result: JobResult) =>
    `${side}: ${joined([place(result), result.engineLabel, result.model])}`;
  const hits = [cacheHits(label("A", a), a.turns), cacheHits(label("B", b), b.turns)];
  return (
    <Subject.Provider value={`Workload ${a.workload}, jobs ${a.job} and ${b.job}`}>
      <div class="cards pairs">
        <ChartCard title="TTFT turn by turn" note="medians">
          <TurnPlot
            metric="ttft_ms"
            series={[medianTtft(label("A", a), a.turns), medianTtft(label("B", b), b.turns)]}
          />
        </ChartCard>
        {hits.some((series) => series.marks.length) && (
          <ChartCard title="Cache hits turn by turn">
            <TurnPlot metric="cache_hit_rate" series={hits} />
          </ChartCard>
        )}
      </div>
    </Subject.Provider>
  );
}

function OtherMetrics(props: { both: Both; comparisons: Comparison[] }): VNode | null {
  const { both, comparisons } = props;
  const differs = (metric: string) =>
    new Set(both.map((result) => amount(metric, headline(result, metric)))).size > 1;
  const metrics = ALL_METRICS.filter(
    (metric) => differs(metric) && !comparisons.some((judged) => judged.metric === metric),
  );
  if (!metrics.length) return null;
  return (
    <details class="card">
      <summary>Other figures that differ</summary>
      <p class="quiet small">These have no verdict, so a difference may be noise.</p>
      <Table
        columns="<>>"
        head={["Metric", "A", "B"]}
        rows={metrics.map((metric) => metricCells(metric, both))}
      />
    </details>
  );
}
