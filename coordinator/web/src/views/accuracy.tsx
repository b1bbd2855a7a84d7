// Accuracy against speed, with a point for each quantisation or model.

import type { VNode } from "preact";

import type { Place, Ranking } from "../../gen/regatta/v1/result_pb";
import { ChartCard } from "../charts/chart-card";
import { metricAxis } from "../charts/metric-axis";
import { Plot } from "../charts/plot";
import type { Mark, Series } from "../charts/series";
import { joined, labeller, place, present, warningKinds } from "../format";
import { reading } from "../metrics";
import { href } from "../route";

const SPEED = "decode_tok_s";

export function AccuracyAgainstSpeed({ ranking }: { ranking: Ranking }): VNode | null {
  const places = ranking.places.filter(({ values }) => "accuracy" in values && SPEED in values);
  if (places.length < 2) return null;
  const stackOf = ({ side }: Place) => (side ? joined([place(side), side.engineLabel]) : "");
  const label = labeller(places);
  const series = [...new Set(places.map(stackOf))].map<Series>((stack) => {
    const own = places.filter((entry) => stackOf(entry) === stack);
    const quantizations = new Set(own.flatMap((entry) => entry.quantization ?? []));
    const shortName = (entry: Place) =>
      quantizations.size === own.length
        ? entry.quantization
        : joined([entry.side?.model, entry.distinction]);
    const marks = own.map((entry) => mark(entry, shortName(entry), label(entry)));
    return { name: stack, style: "marks", marks: marks.sort((a, b) => a.x - b.x) };
  });
  return (
    <ChartCard title="Accuracy against speed" note="lines are 95% intervals">
      <Plot
        description="Accuracy against decode speed"
        height={340}
        series={series}
        axes={(marks) => [metricAxis(SPEED, marks, "x"), metricAxis("accuracy", marks, "y")]}
        flaws={{ doubt: "has no rank, or has a warning" }}
      />
      <p class="quiet small">
        The speed is that of answering these questions. The ranking's verdicts compare the answers
        question by question, so they can find a loss that these intervals hide.
      </p>
    </ChartCard>
  );
}

function mark(entry: Place, label: string | undefined, fullName: string): Mark {
  const { values, intervals, warnings, noRankReason, side } = entry;
  return {
    x: values[SPEED] ?? 0,
    y: values.accuracy ?? 0,
    xInterval: intervals[SPEED],
    yInterval: intervals.accuracy,
    label,
    flaw: noRankReason || warnings.length ? "doubt" : undefined,
    details: present([
      fullName,
      ...["accuracy", SPEED].map((key) => reading(key, values[key], intervals[key])),
      noRankReason,
      warningKinds(warnings),
    ]),
    href: href("result", { job: side?.job }),
  };
}
