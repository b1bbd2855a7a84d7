// The overview's grid of machines by models.

import type { VNode } from "preact";

import type { Grid, GridCell, GridRow } from "../../gen/regatta/v1/overview_service_pb";
import { CsvButton } from "../charts/csv-button";
import { counted, joined, time, words } from "../format";
import { amount } from "../metrics";
import { Range } from "../parts/marks";
import { Term } from "../parts/term";
import { href } from "../route";
import { describe } from "./machine";

interface Props {
  grid: Grid;
  maySubmit: boolean;
  /** Whether other pages have more machines, which the bars and "best" know nothing of. */
  isPaged: boolean;
}

export function GridTable({ grid, maySubmit, isPaged }: Props): VNode {
  const { workloadDigest: workload, metric, models, rows } = grid;
  // A bar with no other in its column would be full, whatever its figure.
  const bars = rows.flatMap(({ cells }) => cells.filter((cell) => cell.shareOfBest !== undefined));
  const modelsWithBars = models.filter(
    (model) => bars.filter(({ side }) => side?.model === model).length > 1,
  );
  const content = (row: GridRow, model: string) => {
    const cell = row.cells.find(({ side }) => side?.model === model);
    if (cell)
      return (
        <Cell
          cell={cell}
          metric={metric}
          isPaged={isPaged}
          hasBar={modelsWithBars.includes(model)}
        />
      );
    if (!row.canFill || !maySubmit) return <div class="cell gap quiet">Not measured</div>;
    return (
      <a
        class="cell gap"
        href={href("gap", { workload, model, agent: row.agent })}
        aria-label={`Measure ${model} on ${row.agent}`}
      >
        + Measure
      </a>
    );
  };
  return (
    <>
      <div class="grid-scroller" role="region" aria-label="Machines by models" tabIndex={0}>
        <table class="grid">
          <thead>
            <tr>
              <th scope="col">Machine</th>
              {models.map((model) => (
                <th scope="col" key={model}>
                  <a href={href("compare", { workload, model, metric })}>{model}</a>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr key={row.agent}>
                <th scope="row">
                  <strong>{row.agent}</strong>
                  <small>{row.hardware && describe(row.hardware)[0]}</small>
                </th>
                {models.map((model) => (
                  <td data-label={model} key={model}>
                    {content(row, model)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <footer class="grid-notes">
        <small class="quiet">
          {joined(
            [
              modelsWithBars.length > 0 &&
                `A bar is a share of the best in its column${isPaged ? " on this page" : ""}.`,
              models.length > 1 &&
                metric !== "accuracy" &&
                "Models split text into different tokens, so compare down a column.",
              grid.truncated && "There are many results, so each cell is the best of its latest.",
            ],
            " ",
          )}
        </small>
        <CsvButton name="overview" rows={() => csvRows(grid)} />
      </footer>
    </>
  );
}

interface CellProps {
  cell: GridCell;
  metric: string;
  isPaged: boolean;
  hasBar: boolean;
}

function Cell({ cell, metric, isPaged, hasBar }: CellProps): VNode {
  const { side, value, warnings, noRankReason, shareOfBest, verdict, leads } = cell;
  const origin = joined([
    cell.version && `Version ${cell.version}`,
    counted(cell.rounds, "round"),
    time(cell.measuredMs),
    cell.results > 1 && `the best of ${cell.results} results`,
  ]);
  return (
    <div class={joined(["cell", leads && "leads", noRankReason && "apart"], " ")}>
      <a class="value" href={href("result", { job: side?.job })}>
        {amount(metric, value)}
      </a>
      <Range metric={metric} interval={cell.interval} />
      <small>
        <Term means={origin}>{joined([side?.engineLabel, cell.quantization, side?.device])}</Term>
      </small>
      {cell.importedConcurrency !== undefined && (
        <small>at {counted(cell.importedConcurrency, "stream")}</small>
      )}
      <div class="flags">
        {leads && <span class="good">★ best{isPaged && " on this page"}</span>}
        {(verdict === "same" || verdict === "inconclusive") && (
          <Term means={`The verdict against the best in this column is "${verdict}".`}>
            {verdict === "same" ? "= as good as the best" : "? inconclusive"}
          </Term>
        )}
        {noRankReason && <Term means={`It has no rank: ${noRankReason}.`}>≠ not comparable</Term>}
        {warnings.length > 0 && (
          <span class="doubt">
            <Term means={`${warnings.map(({ message }) => message).join("; ")}.`}>
              ⚠{" "}
              {warnings.length === 1
                ? words(warnings[0]?.code ?? "")
                : `${warnings.length} warnings`}
            </Term>
          </span>
        )}
      </div>
      {hasBar && shareOfBest !== undefined && (
        <div class="share">
          <div style={{ width: `${100 * shareOfBest}%` }} />
        </div>
      )}
    </div>
  );
}

function csvRows({ rows, metric, workloadDigest }: Grid) {
  const head = ["agent", "device", "model", "quantization", "engine", "version", metric];
  const row = ({ side, interval, ...cell }: GridCell) => [
    ...[side?.agent, side?.device, side?.model, cell.quantization, side?.engineLabel, cell.version],
    ...[cell.value, interval?.low, interval?.high, cell.noRankReason],
    ...[
      cell.warnings.map(({ code }) => code).join(" "),
      side?.job,
      workloadDigest,
      cell.importedConcurrency,
    ],
  ];
  return [
    [
      ...head,
      "low",
      "high",
      "no_rank_reason",
      "warnings",
      "job",
      "workload_digest",
      "imported_concurrency",
    ],
    ...rows.flatMap(({ cells }) => cells.map(row)),
  ];
}
