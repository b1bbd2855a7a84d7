// Compares the latest results of one workload, or all the results of one run.

import type { VNode } from "preact";

import type { MeasuredWorkload } from "../../gen/regatta/v1/result_service_pb";
import { api } from "../api";
import { Subject } from "../charts/chart-card";
import { counted, shortDigest, workloadLine } from "../format";
import { type MetricKey, name, withCurrent } from "../metrics";
import { Choice, Heading, Pager } from "../parts/layout";
import { Await, Empty, Failure } from "../parts/states";
import { useQuery } from "../query";
import { type Params, go, href } from "../route";
import { AccuracyAgainstSpeed } from "./accuracy";
import { MetricCharts } from "./metric-charts";
import { subjectOf } from "./places";
import { Prices, priceParams, pricesIn, targetsOf } from "./prices";
import { Ranking } from "./ranking";
import { RunCharts } from "./run-charts";
import { Sweeps } from "./sweeps";

const METRIC_CHOICES: MetricKey[] = [
  "decode_tok_s",
  "output_throughput_tok_s",
  "item_throughput_items_s",
  "prefill_tok_s",
  "ttft_ms",
  "tpot_ms",
  "latency_ms",
  "goodput_req_s",
  "load_ms",
  "accuracy",
];
const ALL_MODELS = "*";
/** A run may have 2,000 results, and each place is drawn a dozen times. */
const MAX_PLACES_OF_A_RUN = 50;

const sideBySide = (a: string, b: string) => href("pair", { a, b });

export function Compare({ params }: { params: Params }): VNode {
  return params.run ? <OneRun run={params.run} params={params} /> : <AllRuns params={params} />;
}

function OneRun({ run, params }: { run: string; params: Params }): VNode {
  const prices = pricesIn(params);
  const query = useQuery(
    [run],
    async (options) => {
      const [{ rankings }, { sweeps }] = await Promise.all([
        api.runs.compareRuns({ runs: [run], prices }, options),
        api.results.getSweeps({ run, prices }, options),
      ]);
      const best = rankings.map((all) => ({
        ...all,
        places: all.places.slice(0, MAX_PLACES_OF_A_RUN),
      }));
      return { rankings: best, sweeps };
    },
    { refresh: prices },
  );
  const workload = query.data?.rankings[0]?.workloadDigest;
  return (
    <>
      <Heading
        title="Compare"
        note={`The results of run ${run}, each against its workload's first.`}
      >
        <a class="button" href={href("run", { run })}>
          Open the run
        </a>
        <a class="button" href={href("compare", { ...priceParams(params), workload })}>
          Compare with all runs
        </a>
      </Heading>
      <Await query={query}>
        {({ rankings, sweeps }) => (
          <>
            {!rankings.length && (
              <Empty title="Nothing to compare">No job of this run has succeeded yet.</Empty>
            )}
            {rankings.some((ranking) => ranking.total > ranking.places.length) && (
              <div class="notice">
                Each ranking shows its first {MAX_PLACES_OF_A_RUN} results.{" "}
                <code>regatta compare {run}</code> lists them all.
              </div>
            )}
            <RunCharts rankings={rankings} sweeps={sweeps} links={{ sideBySide }} />
            <Prices
              targets={targetsOf(rankings.flatMap((ranking) => ranking.places))}
              view="compare"
              params={params}
            />
          </>
        )}
      </Await>
    </>
  );
}

function AllRuns({ params }: { params: Params }): VNode {
  const query = useQuery([], (options) => api.results.listWorkloads({}, options));
  return (
    <>
      <Heading
        title="Compare"
        note="The latest result for each machine, engine and choice of settings that ran the same workload."
      >
        <a class="button" href={href("pair")}>
          Set two results side by side
        </a>
      </Heading>
      <Await query={query}>
        {({ workloads }) =>
          workloads.length ? (
            <OneWorkload all={workloads} params={params} />
          ) : (
            <Empty
              title="No results yet"
              command={"regatta quickstart\nregatta import llama-bench.json"}
            >
              Run a benchmark, or import what another tool measured, and reload this page.
            </Empty>
          )
        }
      </Await>
    </>
  );
}

/** `all` has the most recently measured first. */
function OneWorkload({ all, params }: { all: MeasuredWorkload[]; params: Params }): VNode {
  const withDigest = (digest: string) =>
    all.filter((measured) => measured.workloadDigest === digest);
  const resultCount = (digest: string) =>
    withDigest(digest).reduce((sum, measured) => sum + measured.places, 0);
  const digests = [...new Set(all.map((measured) => measured.workloadDigest))];
  const workload =
    params.workload ?? digests.find((digest) => resultCount(digest) > 1) ?? digests[0] ?? "";
  // If the latest model ran alone, it can be compared only with other models.
  const [latest] = withDigest(workload);
  const model = params.model ?? (latest && latest.places > 1 ? latest.model : ALL_MODELS);

  const scope = {
    workloadDigest: workload,
    model: model === ALL_MODELS ? undefined : model,
    prices: pricesIn(params),
  };
  const request = {
    ...scope,
    metric: params.metric,
    baseline: params.baseline,
    firstAsBaseline: true,
    pageToken: params.page,
  };
  const query = useQuery([workload, model], (options) => api.results.getRanking(request, options), {
    refresh: request,
  });
  const sweeps = useQuery([workload, model], (options) => api.results.getSweeps(scope, options), {
    refresh: scope,
  });
  const current = { ...params, workload, model };
  const ranking = query.data?.ranking;
  const metrics = METRIC_CHOICES.filter(
    (key) => key === ranking?.metric || ranking?.places.some((place) => key in place.values),
  );
  const { x, y, scale } = params;
  return (
    <>
      <div class="controls">
        <Choice
          label="Workload"
          value={workload}
          options={withCurrent(digests, workload).map((digest) => [
            digest,
            `${describe(digest, all)} (${counted(resultCount(digest), "result")})`,
          ])}
          onChoose={(workload) => go("compare", { ...priceParams(params), x, y, scale, workload })}
        />
        <Choice
          label="Model"
          value={model}
          options={withCurrent(
            [ALL_MODELS, ...withDigest(workload).map((measured) => measured.model)],
            model,
          ).map((option) => [option, option === ALL_MODELS ? "All models" : option])}
          onChoose={(model) =>
            go("compare", { ...current, model, page: undefined, baseline: undefined })
          }
        />
        <Choice
          label="Rank by"
          value={ranking?.metric ?? ""}
          options={withCurrent(metrics, ranking?.metric).map((key) => [key, name(key)])}
          onChoose={(metric) => go("compare", { ...current, metric, page: undefined })}
        />
      </div>
      <Await query={query}>
        {({ nextPageToken }) =>
          ranking && (
            <Subject.Provider value={subjectOf(ranking)}>
              <Ranking
                ranking={ranking}
                links={{
                  sideBySide,
                  asBaseline: (baseline) => href("compare", { ...current, baseline }),
                }}
              />
              <Pager view="compare" params={current} next={nextPageToken} />
              {sweeps.error && !query.error && <Failure error={sweeps.error} />}
              <Sweeps sweeps={sweeps.data?.sweeps ?? []} />
              <AccuracyAgainstSpeed ranking={ranking} />
              <MetricCharts ranking={ranking} />
              <Prices targets={targetsOf(ranking.places)} view="compare" params={current} />
            </Subject.Provider>
          )
        }
      </Await>
    </>
  );
}

/** Workloads that differ only in their prompts or their seed are told apart by their digests. */
function describe(digest: string, all: MeasuredWorkload[]): string {
  const own = all.find((measured) => measured.workloadDigest === digest);
  const short = shortDigest(digest);
  if (!own) return short;
  const hasNamesake = all.some(
    ({ workload, shape, workloadDigest }) =>
      workloadDigest !== digest && workload === own.workload && shape === own.shape,
  );
  return workloadLine(hasNamesake ? `${own.workload} ${short}` : own.workload, own.shape);
}
