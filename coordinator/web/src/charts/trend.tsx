// The chart of one metric over a case's history.

import type { VNode } from "preact";

import type { History } from "../../gen/regatta/v1/result_service_pb";
import { present, time } from "../format";
import { name, reading } from "../metrics";
import { href } from "../route";
import { type Axis, type Layout, ends } from "./frame";
import { metricAxis } from "./metric-axis";
import { Plot } from "./plot";
import type { Mark } from "./series";

/** With fewer pixels than this for each change, the labels would bury the points. */
const LABEL_SPACING = 120;

/** Draws the results evenly spaced, not by date, so that several from one day do not overlap. */
export function Trend({ history: { metric, entries } }: { history: History }): VNode {
  const day = (index: number) => {
    const ms = entries[index]?.measuredMs;
    return ms === undefined
      ? ""
      : new Date(Number(ms)).toLocaleDateString(undefined, { month: "short", day: "numeric" });
  };
  const order: Axis = {
    domain: [-0.5, entries.length - 0.5],
    label: "Results, in order",
    isWhole: true,
    format: day,
  };
  const marks = entries.flatMap<Mark>((entry, index) => {
    const { side, value, interval, changes, setAside, measuredMs } = entry;
    if (value === undefined) return [];
    return {
      x: index,
      y: value,
      yInterval: interval,
      flaw: setAside ? "doubt" : undefined,
      details: present([time(measuredMs), reading(metric, value, interval), setAside, ...changes]),
      href: href("result", { job: side?.job }),
    };
  });
  const changeCount = entries.filter((entry) => entry.changes.length).length;
  const changeLines = ({ x, y }: Layout) => {
    const [bottom, top] = ends(y);
    const [left, right] = ends(x);
    const hasRoom = changeCount * LABEL_SPACING <= right - left;
    return entries.map(({ changes: [change] }, index) => {
      const at = x(index - 0.5);
      return (
        change && (
          <>
            <line class="change" x1={at} x2={at} y1={bottom} y2={top} />
            {hasRoom && (
              <text transform={`translate(${at - 6} ${bottom - 8}) rotate(-90)`}>
                {change.slice(0, 30)}
              </text>
            )}
          </>
        )
      );
    });
  };
  return (
    <Plot
      description={`${name(metric)} of each result in order`}
      height={280}
      series={[
        { name: "the trend", marks: marks.filter((mark) => !mark.flaw) },
        { name: "set aside", marks: marks.filter((mark) => mark.flaw), style: "marks", look: 7 },
      ]}
      axes={() => [order, metricAxis(metric, marks, "y")]}
      behind={changeLines}
    />
  );
}
