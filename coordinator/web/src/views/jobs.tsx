// A run's jobs, with their status and main figures.

import type { VNode } from "preact";

import type { JobResult } from "../../gen/regatta/v1/result_pb";
import type { Activity } from "../../gen/regatta/v1/run_service_pb";
import { counted, joined, place } from "../format";
import { type MetricKey, amount, headline, name } from "../metrics";
import { Badge, Phase, WithCode } from "../parts/marks";
import { href } from "../route";

const SHOWN_METRICS: MetricKey[] = [
  "decode_tok_s",
  "prefill_tok_s",
  "ttft_ms",
  "output_throughput_tok_s",
  "accuracy",
];

/** A job whose reason has more characters than this takes a whole row. */
const LONG_REASON = 300;

/** A run's jobs as a grid. */
export function Jobs({
  results,
  activities = [],
}: {
  results: JobResult[];
  activities?: Activity[];
}): VNode {
  return (
    <ul class="jobs">
      {results.map((result) => {
        const activity = activities.find(({ job }) => job === result.job);
        const reason = result.void ?? result.reason ?? "";
        return (
          <li class={reason.length > LONG_REASON ? "card wide" : "card"} key={result.job}>
            <header>
              <a href={href("result", { job: result.job })}>
                {place(result)} · {result.engineLabel}
              </a>
              <Badge word={result.void ? "void" : activity ? "running" : result.status} />
            </header>
            <small class="quiet">
              {joined([
                result.model,
                result.workload,
                counted(result.rounds, "round"),
                result.warnings.length > 0 && `⚠ ${counted(result.warnings.length, "warning")}`,
              ])}
            </small>
            <dl>
              {SHOWN_METRICS.filter((metric) => headline(result, metric) !== undefined).map(
                (metric) => (
                  <div>
                    <dt>{name(metric)}</dt>
                    <dd>{amount(metric, headline(result, metric))}</dd>
                  </div>
                ),
              )}
            </dl>
            {reason && (
              <small class="reason">
                <WithCode text={reason} />
              </small>
            )}
            <Phase progress={activity?.progress} />
          </li>
        );
      })}
    </ul>
  );
}
