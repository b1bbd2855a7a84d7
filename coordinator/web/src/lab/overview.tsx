// The first page: what runs best where, and what needs a look.

import type { VNode } from "preact";

import type { GetOverviewResponse, Grid } from "../../gen/regatta/v1/overview_service_pb";
import { api } from "../api";
import { counted, joined, shortDigest, workloadLine } from "../format";
import { name, whichIsBetter, withCurrent } from "../metrics";
import { Filter } from "../parts/inputs";
import { Card, Choice, Heading, Pager } from "../parts/layout";
import { MetricName } from "../parts/term";
import { Await } from "../parts/states";
import { useQuery } from "../query";
import { type ViewProps, go, href } from "../route";
import { FirstSteps } from "./first-steps";
import { GridTable } from "./grid";
import { Concerns, OpenAlerts, Running } from "./panels";

/** A grid with more machines or models than this gets a search for them. */
const FEW = 6;

export function Overview(props: ViewProps): VNode {
  const { params, isLocal } = props;
  const request = {
    workloadDigest: params.workload,
    metric: params.metric,
    agentSearch: params.machine,
    modelSearch: params.model,
    pageToken: params.page,
  };
  const query = useQuery([], (options) => api.overview.getOverview(request, options), {
    pollMs: 10_000,
    refresh: request,
  });
  const { data } = query;
  const fleet = data && `${data.online.toLocaleString("en")} of ${counted(data.agents, "machine")}`;
  return (
    <>
      <Heading
        title="Overview"
        note={joined(
          [
            "The best result of each model on each machine.",
            !isLocal && fleet && `${fleet} online.`,
          ],
          " ",
        )}
      />
      <div class="with-aside">
        <div class="stack">
          <Await query={query}>
            {(overview) =>
              overview.grid ? (
                <BestResults overview={overview} grid={overview.grid} {...props} />
              ) : (
                <FirstSteps hasMachines={isLocal || overview.online > 0} {...props} />
              )
            }
          </Await>
        </div>
        <div class="stack aside">
          {!isLocal && <OpenAlerts />}
          <Running />
          {data && data.agents > 0 && <Concerns overview={data} />}
        </div>
      </div>
    </>
  );
}

function BestResults({
  overview,
  grid,
  params,
  maySubmit,
}: ViewProps & { overview: GetOverviewResponse; grid: Grid }): VNode {
  const { workloadDigest: workload, metric, totalMachines, totalModels, models, rows } = grid;
  const workloads = overview.workloads.map((each): [string, string] => {
    const isAmbiguous = overview.workloads.some(
      (other) => other !== each && other.workload === each.workload && other.shape === each.shape,
    );
    const digest = isAmbiguous && `prompts ${shortDigest(each.workloadDigest)}`;
    const reach = `${counted(each.machines, "machine")}, ${counted(each.models, "model")}`;
    return [each.workloadDigest, joined([workloadLine(each.workload, each.shape), digest, reach])];
  });
  const isPaged = totalMachines > rows.length;
  return (
    <>
      <div class="controls">
        <Choice
          label="Workload"
          value={workload}
          options={workloads}
          onChoose={(chosen) => go("overview", { workload: chosen, machine: params.machine })}
        />
        <Choice
          label="Best by"
          value={metric}
          options={withCurrent(grid.metrics, metric).map((key) => [key, name(key)])}
          onChoose={(chosen) => go("overview", { ...params, workload, metric: chosen })}
        />
        {(totalMachines > FEW || params.machine) && (
          <Filter label="Find a machine" param="machine" value={params.machine} />
        )}
        {(totalModels > FEW || params.model) && (
          <Filter label="Find a model" param="model" value={params.model} />
        )}
      </div>
      <Card
        title={<MetricName metric={metric} />}
        note={joined([
          whichIsBetter(metric),
          isPaged && `${rows.length} of ${counted(totalMachines, "machine")}`,
          totalModels > models.length && `${models.length} of ${counted(totalModels, "model")}`,
        ])}
      >
        {rows.length > 0 && models.length > 0 ? (
          <GridTable grid={grid} maySubmit={maySubmit} isPaged={isPaged} />
        ) : (
          <p class="quiet">
            Nothing matches. <a href={href("overview", { workload })}>Show everything</a>
          </p>
        )}
        <Pager view="overview" params={{ ...params, workload }} next={overview.nextPageToken} />
      </Card>
    </>
  );
}
