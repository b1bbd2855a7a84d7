// What a plot draws: series of marks. Colour and shape together tell 56 series apart.

import type { VNode } from "preact";

import type { Interval } from "../../gen/regatta/v1/result_pb";

export interface Mark {
  x: number;
  y: number;
  /** A few characters to write beside the mark. */
  label?: string;
  xInterval?: Interval;
  yInterval?: Interval;
  /** A failed mark is crossed out, and a doubtful one is hollow. */
  flaw?: Flaw;
  /** The lines of the readout. */
  details: string[];
  href?: string;
}

export type Flaw = "failed" | "doubt";

export interface Series {
  name: string;
  marks: Mark[];
  /** The default is a mark at each point, joined by a line. */
  style?: "marks" | "line" | "dashed";
  /** Chooses the colour and the shape. The default is the series' position. */
  look?: number;
}

/** `charts.css` has a class for each colour. */
const COLOURS = 8;
const SHAPES = [
  "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
  "M-4-4h8v8h-8z",
  "M0-5 5 4H-5z",
  "M0-5.5 5.5 0 0 5.5-5.5 0z",
  "M0 5 5-4H-5z",
  "M-5 0 4-5V5z",
  "M5 0-4-5V5z",
];

export function colourOf(look: number): string {
  return `series-${look % COLOURS}`;
}

export function Sign({ look, flaw }: { look: number; flaw?: Flaw }): VNode {
  return (
    <>
      <path class={flaw ? "sign hollow" : "sign"} d={SHAPES[look % SHAPES.length]} />
      {flaw === "failed" && <path class="cross" d="M-7-7 7 7M-7 7 7-7" />}
    </>
  );
}
