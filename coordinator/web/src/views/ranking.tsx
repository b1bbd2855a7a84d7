// One workload's results in order. The Compare page and a report both show this.

import type { VNode } from "preact";

import type { Place, Ranking as RankingMessage } from "../../gen/regatta/v1/result_pb";
import { Bar, axisMax } from "../charts/bars";
import { ChartCard } from "../charts/chart-card";
import type { CsvRows } from "../charts/csv";
import { UNKNOWN, counted, joined, place, warningKinds } from "../format";
import { amount, whichIsBetter } from "../metrics";
import { Badge, WarningNotice, Range, Verdict } from "../parts/marks";
import { MetricName, Term } from "../parts/term";
import { href } from "../route";
import { isImported, measure } from "./places";

/** Where a place's links lead. A report has neither link. */
export interface Links {
  asBaseline?: (job: string) => string;
  sideBySide?: (baseline: string, candidate: string) => string;
}

export function Ranking({
  ranking,
  links = {},
}: {
  ranking: RankingMessage;
  links?: Links;
}): VNode {
  const { metric, places, differences, wholeStacks, total } = ranking;
  const max = axisMax(places.map((entry) => measure(entry, metric)));
  const namesModel = differences.includes("model");
  return (
    <ChartCard
      title={
        <>
          Ranking by <MetricName metric={metric} />
        </>
      }
      note={
        <>
          {whichIsBetter(metric) && `${whichIsBetter(metric)} · `}
          <Term
            means={`The range that probably contains the true value, ${metric === "accuracy" ? "given how many questions were asked." : "estimated from how much the rounds differed. An interval needs at least two rounds."}`}
          >
            95% intervals
          </Term>
        </>
      }
      rows={() => csvRows(ranking)}
    >
      {total > 1 && (
        <p class="small">
          <strong>
            {wholeStacks ? "This compares whole stacks." : "This compares hardware alone."}
          </strong>{" "}
          {wholeStacks
            ? `The results differ in ${differences.join(", ")}.`
            : "The model, engine, build and settings are the same."}
          {isImported(ranking) && " Another tool measured them, by its own definitions."}
        </p>
      )}
      <ol class="ranking">
        {places.map((entry) => (
          <Row
            key={entry.side?.job}
            entry={entry}
            metric={metric}
            max={max}
            links={links}
            isAlone={total === 1}
            namesModel={namesModel}
          />
        ))}
      </ol>
    </ChartCard>
  );
}

interface RowProps {
  entry: Place;
  metric: string;
  max: number;
  isAlone: boolean;
  /** The models differ, so each belongs in its row's title. */
  namesModel: boolean;
  links: Links;
}

function Row({ entry, metric, max, isAlone, namesModel, links }: RowProps): VNode | null {
  const { side, comparison, warnings, distinction } = entry;
  if (!side) return null;
  const title = joined([place(side), side.engineLabel, namesModel && side.model, distinction]);
  const unlessShown = (fact: string | undefined, text = fact) =>
    fact !== undefined && !title.includes(fact) && !side.model.includes(fact) && text;
  const codes = `⚠ ${warningKinds(warnings)}`;
  return (
    <li>
      <span class="rank">{entry.rank ?? UNKNOWN}</span>
      <div class="who">
        <a href={href("result", { job: side.job })}>{title}</a>
        <small class="quiet">
          {joined([
            !namesModel && side.model,
            unlessShown(entry.quantization),
            unlessShown(entry.version, `version ${entry.version ?? ""}`),
            unlessShown(entry.hardware),
            counted(entry.rounds, "round"),
            entry.noRankReason && `no rank: ${entry.noRankReason}`,
          ])}
        </small>
        {warnings.length > 0 && <small class="only-saved">{codes}</small>}
      </div>
      <Bar {...measure(entry, metric)} max={max} />
      <div class="figure">
        <strong>{amount(metric, entry.values[metric])}</strong>
        <Range metric={metric} interval={entry.intervals[metric]} />
      </div>
      <div class="verdict">
        {comparison ? <Verdict comparison={comparison} /> : !isAlone && <Badge word="baseline" />}
        {comparison && (
          <span class="row-links unsaved">
            {links.sideBySide && (
              <a href={links.sideBySide(comparison.baseline?.job ?? "", side.job)}>side by side</a>
            )}
            {links.asBaseline && <a href={links.asBaseline(side.job)}>use as baseline</a>}
          </span>
        )}
      </div>
      {warnings.length > 0 && (
        <details>
          <summary>{codes}</summary>
          {warnings.map((warning) => (
            <WarningNotice warning={warning} />
          ))}
        </details>
      )}
    </li>
  );
}

function csvRows({ metric, places }: RankingMessage): CsvRows {
  const metrics = [...new Set([metric, ...places.flatMap((entry) => Object.keys(entry.values))])];
  const columns: [heading: string, read: (entry: Place) => string | number | undefined][] = [
    ["rank", (entry) => entry.rank],
    ["no_rank_reason", (entry) => entry.noRankReason],
    ["job", (entry) => entry.side?.job],
    ["agent", (entry) => entry.side?.agent],
    ["device", (entry) => entry.side?.device],
    ["hardware", (entry) => entry.hardware],
    ["model", (entry) => entry.side?.model],
    ["quantization", (entry) => entry.quantization],
    ["engine_label", (entry) => entry.side?.engineLabel],
    ["version", (entry) => entry.version],
    ["distinction", (entry) => entry.distinction],
    ["rounds", (entry) => entry.rounds],
    ["verdict", (entry) => entry.comparison?.verdict],
    ["verdict_metric", (entry) => entry.comparison?.metric],
    ["ratio", (entry) => entry.comparison?.ratio],
    ["warnings", (entry) => entry.warnings.map((warning) => warning.code).join(" ")],
    ["cost_per_million_tokens", (entry) => entry.cost],
    [`${metric}_low`, (entry) => entry.intervals[metric]?.low],
    [`${metric}_high`, (entry) => entry.intervals[metric]?.high],
  ];
  return [
    [...columns.map(([heading]) => heading), ...metrics],
    ...places.map((entry) => [
      ...columns.map(([, read]) => read(entry)),
      ...metrics.map((key) => entry.values[key]),
    ]),
  ];
}
