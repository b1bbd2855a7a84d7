// What a capacity search measured at each load.

import type { VNode } from "preact";

import type {
  CapacityCurve,
  CapacityParameters,
  CapacitySearch,
  CapacityStep,
} from "../../gen/regatta/v1/capacity_service_pb";
import { ChartCard, Subject } from "../charts/chart-card";
import { loadAxis } from "../charts/frame";
import { metricAxis } from "../charts/metric-axis";
import { Guide, Plot } from "../charts/plot";
import type { Mark } from "../charts/series";
import { joined, present, words } from "../format";
import { type MetricKey, amount, name, reading } from "../metrics";
import { Table } from "../parts/layout";
import { Amount, Badge, Count } from "../parts/marks";
import { href } from "../route";

/** The fields of a step, by metric. The parameters have a limit for each wait, in the same field. */
const RATES = [
  ["output_throughput_tok_s", "outputThroughputTokS"],
  ["item_throughput_items_s", "itemThroughputItemsS"],
] as const;
const WAITS = [
  ["ttft_ms", "ttftMs"],
  ["tpot_ms", "tpotMs"],
  ["latency_ms", "latencyMs"],
] as const;

interface Column {
  metric: MetricKey;
  title: string;
  read: (step: CapacityStep) => number | undefined;
  limit?: number;
}

export function unitOf(parameters?: CapacityParameters): string {
  return parameters?.unit === "speed" ? "times the trace's speed" : words(parameters?.unit ?? "");
}

export function limitsOf(parameters?: CapacityParameters): { metric: string; limit: number }[] {
  return WAITS.flatMap(([metric, field]) => {
    const limit = parameters?.[field];
    return limit === undefined ? [] : { metric, limit };
  });
}

interface Props {
  search: CapacitySearch;
  nameOf: (curve: CapacityCurve) => string;
}

export function Loads({ search, nameOf }: Props): VNode | null {
  const { curves, parameters } = search;
  const columns: Column[] = [
    ...RATES.map<Column>(([metric, field]) => ({
      metric,
      title: name(metric),
      read: (step) => step[field],
    })),
    ...WAITS.map<Column>(([metric, field]) => ({
      metric,
      title: `${parameters?.percentile ?? ""} ${name(metric)}`,
      read: (step) => step[field],
      limit: parameters?.[field],
    })),
  ].filter(({ read }) =>
    curves.some(({ steps }) => steps.some((step) => read(step) !== undefined)),
  );
  const rows = curves.flatMap((curve) =>
    curve.steps.map((step) => [
      <a href={href("result", { job: step.job })}>{nameOf(curve)}</a>,
      <Count value={step.load} />,
      ...columns.map(({ metric, read }) => <Amount metric={metric} value={read(step)} />),
      <>
        <Badge word={step.miss ? "missed" : "passed"} />
        <small class="quiet">{joined(caveats(step), "; ")}</small>
      </>,
    ]),
  );
  if (!rows.length) return null;
  return (
    <Subject.Provider value={`Capacity search ${search.name}`}>
      <div class="cards pairs">
        {columns.map((column) => (
          <LoadChart key={column.metric} search={search} nameOf={nameOf} column={column} />
        ))}
      </div>
      <details class="card">
        <summary>The figures at each load, in the order that they ran</summary>
        <Table
          columns={`<>${">".repeat(columns.length)}<`}
          head={["Result", "Load", ...columns.map((column) => column.title), "Outcome"]}
          rows={rows}
        />
      </details>
    </Subject.Provider>
  );
}

function LoadChart({ search, nameOf, column }: Props & { column: Column }): VNode {
  const { metric, title, limit } = column;
  const series = search.curves.map((curve) => ({
    name: nameOf(curve),
    marks: marks(curve, column),
  }));
  // The limit is on the axis even if every load is far below it.
  const atLimit = limit === undefined ? [] : [{ x: 0, y: limit, details: [] }];
  return (
    <ChartCard title={`${title} against load`} note="a label marks the capacity">
      <Plot
        description={`${title} at each load`}
        height={260}
        series={series}
        axes={(marks) => [
          loadAxis(
            marks.map((mark) => mark.x),
            `Load (${unitOf(search.parameters)})`,
          ),
          metricAxis(metric, [...marks, ...atLimit], "y"),
        ]}
        flaws={{ failed: "did not pass", doubt: "disturbed" }}
        behind={(layout) =>
          limit !== undefined && (
            <Guide layout={layout} at={limit} label={`limit: ${amount(metric, limit)}`} />
          )
        }
      />
    </ChartCard>
  );
}

/** A load that was measured again is drawn only as its second run. */
function marks({ steps, capacity }: CapacityCurve, { metric, read }: Column): Mark[] {
  const latest = [...new Map(steps.map((step) => [step.load, step])).values()];
  return latest
    .sort((a, b) => a.load - b.load)
    .flatMap<Mark>((step) => {
      const y = read(step);
      if (y === undefined) return [];
      return {
        x: step.load,
        y,
        label: step.load === capacity ? String(capacity) : undefined,
        flaw: step.miss ? "failed" : step.disturbance ? "doubt" : undefined,
        details: [`Load: ${step.load}`, reading(metric, y), ...caveats(step)],
        href: href("result", { job: step.job }),
      };
    });
}

function caveats({ miss, disturbance, isRepeat, isCertain, isBroken }: CapacityStep): string[] {
  return present([
    miss,
    disturbance && `disturbed (${words(disturbance)})`,
    isRepeat && "measured again",
    !isCertain && !isBroken && !disturbance && "not beyond the noise",
  ]);
}
