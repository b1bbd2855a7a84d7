// A chart's axes and grid. The chart is redrawn at its container's width instead of scaled, so text
// keeps its size.

import { type ScaleContinuousNumeric, scaleLinear, scaleLog } from "d3-scale";
import type { ComponentChildren, RefObject, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

export type Scale = ScaleContinuousNumeric<number, number>;

export interface Axis {
  domain: [number, number];
  label?: string;
  /** The default is round numbers. An empty list gives an axis without labels. */
  ticks?: number[];
  format?: (value: number) => string;
  isLog?: boolean;
  /** The axis counts things, so it has no tick between two whole numbers. */
  isWhole?: boolean;
}

/** Where a chart's axes put each value. */
export interface Layout {
  width: number;
  height: number;
  x: Scale;
  y: Scale;
  xAxis: Axis;
  yAxis: Axis;
}

const MARGIN = { top: 28, right: 20, left: 60 };
const TICK_SPACING = { x: 80, y: 50 };
/** The width of a character of a chart's text, on the generous side. */
export const CHARACTER_WIDTH = 7;

/** Lays the axes out for the width of the element that is given the returned reference. */
export function useLayout(
  height: number,
  xAxis: Axis,
  yAxis: Axis,
): [RefObject<HTMLDivElement | null>, Layout] {
  const box = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (box.current) observer.observe(box.current);
    return () => observer.disconnect();
  }, []);
  const x = scale(xAxis, MARGIN.left, Math.max(width, 160) - MARGIN.right);
  const y = scale(yAxis, height - (xAxis.label ? 42 : 8), MARGIN.top);
  if (!yAxis.ticks && !yAxis.isLog) y.nice(tickCount(y, TICK_SPACING.y));
  return [box, { width, height, x, y, xAxis, yAxis }];
}

function scale({ domain, isLog }: Axis, from: number, to: number): Scale {
  return (isLog ? scaleLog(domain, [from, to]) : scaleLinear(domain, [from, to])).clamp(true);
}

export function ends(scale: Scale): [number, number] {
  const [from = 0, to = 0] = scale.range();
  return [from, to];
}

function tickCount(scale: Scale, spacing: number): number {
  const [from, to] = ends(scale);
  return Math.max(2, Math.abs(to - from) / spacing);
}

/** The ticks with their labels. `room` gives the pixels that a label needs along the axis. */
function ticks(axis: Axis, scale: Scale, spacing: number, room: (label: string) => number) {
  let values = axis.ticks ?? scale.ticks(tickCount(scale, spacing));
  if (axis.isWhole) values = values.filter(Number.isInteger);
  if (axis.isLog && !axis.ticks) {
    const round = values.filter((value) => /^[125]e/.test(value.toExponential()));
    if (round.length > 2) values = round;
  }
  const kept: { at: number; label: string }[] = [];
  for (const value of values) {
    const label = axis.format?.(value) ?? value.toLocaleString("en", { maximumFractionDigits: 6 });
    const at = scale(value);
    const last = kept.at(-1);
    if (!last || Math.abs(at - last.at) >= (room(label) + room(last.label)) / 2)
      kept.push({ at, label });
  }
  return kept;
}

export function Axes({ layout }: { layout: Layout }): VNode {
  const { x, y, xAxis, yAxis, height } = layout;
  const [left, right] = ends(x);
  const [bottom] = ends(y);
  const labelWidth = (label: string) => CHARACTER_WIDTH * (label.length + 1);
  return (
    <>
      <text class="label" x={0} y={12}>
        {yAxis.label}
      </text>
      {ticks(yAxis, y, TICK_SPACING.y, () => 16).map(({ at, label }) => (
        <>
          <line class="grid" x1={left} x2={right} y1={at} y2={at} />
          <text x={left - 8} y={at + 4} text-anchor="end">
            {label}
          </text>
        </>
      ))}
      <line class="axis" x1={left} x2={right} y1={bottom} y2={bottom} />
      {ticks(xAxis, x, TICK_SPACING.x, labelWidth).map(({ at, label }) => (
        <>
          <line class="axis" x1={at} x2={at} y1={bottom} y2={bottom + 4} />
          {xAxis.label && (
            <text x={at} y={bottom + 18} text-anchor="middle">
              {label}
            </text>
          )}
        </>
      ))}
      <text class="label" x={right} y={height - 4} text-anchor="end">
        {xAxis.label}
      </text>
    </>
  );
}

interface Props {
  /** The chart's description for screen readers. */
  description: string;
  height: number;
  x: Axis;
  y: Axis;
  children: (x: Scale, y: Scale) => ComponentChildren;
}

export function Frame({ description, height, x, y, children }: Props): VNode {
  const [box, layout] = useLayout(height, x, y);
  return (
    <div ref={box} class="chart">
      <svg role="img" aria-label={description} width={layout.width} height={height}>
        <Axes layout={layout} />
        {children(layout.x, layout.y)}
      </svg>
    </div>
  );
}

/** A domain that starts at zero, so that a small difference looks small. `headroom` scales its end. */
export function fromZero(values: (number | undefined)[], headroom = 1): [number, number] {
  return [0, headroom * Math.max(0, ...values.map((value) => value ?? 0)) || 1];
}

/** A logarithmic axis around the values that are above zero. */
export function logarithmic(values: number[]): Axis {
  const positive = values.filter((value) => value > 0);
  if (!positive.length) return { domain: [0, 1] };
  return { domain: [Math.min(...positive) / 1.25, Math.max(...positive) * 1.25], isLog: true };
}

/** An axis with a tick at each load. Loads usually double, so the axis is logarithmic. */
export function loadAxis(loads: number[], label: string): Axis {
  const ticks = [...new Set(loads)].sort((a, b) => a - b);
  return { ...logarithmic(ticks), ticks, label };
}
