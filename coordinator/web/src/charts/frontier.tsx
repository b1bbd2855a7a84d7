// The frontier of a plot: the marks that no other mark beats on both axes.

import type { VNode } from "preact";

import type { Layout } from "./frame";
import { Key } from "./legend";
import type { Mark } from "./series";

/** For each axis, 1 if higher is better and -1 if lower is. */
export type Directions = [x: number, y: number];

/** A flawed mark is never on the frontier, and pushes no other mark off it. */
function frontier(marks: Mark[], [across, up]: Directions): Mark[] {
  const bestFirst = marks
    .filter((mark) => !mark.flaw)
    .sort((a, b) => across * (b.x - a.x) || up * (b.y - a.y));
  const found: Mark[] = [];
  for (const mark of bestFirst) {
    const last = found.at(-1);
    if (!last || up * (mark.y - last.y) > 0) found.push(mark);
  }
  return found;
}

interface Props {
  layout: Layout;
  marks: Mark[];
  directions: Directions;
}

export function Frontier({ layout: { x, y }, marks, directions }: Props): VNode {
  const corners = frontier(marks, directions).map((mark) => `${x(mark.x)},${y(mark.y)}`);
  // The first corner is repeated, so that a frontier of one mark is drawn too.
  return <polyline class="frontier" points={[corners[0], ...corners].join(" ")} />;
}

export function FrontierKey(): VNode {
  return (
    <li class="quiet">
      <Key name="the frontier: no point beats these on both axes">
        <path class="frontier" d="M-4 0H4" />
      </Key>
    </li>
  );
}
