// One case's results over time.

import type { VNode } from "preact";

import type { RunSummary } from "../../gen/regatta/v1/run_service_pb";
import type { HistoryEntry } from "../../gen/regatta/v1/result_service_pb";
import { api } from "../api";
import { ChartCard, Subject } from "../charts/chart-card";
import { Trend } from "../charts/trend";
import { joined, place, time } from "../format";
import { type MetricKey, headline, name, whichIsBetter, withCurrent } from "../metrics";
import { Card, Choice, Heading, Table } from "../parts/layout";
import { Amount, Verdict } from "../parts/marks";
import { Await, Empty } from "../parts/states";
import { MetricName } from "../parts/term";
import { useQuery } from "../query";
import { type Params, go, href } from "../route";
import { resultOption, runOptions } from "./result-picker";

const METRIC_CHOICES: MetricKey[] = [
  "decode_tok_s",
  "output_throughput_tok_s",
  "prefill_tok_s",
  "ttft_ms",
  "tpot_ms",
  "latency_ms",
  "item_throughput_items_s",
  "load_ms",
  "accuracy",
];

export function History({ params }: { params: Params }): VNode {
  const query = useQuery([], (options) => api.runs.listRuns({ pageSize: 100 }, options));
  return (
    <>
      <Heading
        title="History"
        note="One model, engine and workload on one machine over time, across engine and driver versions."
      />
      <Await query={query}>
        {({ runs }) => {
          const measured = runs.filter((summary) => summary.jobs.succeeded);
          const run = params.run ?? measured[0]?.run;
          return run ? (
            <Case runs={measured} run={run} params={params} />
          ) : (
            <Empty
              title="Nothing has been measured yet"
              command="regatta quickstart && regatta rerun"
            >
              Each time you repeat a benchmark, its chart gains a point.
            </Empty>
          );
        }}
      </Await>
    </>
  );
}

function Case({ runs, run, params }: { runs: RunSummary[]; run: string; params: Params }): VNode {
  const query = useQuery(
    [],
    async (options) => {
      const results = (await api.runs.getRun({ run }, options)).results.filter(
        (result) => result.status === "succeeded",
      );
      const chosen = params.job
        ? (await api.results.getResult({ job: params.job }, options)).result
        : results[0];
      const request = { run, filters: [`job=${chosen?.job ?? ""}`], metric: params.metric };
      return {
        results,
        chosen,
        history: chosen && (await api.results.getHistory(request, options)).histories[0],
      };
    },
    { refresh: [run, params] },
  );
  return (
    <Await query={query}>
      {({ results, chosen, history }) => (
        <>
          <div class="controls history">
            <Choice
              label="From the run"
              value={run}
              options={runOptions(runs, run)}
              onChoose={(run) => go("history", { run, metric: params.metric })}
            />
            <Choice
              label="Case"
              value={chosen?.job ?? ""}
              options={(chosen && !results.some((result) => result.job === chosen.job)
                ? [chosen, ...results]
                : results
              ).map(resultOption)}
              onChoose={(job) => go("history", { ...params, run, job })}
            />
            <Choice
              label="Metric"
              value={history?.metric ?? ""}
              options={withCurrent(
                METRIC_CHOICES.filter((key) => chosen && headline(chosen, key) !== undefined),
                history?.metric,
              ).map((key) => [key, name(key)])}
              onChoose={(metric) => go("history", { run, job: chosen?.job, metric })}
            />
          </div>
          {history && chosen ? (
            <Subject.Provider
              value={joined([place(chosen), chosen.engineLabel, chosen.model, chosen.workload])}
            >
              <ChartCard
                title={<MetricName metric={history.metric} />}
                note={joined([whichIsBetter(history.metric), "a dashed line marks a change"])}
              >
                <Trend history={history} />
              </ChartCard>
              <Card title="Results" note="newest first">
                <Table
                  columns="<<><<"
                  head={[
                    "Measured",
                    "Version",
                    name(history.metric),
                    "Against the previous",
                    "What changed",
                  ]}
                  rows={history.entries.toReversed().map((entry) => row(entry, history.metric))}
                />
              </Card>
            </Subject.Provider>
          ) : (
            <Empty title="No history">This case has not succeeded.</Empty>
          )}
        </>
      )}
    </Await>
  );
}

function row(
  { side, measuredMs, version, value, interval, comparison, setAside, changes }: HistoryEntry,
  metric: string,
) {
  return [
    <a href={href("result", { job: side?.job })}>
      {measuredMs === undefined ? side?.job : time(measuredMs)}
    </a>,
    version,
    <Amount metric={metric} value={value} interval={interval} />,
    setAside ??
      (comparison && (
        <>
          <Verdict comparison={comparison} />
          <span class="row-links unsaved">
            <a href={href("pair", { a: comparison.baseline?.job, b: side?.job })}>side by side</a>
          </span>
        </>
      )),
    changes.join("; "),
  ];
}
