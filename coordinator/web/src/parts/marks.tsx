// Statuses, verdicts, warnings and progress. Each has text and a symbol, so none relies on colour.

import type { VNode } from "preact";

import type { Progress } from "../../gen/regatta/v1/machine_pb";
import type { Comparison, Interval, Warning } from "../../gen/regatta/v1/result_pb";
import { UNKNOWN, bytes, change, figure, joined, signed, words } from "../format";
import { amount, name, range, rawUnit } from "../metrics";
import { Term } from "./term";

const BADGES: [tone: string, sign: string, keywords: string][] = [
  ["good", "▲", "faster better promoted"],
  ["good", "✓", "succeeded viable checked in_force found passed fast not_slower"],
  ["good", "✓", "active resolved acknowledged"],
  ["good", "●", "idle"],
  ["bad", "▼", "slower worse slow regression"],
  ["bad", "✕", "failed missed baseline_failed run_failed agent_gone"],
  ["busy", "◐", "running finalist pausing queued confirming"],
  ["doubt", "?", "inconclusive unclear range slightly_slow"],
  ["doubt", "≠", "not_comparable"],
  ["doubt", "○", "offline paused void cancelled outdated hardware skipped busy"],
  ["plain", "=", "same"],
];

/** A word that is not in `BADGES`, such as one from a later release, is shown as plain text. */
export function Badge({ word }: { word: string }): VNode {
  const [tone, sign] = BADGES.find((badge) => badge[2].split(" ").includes(word)) ?? ["plain", ""];
  return (
    <span class={`badge ${tone}`}>
      {sign && <span aria-hidden="true">{sign} </span>}
      {words(word)}
    </span>
  );
}

export function Verdict({ comparison }: { comparison: Comparison }): VNode {
  const { verdict, ratio, interval, difference, reason, roundsNeeded, notes, metric } = comparison;
  const { baselineValue, candidateValue } = comparison;
  const meansText =
    candidateValue !== undefined &&
    `The ratio compares the means over rounds, ${amount(metric, candidateValue)} and ${amount(metric, baselineValue)}`;
  const intervalText =
    interval && `its 95% interval is ${interval.low.toFixed(3)} to ${interval.high.toFixed(3)}`;
  const roundsText =
    roundsNeeded !== undefined && `${roundsNeeded} rounds on each side would settle the verdict`;
  return (
    <Term means={`${joined([meansText, intervalText, reason, roundsText, ...notes], "; ")}.`}>
      <Badge word={verdict} />
      {ratio !== undefined && (
        <span class="ratio">
          {figure(ratio)}×
          {comparison.commonRequests !== undefined && (
            <small>{name(metric)}, on common requests</small>
          )}
        </span>
      )}
      {difference && <span class="ratio">{signed(100 * difference.estimate)} points</span>}
    </Term>
  );
}

export function Range({ metric, interval }: { metric: string; interval?: Interval }): VNode | null {
  return interval ? <small class="quiet">{range(metric, interval)}</small> : null;
}

interface AmountProps {
  metric: string;
  value?: number;
  interval?: Interval;
}

/** A value with its unit and interval. A table's CSV gets the numbers, not this text. */
export function Amount({ metric, value, interval }: AmountProps): VNode {
  if (value === undefined) return <span class="unsaved">{UNKNOWN}</span>;
  return (
    <data
      value={value}
      data-unit={rawUnit(metric)}
      data-low={interval?.low}
      data-high={interval?.high}
    >
      {amount(metric, value)}
      <Range metric={metric} interval={interval} />
    </data>
  );
}

/** A ratio as a change, with its interval. */
export function Change({ ratio, interval }: { ratio: number; interval?: Interval }): VNode {
  return (
    <data value={ratio} data-unit="ratio" data-low={interval?.low} data-high={interval?.high}>
      {change(ratio)}
      {interval && (
        <small class="quiet">
          {change(interval.low)} to {change(interval.high)}
        </small>
      )}
    </data>
  );
}

/** A whole number, or a load. A table's CSV gets it as a number. */
export function Count({ value }: { value?: number | bigint }): VNode {
  if (value === undefined) return <span class="unsaved">{UNKNOWN}</span>;
  return <data value={String(value)}>{value.toLocaleString("en")}</data>;
}

export function WarningNotice({ warning, about }: { warning: Warning; about?: string }): VNode {
  return (
    <div class="notice doubt">
      <strong>{about ?? words(warning.code)}:</strong> <WithCode text={warning.message} />.{" "}
      <span class="quiet">
        Advice: <WithCode text={warning.advice} />.
      </span>
    </div>
  );
}

/** Shows the parts of a message that are between backticks as code. */
export function WithCode({ text }: { text: string }): VNode {
  return (
    <>{text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? <code>{part}</code> : part))}</>
  );
}

export function Phase({ progress }: { progress?: Progress }): VNode | null {
  if (!progress) return null;
  const { phase, done, total } = progress;
  const count = (value: bigint) => (progress.bytes ? bytes(value) : value.toLocaleString("en"));
  return (
    <small class="phase quiet">
      {phase} {total !== undefined && `${count(done)} of ${count(total)}`}
      {total !== undefined && (
        <progress value={Number(done)} max={Number(total)} aria-label={phase} />
      )}
    </small>
  );
}
