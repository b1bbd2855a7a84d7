// The telemetry that a timeline can show, in the order of its panels.

import type { Point } from "../../gen/regatta/v1/result_pb";
import type { Axis } from "./frame";

export interface Panel {
  name: string;
  unit?: string;
  lines: Line[];
  /** Few machines have this, so the timeline does not say that it is missing. */
  isRare?: boolean;
  height?: number;
  /** The default runs from zero to the largest value. */
  domain?: (values: number[]) => [number, number];
  axis?: Partial<Axis>;
}

type Line = [name: string, read: (point: Point) => number | undefined];

/** Android's thermal statuses, by their numbers. */
const THERMAL = ["none", "light", "moderate", "severe", "critical", "emergency", "shutdown"];

const gib = (bytes?: bigint) => (bytes === undefined ? undefined : Number(bytes) / 2 ** 30);
const count = (value?: bigint) => (value === undefined ? undefined : Number(value));
const percent = (share?: number) => (share === undefined ? undefined : 100 * share);

const PANELS: Panel[] = [
  {
    name: "Engine's queue",
    unit: "requests",
    axis: { isWhole: true },
    lines: [
      ["running", (point) => count(point.runningRequests)],
      ["queued", (point) => count(point.queuedRequests)],
    ],
  },
  { name: "KV cache", unit: "%", lines: [["in use", (point) => percent(point.kvCacheShare)]] },
  {
    name: "Preemptions",
    isRare: true,
    axis: { isWhole: true },
    lines: [["so far", (point) => count(point.preemptions)]],
  },
  {
    name: "Temperature",
    unit: "°C",
    height: 150,
    // Zero degrees means nothing to a chip, and would flatten a rise that throttles it.
    domain: (values) => [Math.min(...values) - 2, Math.max(...values) + 2],
    lines: [
      ["CPU", (point) => point.cpuCelsius],
      ["GPU", (point) => point.gpuCelsius],
      ["phone's case", (point) => point.skinCelsius],
      ["battery", (point) => point.batteryCelsius],
    ],
  },
  {
    name: "Throttling",
    isRare: true,
    height: 150,
    domain: (values) => [0, Math.max(3, ...values)],
    axis: { isWhole: true, format: (status) => THERMAL[status] ?? String(status) },
    lines: [["Android's thermal status", (point) => point.thermalStatus]],
  },
  {
    name: "Memory",
    unit: "GiB",
    lines: [
      ["engine's processes", (point) => gib(point.processBytes)],
      ["GPU", (point) => gib(point.deviceBytes)],
    ],
  },
  {
    name: "CPU",
    unit: "cores",
    lines: [
      ["engine", (point) => point.engineCores],
      ["other processes", (point) => point.otherCores],
    ],
  },
  { name: "GPU use", unit: "%", lines: [["GPU", (point) => point.gpuPercent]] },
  {
    name: "Power",
    unit: "W",
    lines: [
      ["GPU", (point) => point.gpuWatts],
      ["CPU", (point) => point.cpuWatts],
    ],
  },
  {
    name: "Battery",
    unit: "%",
    isRare: true,
    lines: [["charge", (point) => point.batteryPercent]],
  },
];

/** The panels that these points have figures for, each with only the lines that were measured. */
export function measuredPanels(points: Point[]): Panel[] {
  return PANELS.map((panel) => ({
    ...panel,
    lines: panel.lines.filter(([, read]) => points.some((point) => read(point) !== undefined)),
  })).filter((panel) => panel.lines.length);
}

/** The names of the usual panels that are not among `measured`. */
export function missingPanels(measured: Panel[]): string[] {
  const usual = PANELS.filter((panel) => !panel.isRare).map((panel) => panel.name);
  return usual.filter((name) => !measured.some((panel) => panel.name === name));
}
