// The charts of a ranking's other metrics.

import type { VNode } from "preact";

import type { Place, Ranking } from "../../gen/regatta/v1/result_pb";
import { Bars } from "../charts/bars";
import { ChartCard } from "../charts/chart-card";
import { joined, labeller, words } from "../format";
import { type MetricKey, whichIsBetter } from "../metrics";
import { MetricName } from "../parts/term";
import { isImported, measure } from "./places";

const CHARTED: MetricKey[] = [
  "prefill_tok_s",
  "decode_tok_s",
  "ttft_ms",
  "output_throughput_tok_s",
  "output_throughput_per_gpu_tok_s",
  "item_throughput_items_s",
  "cache_hit_rate",
  "decode_ceiling_share",
  "peak_memory_bytes",
  "tokens_per_joule",
  "cost",
];
/** These metrics are measured differently on each kind of machine, so their charts say how. */
const SHOWS_SOURCE: MetricKey[] = ["peak_memory_bytes", "tokens_per_joule"];

export function MetricCharts({ ranking }: { ranking: Ranking }): VNode {
  const { places } = ranking;
  const hasAny = (metric: string) =>
    places.some((entry) => measure(entry, metric).value !== undefined);
  const charted = CHARTED.filter((metric) =>
    hasAny(metric === "cache_hit_rate" ? "ideal_cache_hit_rate" : metric),
  );
  return (
    <>
      <div class="cards">
        {charted
          .filter((metric) => metric !== ranking.metric)
          .map((metric) => (
            <MetricChart key={metric} metric={metric} places={places} />
          ))}
      </div>
      {!isImported(ranking) && !charted.includes("tokens_per_joule") && (
        <p class="quiet small">Energy is not shown, because these machines reported no power.</p>
      )}
    </>
  );
}

/** Figures from different sensors or measurers cannot be compared, so each kind has its own axis. */
function MetricChart({ metric, places }: { metric: MetricKey; places: Place[] }): VNode {
  const label = labeller(places);
  const sources = [...new Set(places.flatMap((entry) => entry.sources[metric] ?? []))];
  const sourceOf = (entry: Place) =>
    entry.sources[metric] ?? (sources.length > 1 ? undefined : sources[0]);
  const showsSource = sources.length > 1 || SHOWS_SOURCE.includes(metric);
  const isCache = metric === "cache_hit_rate";
  return (
    <ChartCard
      title={
        <>
          <MetricName metric={metric} />
          {isCache && " against the ideal"}
        </>
      }
      note={joined([
        isCache ? "the outline is the ideal" : whichIsBetter(metric),
        places.some((entry) => entry.rank === undefined) && "a hatched bar has no rank",
      ])}
    >
      {[...new Set(places.map(sourceOf))].map((source) => (
        <div key={source}>
          {showsSource && (
            <h3 class="source">{source ? `Measured by ${words(source)}` : "Not measured"}</h3>
          )}
          <Bars
            metric={metric}
            rows={places
              .filter((entry) => sourceOf(entry) === source)
              .map((entry) => ({ ...measure(entry, metric), name: label(entry) }))}
          />
        </div>
      ))}
    </ChartCard>
  );
}
