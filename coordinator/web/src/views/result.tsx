// One job's result, rounds and log.

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { JobResult } from "../../gen/regatta/v1/result_pb";
import type { Sweep } from "../../gen/regatta/v1/result_service_pb";
import { api } from "../api";
import { Subject } from "../charts/chart-card";
import { Choice } from "../parts/layout";
import { Await } from "../parts/states";
import { useQuery } from "../query";
import { type Params, go, href } from "../route";
import { Figures, Round, Summary, subjectOf } from "./figures";
import { Identity } from "./identity";
import { Sweeps } from "./sweeps";
import { Turns } from "./turns";

const POLL_MS = 3_000;

export function Result({ params }: { params: Params }): VNode {
  const query = useQuery(
    [params.job],
    (options) => api.results.getResult({ job: params.job }, options),
    // A job that failed or was cancelled is polled too, because `regatta retry` can open it again.
    { pollMs: ({ result }) => (result?.status === "succeeded" ? undefined : POLL_MS) },
  );
  return (
    <Await query={query}>
      {({ result }) => {
        if (!result) return null;
        const round = Number(params.round ?? result.byRound[0]?.round);
        return (
          <Subject.Provider value={subjectOf(result)}>
            <Summary result={result}>
              <a class="button" href={href("run", { run: result.run })}>
                Open the run
              </a>
              <a class="button" href={href("pair", { a: result.job })}>
                Set beside another
              </a>
              {result.status === "succeeded" && (
                <a class="button" href={href("history", { run: result.run, job: result.job })}>
                  History
                </a>
              )}
            </Summary>
            <Turns result={result} />
            {!result.imported && round > 0 && (
              <Rounds result={result} round={round} params={params} />
            )}
            {result.status === "succeeded" && <OwnCurves result={result} />}
            <Figures result={result} />
            <Identity result={result} />
            {!result.imported && <Log result={result} />}
          </Subject.Provider>
        );
      }}
    </Await>
  );
}

function Rounds(props: { result: JobResult; round: number; params: Params }): VNode {
  const { result, round, params } = props;
  const { job, byRound } = result;
  const query = useQuery([job], (options) => api.results.getRound({ job, round }, options), {
    refresh: round,
  });
  const choice = (
    <Choice
      label="Round"
      value={String(round)}
      options={byRound.map((figures) => [
        String(figures.round),
        `${figures.round} of ${byRound.length}`,
      ])}
      onChoose={(round) => go("result", { ...params, round })}
    />
  );
  return (
    <Subject.Provider value={`${subjectOf(result)} · round ${round}`}>
      <Await query={query}>{(data) => <Round round={data} note={choice} />}</Await>
    </Subject.Provider>
  );
}

/** The sweeps of the result's run that it is a point of. */
function OwnCurves({ result: { run, job, model } }: { result: JobResult }): VNode {
  const request = { run, filters: [`model=${model}`] };
  const query = useQuery([request], (options) => api.results.getSweeps(request, options));
  const isOwn = ({ curves }: Sweep) =>
    curves.some(({ points }) => points.some((point) => point.job === job));
  return <Await query={query}>{({ sweeps }) => <Sweeps sweeps={sweeps.filter(isOwn)} />}</Await>;
}

/** A log can be megabytes long, so it is fetched only when the user opens it. */
function Log({ result }: { result: JobResult }): VNode {
  const [isOpen, setOpen] = useState(result.status === "failed");
  return (
    <details class="card" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>The engine's log</summary>
      {isOpen && <Attempts result={result} />}
    </details>
  );
}

function Attempts({ result: { run, job, status, rounds } }: { result: JobResult }): VNode {
  const query = useQuery(
    [job],
    async (options) => {
      const logs = [];
      for await (const log of api.runs.readLogs({ run, job }, options))
        if (log.text) logs.push(log);
      return logs;
    },
    { refresh: [status, rounds] },
  );
  return (
    <Await query={query}>
      {(logs) =>
        logs.length ? (
          logs.map((log) => (
            <>
              <h3>
                {log.title}, attempt {log.attempt}
              </h3>
              <pre class="long" tabIndex={0}>
                {log.text}
              </pre>
            </>
          ))
        ) : (
          <p class="quiet">
            There is no log. A server that Regatta did not start keeps its own log.
          </p>
        )
      }
    </Await>
  );
}
