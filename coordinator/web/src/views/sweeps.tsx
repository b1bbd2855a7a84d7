// Curves over load and over depth. The Compare page, a result and a report all show these.

import type { VNode } from "preact";

import type { CurvePoint, Sweep } from "../../gen/regatta/v1/result_service_pb";
import { ChartCard, Subject } from "../charts/chart-card";
import { type Axis, fromZero, loadAxis } from "../charts/frame";
import { Frontier, FrontierKey } from "../charts/frontier";
import { metricAxis } from "../charts/metric-axis";
import { Plot } from "../charts/plot";
import type { Mark, Series } from "../charts/series";
import { counted, joined, labeller, present, words } from "../format";
import { type MetricKey, isLowerBetter, name, reading } from "../metrics";
import { Choice, Table } from "../parts/layout";
import { Amount, Count } from "../parts/marks";
import { go, href, useRoute } from "../route";

/** In place of a metric: the horizontal axis is the load or the depth itself. */
const OWN_AXIS = "at";
/** The choices for each axis. The default is the first that every curve has. */
const LOAD_Y: MetricKey[] = [
  "output_throughput_per_gpu_tok_s",
  "output_throughput_tok_s",
  "item_throughput_items_s",
  "cost",
  "tokens_per_joule",
  "ttft_ms",
  "latency_ms",
];
const LOAD_X: (MetricKey | typeof OWN_AXIS)[] = ["decode_tok_s", "latency_ms", "ttft_ms", OWN_AXIS];
const DEPTH_Y: MetricKey[] = ["decode_tok_s", "prefill_tok_s", "ttft_ms", "cache_hit_rate"];
const AXIS_NAMES: Record<string, string> = {
  concurrency: "Concurrency",
  rate: "Arrivals a second",
  speed: "Speed of the trace",
  depth: "Depth in tokens",
};
const FLAWS = { failed: "requests failed", doubt: "disturbed, or other work than the rest" };

export function Sweeps({ sweeps }: { sweeps: Sweep[] }): VNode {
  return (
    <>
      {sweeps.map((sweep) => (
        <Subject.Provider value={joined([`Workload ${sweep.workload}`, onlyModel(sweep)])}>
          {sweep.axis === "depth" ? <OverDepth sweep={sweep} /> : <OverLoad sweep={sweep} />}
        </Subject.Provider>
      ))}
    </>
  );
}

function OverLoad({ sweep }: { sweep: Sweep }): VNode | null {
  const { view, params } = useRoute();
  const choose = (key: string) => (value: string) => go(view, { ...params, [key]: value });
  const x = choices(sweep, LOAD_X, params.x);
  const y = choices(sweep, LOAD_Y, params.y);
  if (!x.chosen || !y.chosen) return null;
  const options = (keys: string[]) =>
    keys.map((key): [string, string] => [key, axisName(sweep, key)]);
  const against = x.chosen === "decode_tok_s" ? "each stream's speed" : axisName(sweep, x.chosen);
  return (
    <ChartCard
      title={`${name(y.chosen)} against ${against}`}
      note={joined([
        sweep.workload,
        x.chosen !== OWN_AXIS && `labels give the ${axisName(sweep, OWN_AXIS).toLowerCase()}`,
      ])}
    >
      <div class="controls axes">
        <Choice
          label="Vertical axis"
          value={y.chosen}
          options={options(y.keys)}
          onChoose={choose("y")}
        />
        <Choice
          label="Horizontal axis"
          value={x.chosen}
          options={options(x.keys)}
          onChoose={choose("x")}
        />
        <Choice
          label="Vertical scale"
          value={params.scale ?? ""}
          options={[
            ["", "Linear"],
            ["log", "Logarithmic"],
          ]}
          onChoose={choose("scale")}
        />
      </div>
      <Curves sweep={sweep} x={x.chosen} y={y.chosen} isLog={params.scale === "log"} height={420} />
      <Figures sweep={sweep} metrics={[...new Set([...x.keys, ...y.keys])]} />
    </ChartCard>
  );
}

function OverDepth({ sweep }: { sweep: Sweep }): VNode {
  const { keys } = choices(sweep, DEPTH_Y);
  return (
    <>
      <div class="cards pairs">
        {keys.map((metric) => (
          <ChartCard title={`${name(metric)} against depth`} note={sweep.workload}>
            <Curves sweep={sweep} x={OWN_AXIS} y={metric} height={260} />
          </ChartCard>
        ))}
      </div>
      <Figures sweep={sweep} metrics={keys} isCard />
    </>
  );
}

interface CurvesProps {
  sweep: Sweep;
  x: string;
  y: string;
  height: number;
  isLog?: boolean;
}

/** Figures from different sensors or measurers cannot be compared, so each kind gets its own plot. */
function Curves({ sweep, x, y, height, isLog }: CurvesProps): VNode {
  const label = labeller(sweep.curves);
  const measurer = (point: CurvePoint) =>
    joined([...new Set([x, y].map((key) => words(sourceOf(point, key) ?? "")))], " and ");
  const isPlotted = (point: CurvePoint) => has(point, x) && has(point, y);
  const plotted = sweep.curves.flatMap((curve) => curve.points).filter(isPlotted);
  const measurers = [...new Set(plotted.map(measurer))];
  const lacking = sweep.curves.filter((curve) => !curve.points.some(isPlotted));
  const seriesOf = (source: string) =>
    sweep.curves.map<Series>((curve) => ({
      name: label(curve),
      marks: curve.points
        .filter((point) => isPlotted(point) && measurer(point) === source)
        .map((point) => mark(sweep, point, x, y)),
    }));
  const axes = (marks: Mark[]): [Axis, Axis] => [
    x === OWN_AXIS ? ownAxis(sweep, marks) : metricAxis(x, marks, "x"),
    metricAxis(y, marks, "y", isLog),
  ];
  const sign = (metric: string) => (isLowerBetter(metric) ? -1 : 1);
  const areRivals = x !== OWN_AXIS && sweep.curves.length > 1 && onlyModel(sweep) !== undefined;
  const hasFrontier = (source: string) =>
    areRivals && seriesOf(source).some(({ marks }) => marks.some((mark) => !mark.flaw));
  const notes = joined(
    [
      lacking.length > 0 &&
        `Not drawn, for lack of these figures: ${lacking.map(label).join("; ")}.`,
      !onlyModel(sweep) && "The models differ, so a token may not be the same amount of text.",
      sweep.total > sweep.curves.length &&
        `These are the best ${sweep.curves.length} of ${counted(sweep.total, "curve")}.`,
    ],
    " ",
  );
  return (
    <>
      {measurers.map((source) => (
        <div key={source}>
          {(measurers.length > 1 || y === "tokens_per_joule") && <h3>Measured by {source}</h3>}
          <Plot
            description={`${name(y)} against ${axisName(sweep, x)}`}
            height={height}
            series={seriesOf(source)}
            axes={axes}
            flaws={FLAWS}
            behind={(layout, marks) =>
              hasFrontier(source) && (
                <Frontier layout={layout} marks={marks} directions={[sign(x), sign(y)]} />
              )
            }
          >
            {hasFrontier(source) && <FrontierKey />}
          </Plot>
        </div>
      ))}
      {notes && <p class="quiet small">{notes}</p>}
    </>
  );
}

function mark(sweep: Sweep, point: CurvePoint, x: string, y: string): Mark {
  const { job, at, intervals, failures, doubt } = point;
  const describe = (key: string) =>
    key !== OWN_AXIS && reading(key, valueOf(point, key), intervals[key]);
  return {
    x: valueOf(point, x) ?? 0,
    y: valueOf(point, y) ?? 0,
    label: x === OWN_AXIS ? undefined : String(at),
    // Intervals in two directions would bury the curves, so the readout has them instead.
    yInterval: x === OWN_AXIS ? intervals[y] : undefined,
    flaw: failures ? "failed" : doubt ? "doubt" : undefined,
    details: present([
      `${axisName(sweep, OWN_AXIS)}: ${at.toLocaleString("en")}`,
      describe(y),
      describe(x),
      failures,
      doubt,
    ]),
    href: href("result", { job }),
  };
}

function ownAxis(sweep: Sweep, marks: Mark[]): Axis {
  const places = marks.map((mark) => mark.x);
  const axis = loadAxis(places, axisName(sweep, OWN_AXIS));
  return sweep.axis === "depth" ? { ...axis, domain: fromZero(places, 1.03), isLog: false } : axis;
}

function Figures(props: { sweep: Sweep; metrics: string[]; isCard?: boolean }): VNode {
  const { sweep, isCard } = props;
  const metrics = props.metrics.filter((key) => key !== OWN_AXIS);
  const label = labeller(sweep.curves);
  const rows = sweep.curves.flatMap((curve) =>
    curve.points.map((point) => [
      <a href={href("result", { job: point.job })}>{label(curve)}</a>,
      <Count value={point.at} />,
      ...metrics.map((key) => (
        <Amount metric={key} value={valueOf(point, key)} interval={point.intervals[key]} />
      )),
      joined([point.failures, point.doubt], "; "),
    ]),
  );
  return (
    <details class={isCard ? "card" : undefined}>
      <summary>The figures at each {sweep.axis}</summary>
      <Table
        columns={`<>${">".repeat(metrics.length)}<`}
        head={["Result", axisName(sweep, OWN_AXIS), ...metrics.map(name), "Caveat"]}
        rows={rows}
      />
    </details>
  );
}

/** The keys that any curve has, and the one to show. */
function choices(sweep: Sweep, all: string[], wanted?: string) {
  const curvesWith = (key: string) =>
    sweep.curves.filter((curve) => curve.points.some((point) => has(point, key))).length;
  const keys = all.filter((key) => curvesWith(key) > 0);
  const onEveryCurve = keys.find((key) => curvesWith(key) === sweep.curves.length);
  return { keys, chosen: keys.find((key) => key === wanted) ?? onEveryCurve ?? keys[0] };
}

function valueOf(point: CurvePoint, key: string): number | undefined {
  if (key === OWN_AXIS) return point.at;
  return key === "cost" ? point.cost : point.values[key];
}

function has(point: CurvePoint, key: string): boolean {
  return valueOf(point, key) !== undefined;
}

function sourceOf(point: CurvePoint, key: string): string | undefined {
  return point.sources[key === "cost" ? "output_throughput_tok_s" : key];
}

function axisName(sweep: Sweep, key: string): string {
  return key === OWN_AXIS ? (AXIS_NAMES[sweep.axis] ?? words(sweep.axis)) : name(key);
}

function onlyModel({ curves }: Sweep): string | undefined {
  const models = new Set(curves.map((curve) => curve.side?.model));
  return models.size === 1 ? [...models][0] : undefined;
}
