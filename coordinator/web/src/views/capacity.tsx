// A capacity search: the highest load of each machine, and what it takes to serve a load.

import type { VNode } from "preact";

import type {
  CapacityCurve,
  CapacityQuote,
  CapacitySearch,
} from "../../gen/regatta/v1/capacity_service_pb";
import type { StudySummary } from "../../gen/regatta/v1/study_service_pb";
import { api } from "../api";
import { figure, joined, namer, words } from "../format";
import { amount, name } from "../metrics";
import { Card, Table } from "../parts/layout";
import { Amount, Badge, Count } from "../parts/marks";
import { Await } from "../parts/states";
import { useQuery } from "../query";
import { type Params, go } from "../route";
import { doubts, isLowerBound } from "./capacity-doubts";
import { Loads, limitsOf, unitOf } from "./capacity-loads";
import { NumberField, Prices, type Targets, pricesIn } from "./prices";
import { whileRunning } from "./study-polling";

const STOPS: Record<string, string> = {
  saturated: "more load added no throughput",
  limit: "a higher load missed a limit",
  failure: "a higher load failed",
  ceiling: "the highest allowed load passed",
  out_of_prompts: "the prompts ran out",
};

export function Capacity({ study, params }: { study: StudySummary; params: Params }): VNode {
  const request = {
    search: study.id,
    load: Number(params.load) > 0 ? Number(params.load) : undefined,
    prices: pricesIn(params),
  };
  const query = useQuery(
    [study.id],
    (options) => api.capacity.getCapacitySearch(request, options),
    {
      ...whileRunning(study),
      refresh: request,
    },
  );
  return (
    <Await query={query}>
      {({ search }) => search && <Report search={search} params={params} />}
    </Await>
  );
}

function Report({ search, params }: { search: CapacitySearch; params: Params }): VNode {
  const { curves, parameters, quotes } = search;
  const nameOf = namer(curves);
  const unit = unitOf(parameters);
  const limits = limitsOf(parameters).map(
    ({ metric, limit }) =>
      `${parameters?.percentile ?? ""} ${name(metric)} ≤ ${amount(metric, limit)}`,
  );
  const targets: Targets = curves.map((curve) => [targetOf(curve), curve.pricePerHour]);
  return (
    <>
      <Card title="Capacity" note={joined([`in ${unit}`, ...limits])}>
        <Table
          columns="<><><"
          head={["Result", "Capacity", "95% interval", "Cost", "Why it ends there"]}
          rows={curves.map((curve) => [
            nameOf(curve),
            <strong>
              {curve.capacity !== undefined && isLowerBound(curve) && "at least "}
              <Count value={curve.capacity} />
            </strong>,
            curve.interval && between(curve.interval.low, curve.interval.high),
            <Amount metric="cost" value={curve.costPerMillionTokens} />,
            <>
              {ending(curve) ?? <Badge word={search.status} />}
              {doubts(curve, parameters).map((doubt) => (
                <small class="warning">⚠ {doubt}</small>
              ))}
            </>,
          ])}
        />
      </Card>
      <Loads search={search} nameOf={nameOf} />
      <Card title="Machines for a load" note="the cheapest of each model comes first">
        <div class="prices">
          <NumberField
            label={`Load to serve, in ${unit}`}
            value={params.load}
            placeholder={search.load}
            onEnter={(load) => go("studies", { ...params, load })}
          />
        </div>
        {quotes.length > 0 && (
          <Table
            columns="<><><"
            head={["Result", "Machines", "95% interval", "Cost an hour", "Finding"]}
            rows={quotes.map((quote) => [nameOf(quote), ...quoteCells(quote)])}
          />
        )}
      </Card>
      <Prices targets={targets} view="studies" params={params} />
    </>
  );
}

function ending({ stop, capacity }: CapacityCurve): string | undefined {
  if (stop === undefined) return undefined;
  if (capacity !== undefined) return STOPS[stop] ?? words(stop);
  return stop === "limit" ? "no load that was tried met the limits" : "the first load failed";
}

function quoteCells(quote: CapacityQuote) {
  const { machines, minMachines, maxMachines, costPerHour, isCheapest, isCertain, reason } = quote;
  const cheapest = isCertain ? "cheapest" : "cheapest, but not beyond the noise";
  return [
    <Count value={machines} />,
    minMachines !== undefined && between(minMachines, maxMachines),
    costPerHour !== undefined && <data value={costPerHour}>{figure(costPerHour)}</data>,
    isCheapest ? <strong>{cheapest}</strong> : reason,
  ];
}

function between(low: number, high?: number): string {
  return high === undefined ? `${low} or more` : `${low} to ${high}`;
}

/** The narrowest target that a price for this curve can have. */
function targetOf({ agent, url, device, gpus }: CapacityCurve): string {
  if (url) return `${agent}/${url}`;
  return device && gpus ? `${agent}/gpu` : agent;
}
