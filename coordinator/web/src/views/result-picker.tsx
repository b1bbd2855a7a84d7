// Chooses one result: from the menus of recent runs, or by its job's id.

import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import type { JobResult } from "../../gen/regatta/v1/result_pb";
import type { RunSummary } from "../../gen/regatta/v1/run_service_pb";
import { api } from "../api";
import { joined, place, time } from "../format";
import { Card, Choice } from "../parts/layout";
import { Failure } from "../parts/states";
import { useQuery } from "../query";

interface Props {
  side: string;
  job?: string;
  /** The job on the other side, whose run is the likeliest place to look. */
  other?: string;
  onChoose: (job: string) => void;
}

export function ResultPicker({ side, job = "", other, onChoose }: Props): VNode {
  const [browsed, setBrowsed] = useState<string>();
  useEffect(() => setBrowsed(undefined), [job]);
  const list = useQuery([], (options) => api.runs.listRuns({ pageSize: 100 }, options));
  const runs = list.data?.runs ?? [];
  const run = browsed ?? (job || other)?.split("-")[0] ?? runs[0]?.run;
  const page = useQuery([run], async (options) =>
    run ? (await api.runs.getRun({ run }, options)).results : [],
  );
  const results = page.data ?? [];
  const isListed = results.some((result) => result.job === job);
  const error = list.error ?? page.error;
  return (
    <Card title={`Result ${side}`}>
      <div class="picker">
        {error && <Failure error={error} />}
        <Choice
          label={`Run of ${side}`}
          value={run ?? ""}
          options={runOptions(runs, run)}
          onChoose={setBrowsed}
        />
        <label class="field">
          <span>Job of {side}</span>
          <input
            key={job}
            defaultValue={job}
            placeholder="such as 3f9a1c2e-1"
            onChange={(event) => onChoose(event.currentTarget.value.trim())}
          />
        </label>
        <Choice
          label={`Result ${side}`}
          value={isListed ? job : ""}
          options={[["", "Choose a result"], ...results.map(resultOption)]}
          onChoose={onChoose}
        />
      </div>
    </Card>
  );
}

/** The latest runs, and the current one even if it is older. */
export function runOptions(runs: RunSummary[], current?: string): [string, string][] {
  const options = runs.map(({ run, name, createdMs }): [string, string] => [
    run,
    joined([name, time(createdMs), run]),
  ]);
  const isMissing = current && !runs.some((summary) => summary.run === current);
  return isMissing ? [[current, current], ...options] : options;
}

/** The job's number ends the label, because nothing else is sure to tell two results apart. */
export function resultOption(result: JobResult): [string, string] {
  const { job, engineLabel, model, workload, status } = result;
  const parts = [place(result), engineLabel, model, workload, status !== "succeeded" && status];
  return [job, `${joined(parts)} (job ${job.replace(/.*-/, "")})`];
}
