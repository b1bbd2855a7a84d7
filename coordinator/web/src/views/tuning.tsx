// A tuning's decision table.

import type { VNode } from "preact";

import type { StudySummary } from "../../gen/regatta/v1/study_service_pb";
import type { Trial } from "../../gen/regatta/v1/tuning_service_pb";
import { api } from "../api";
import { joined } from "../format";
import { name } from "../metrics";
import { Card, Table } from "../parts/layout";
import { Amount, Badge, Change } from "../parts/marks";
import { Await } from "../parts/states";
import { Term } from "../parts/term";
import { useQuery } from "../query";
import { href } from "../route";
import { whileRunning } from "./study-polling";

const TIERS: Record<string, string> = {
  viability: "Checks only that the candidate loads and answers.",
  smoke:
    "A quick screening of every candidate. The best of many candidates may only be lucky, so this tier never promotes one.",
  deep: "The finalist and the base run new rounds on one device, in the order A B B A. Each round must pass the full canary first.",
};

export function Tuning({ study }: { study: StudySummary }): VNode {
  const query = useQuery(
    [study.id],
    (options) => api.tunings.getTuning({ run: study.id }, options),
    whileRunning(study),
  );
  return (
    <Await query={query}>
      {({ tuning }) =>
        tuning && (
          <Card title="Decisions" note={joined([tuning.agent, tuning.model, tuning.workload])}>
            {tuning.trials.length ? (
              <Table
                columns="<<<>><"
                head={["Tier", "Change", "Canary", name(tuning.metric), "Gain", "Decision"]}
                rows={tuning.trials.map((trial) => row(trial, tuning.metric))}
              />
            ) : (
              <p class="quiet">The first decisions come when the screening has ended.</p>
            )}
            {tuning.command && (
              <>
                <h3>The command that started the winner</h3>
                <pre>{tuning.command}</pre>
              </>
            )}
          </Card>
        )
      }
    </Await>
  );
}

function row(trial: Trial, metric: string) {
  const { canary, gain, interval } = trial;
  return [
    <Term means={TIERS[trial.tier] ?? trial.tier}>{trial.tier}</Term>,
    <>
      <a href={href("result", { job: trial.job })}>{trial.change}</a>
      <small class="quiet">{joined([trial.device, trial.reason])}</small>
    </>,
    canary && (canary.failure ? `failed ${canary.failure.case}` : `${canary.passed} passed`),
    <Amount metric={metric} value={trial.value} />,
    gain !== undefined && <Change ratio={gain} interval={interval} />,
    <Badge word={trial.decision} />,
  ];
}
