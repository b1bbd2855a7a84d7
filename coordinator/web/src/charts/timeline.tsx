// A round's requests and, below them, the engine's and the machine's telemetry, on one time axis.

import type { VNode } from "preact";

import type { Point } from "../../gen/regatta/v1/result_pb";
import type { GetRoundResponse, Span } from "../../gen/regatta/v1/result_service_pb";
import { figure, words } from "../format";
import type { CsvRows } from "./csv";
import { type Axis, Frame, fromZero } from "./frame";
import { Key } from "./legend";
import { type Panel, measuredPanels, missingPanels } from "./panels";
import { Plot } from "./plot";
import type { Series } from "./series";

export function Timeline({ round: { spans, points } }: { round: GetRoundResponse }): VNode {
  const times = [
    ...spans.flatMap((span) => [span.sentMs, span.endedMs]),
    ...points.map((point) => Number(point.atMs)),
  ];
  const x: Axis = { domain: [Math.min(0, ...times) / 1000, Math.max(1, ...times) / 1000] };
  const labelled = { ...x, label: "Seconds" };
  const panels = measuredPanels(points);
  const missing = missingPanels(panels);
  return (
    <div class="timeline">
      {spans.length > 0 && <Requests spans={spans} axis={labelled} />}
      {panels.map((panel, index) => (
        <Telemetry
          key={panel.name}
          panel={panel}
          points={points}
          axis={index === panels.length - 1 ? labelled : x}
        />
      ))}
      <p class="quiet small">
        The engine starts and warms up before 0 s.
        {missing.length > 0 && ` Not measured: ${missing.join(", ")}.`}
      </p>
    </div>
  );
}

/** The telemetry as a table, with a row for each moment. */
export function telemetryRows({ points }: GetRoundResponse): CsvRows {
  const columns = measuredPanels(points).flatMap((panel) =>
    panel.lines.map(([line, read]) => ({ heading: `${title(panel)}: ${line}`, read })),
  );
  return [
    ["Seconds", ...columns.map((column) => column.heading)],
    ...points.map((point) => [seconds(point), ...columns.map((column) => column.read(point))]),
  ];
}

function title({ name, unit }: Panel): string {
  return unit ? `${name} (${unit})` : name;
}

function seconds(point: Point): number {
  return Number(point.atMs) / 1000;
}

function Telemetry({ panel, points, axis }: { panel: Panel; points: Point[]; axis: Axis }): VNode {
  const shown = (value: number) =>
    panel.axis?.format?.(value) ??
    `${Number.isInteger(value) ? value : figure(value)} ${panel.unit ?? ""}`;
  const series = panel.lines.map<Series>(([name, read], index) => ({
    name,
    style: index % 2 ? "dashed" : "line",
    marks: points.flatMap((point) => {
      const y = read(point);
      const x = seconds(point);
      return y === undefined ? [] : [{ x, y, details: [`${shown(y)} at ${x.toFixed(1)} s`] }];
    }),
  }));
  const values = series.flatMap(({ marks }) => marks.map((mark) => mark.y));
  const domain = (panel.domain ?? fromZero)(values);
  return (
    <Plot
      description={`${title(panel)} over the round`}
      height={(panel.height ?? 110) + (axis.label ? 34 : 0)}
      series={series}
      axes={() => [axis, { domain, label: title(panel), ...panel.axis }]}
    />
  );
}

function Requests({ spans, axis }: { spans: Span[]; axis: Axis }): VNode {
  // Each request goes in the first free lane, so each lane looks like one stream.
  const laneEnds: number[] = [];
  const placed = spans
    .toSorted((a, b) => a.sentMs - b.sentMs)
    .map((span) => {
      const free = laneEnds.findIndex((end) => end <= span.sentMs);
      const lane = free < 0 ? laneEnds.length : free;
      laneEnds[lane] = span.endedMs;
      return { span, lane };
    });
  const key = (name: string, className: string) => (
    <li>
      <Key name={name}>
        <path class={className} d="M-8-5H8V5H-8z" />
      </Key>
    </li>
  );
  return (
    <div class="plot">
      <Frame
        description="When each request was waiting and decoding"
        height={Math.min(260, 36 + 22 * laneEnds.length) + 34}
        x={axis}
        y={{ domain: [laneEnds.length, 0], label: "Requests", ticks: [] }}
      >
        {(x, y) =>
          placed.map(({ span: { request, sentMs, firstTokenMs, endedMs, errorKind }, lane }) => {
            const part = (className: string, from: number, to: number) => (
              <rect
                class={className}
                x={x(from / 1000)}
                width={Math.max(1, x(to / 1000) - x(from / 1000) - 1)}
                y={y(lane)}
                height={0.8 * (y(1) - y(0))}
              />
            );
            return (
              <g>
                <title>{`Request ${request}: ${errorKind ? words(errorKind) : "ended"} after ${figure(endedMs - sentMs)} ms`}</title>
                {part(errorKind ? "fill broken" : "fill waiting", sentMs, endedMs)}
                {!errorKind && firstTokenMs !== undefined && part("fill", firstTokenMs, endedMs)}
              </g>
            );
          })
        }
      </Frame>
      <ul class="legend">
        {key("until the first token", "fill waiting")}
        {key("decoding", "fill")}
        {spans.some((span) => span.errorKind) && key("failed", "fill broken")}
      </ul>
    </div>
  );
}
