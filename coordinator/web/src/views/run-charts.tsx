// All the charts of one run. The Compare page and a report both show these.

import type { VNode } from "preact";

import type { Ranking as RankingMessage } from "../../gen/regatta/v1/result_pb";
import type { Sweep } from "../../gen/regatta/v1/result_service_pb";
import { Subject } from "../charts/chart-card";
import { WithCode } from "../parts/marks";
import { AccuracyAgainstSpeed } from "./accuracy";
import { MetricCharts } from "./metric-charts";
import { subjectOf } from "./places";
import { type Links, Ranking } from "./ranking";
import { Sweeps } from "./sweeps";

interface Props {
  rankings: RankingMessage[];
  sweeps: Sweep[];
  links?: Links;
}

export function RunCharts({ rankings, sweeps, links }: Props): VNode {
  return (
    <>
      <Sweeps sweeps={sweeps} />
      {rankings.map((ranking) => (
        <Subject.Provider key={ranking.workloadDigest} value={subjectOf(ranking)}>
          <h2 class="section">
            {ranking.workload}{" "}
            <span class="quiet">
              <WithCode text={ranking.shape} />
            </span>
          </h2>
          <Ranking ranking={ranking} links={links} />
          <AccuracyAgainstSpeed ranking={ranking} />
          {rankings.length === 1 ? (
            <MetricCharts ranking={ranking} />
          ) : (
            <details class="more">
              <summary>The other metrics of {ranking.workload}</summary>
              <MetricCharts ranking={ranking} />
            </details>
          )}
        </Subject.Provider>
      ))}
    </>
  );
}
