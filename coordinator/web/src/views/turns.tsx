// A conversation turn by turn, and the cache's hits against the ideal.

import type { VNode } from "preact";

import type { JobResult, TurnFigures } from "../../gen/regatta/v1/result_pb";
import { Bars } from "../charts/bars";
import { ChartCard } from "../charts/chart-card";
import { type Axis, fromZero } from "../charts/frame";
import { metricAxis } from "../charts/metric-axis";
import { Plot } from "../charts/plot";
import type { Mark, Series } from "../charts/series";
import { counted, present } from "../format";
import { amount, headline, name as nameOf } from "../metrics";
import { Table } from "../parts/layout";
import { Amount, Count } from "../parts/marks";

const HITS = "cache_hit_rate";
const TOKENS = "prompt_tokens";
/** Beyond this many turns, a sign at each would hide the line. */
const MAX_SIGNS = 40;

type Read = (turn: TurnFigures) => number | undefined;

export function Turns({ result }: { result: JobResult }): VNode | null {
  const { turns } = result;
  const hits = headline(result, HITS);
  const ideal = headline(result, "ideal_cache_hit_rate");
  if (!turns.length && ideal === undefined) return null;
  const promptTokens = byTurn("mean", turns, TOKENS, (turn) => turn.promptTokens);
  return (
    <>
      <div class="cards pairs">
        {turns.length > 0 && (
          <ChartCard title="TTFT turn by turn" note="over all rounds">
            <TurnPlot
              metric="ttft_ms"
              series={[
                medianTtft("median", turns),
                { ...byTurn("p90", turns, "ttft_ms", (turn) => turn.ttftMs?.p90), style: "dashed" },
              ]}
            />
          </ChartCard>
        )}
        {(ideal ?? hits) !== undefined && (
          <ChartCard title="Cache hits against the ideal" note="as shares of the prompts' tokens">
            <Bars metric={HITS} rows={[{ name: "All requests", value: hits, ideal }]} />
            {turns.length > 0 && (
              <TurnPlot
                metric={HITS}
                height={200}
                series={[
                  cacheHits("hits", turns),
                  {
                    ...byTurn("ideal", turns, HITS, (turn) => turn.idealCacheHitRate),
                    style: "dashed",
                  },
                ]}
              />
            )}
            {hits === undefined && <p class="quiet small">The server does not report its hits.</p>}
          </ChartCard>
        )}
        {promptTokens.marks.length > 0 && (
          <ChartCard title="Prompt length turn by turn">
            <TurnPlot metric={TOKENS} series={[promptTokens]} />
          </ChartCard>
        )}
      </div>
      {turns.length > 0 && <Figures turns={turns} />}
    </>
  );
}

export function medianTtft(name: string, turns: TurnFigures[]): Series {
  return byTurn(name, turns, "ttft_ms", (turn) => turn.ttftMs?.p50);
}

export function cacheHits(name: string, turns: TurnFigures[]): Series {
  return byTurn(name, turns, HITS, (turn) => turn.cacheHitRate);
}

function byTurn(name: string, turns: TurnFigures[], metric: string, read: Read): Series {
  const marks = turns.flatMap<Mark>((turn) => {
    const y = read(turn);
    if (y === undefined) return [];
    const details = present([
      `Turn ${turn.turn}: ${amount(metric, y)}`,
      `${counted(turn.completed, "request")} completed`,
      turn.failed > 0n && `${turn.failed.toString()} failed`,
    ]);
    return { x: turn.turn, y, flaw: turn.failed ? "failed" : undefined, details };
  });
  return { name, marks, style: marks.length > MAX_SIGNS ? "line" : undefined };
}

export function TurnPlot(props: { metric: string; series: Series[]; height?: number }): VNode {
  const { metric, series, height = 250 } = props;
  const axes = (marks: Mark[]): [Axis, Axis] => {
    const [, last] = fromZero(marks.map((mark) => mark.x));
    const y = metricAxis(metric, marks, "y");
    return [
      { domain: [0.75, last + 0.25], label: "Turn", isWhole: true },
      metric === HITS ? { ...y, domain: [0, 1] } : y,
    ];
  };
  return (
    <Plot
      description={`${nameOf(metric)} at each turn`}
      height={height}
      series={series}
      axes={axes}
      flaws={{ failed: "requests failed" }}
    />
  );
}

function Figures({ turns }: { turns: TurnFigures[] }): VNode {
  return (
    <details class="card">
      <summary>The figures of each turn</summary>
      <Table
        columns=">>>>>>>>"
        head={[
          "Turn",
          "Completed",
          "Failed",
          "Prompt tokens",
          "Cache hits",
          "Ideal",
          "TTFT",
          "p90",
        ]}
        rows={turns.map((turn) => [
          <Count value={turn.turn} />,
          <Count value={turn.completed} />,
          <Count value={turn.failed} />,
          <Amount metric={TOKENS} value={turn.promptTokens} />,
          <Amount metric={HITS} value={turn.cacheHitRate} />,
          <Amount metric={HITS} value={turn.idealCacheHitRate} />,
          <Amount metric="ttft_ms" value={turn.ttftMs?.p50} />,
          <Amount metric="ttft_ms" value={turn.ttftMs?.p90} />,
        ])}
      />
    </details>
  );
}
