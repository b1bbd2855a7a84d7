// The stored baselines, each with the stack that it is for.

import type { VNode } from "preact";

import type { Baseline } from "../../gen/regatta/v1/tuning_service_pb";
import { api } from "../api";
import { joined, place, shortDigest, time } from "../format";
import { name } from "../metrics";
import { Card, Table } from "../parts/layout";
import { Amount, Badge } from "../parts/marks";
import { Await } from "../parts/states";
import { useQuery } from "../query";
import { href } from "../route";

export function Baselines(): VNode {
  const query = useQuery([], (options) => api.tunings.listBaselines({}, options), {
    pollMs: 5_000,
  });
  return (
    <Await query={query}>
      {({ baselines }) =>
        baselines.length > 0 && (
          <Card title="Baselines" note="what later results must match, newest first">
            <Table
              columns="<<<<<><<"
              head={["Engine", "Hardware", "Model", "Workload", "Metric", "Value", "Set", "State"]}
              rows={baselines.map(row)}
            />
          </Card>
        )
      }
    </Await>
  );
}

function row(baseline: Baseline) {
  const { side, metric, setMs, tuning } = baseline;
  const noted = (main: VNode | string | undefined, note: string | undefined) => (
    <>
      {main}
      <small class="quiet">{note}</small>
    </>
  );
  return [
    noted(<a href={href("result", { job: side?.job })}>{side?.engineLabel}</a>, baseline.url),
    noted(baseline.hardware, side && `measured on ${place(side)}`),
    noted(side?.model, baseline.quantization),
    noted(side?.workload, joined([baseline.shape, shortDigest(baseline.workloadDigest)])),
    name(metric),
    <Amount metric={metric} value={baseline.value} />,
    tuning
      ? noted(<a href={href("studies", { study: tuning })}>{time(setMs)}</a>, "by a tuning")
      : noted(time(setMs), "by hand"),
    <Badge word={baseline.current ? "in_force" : "former"} />,
  ];
}
