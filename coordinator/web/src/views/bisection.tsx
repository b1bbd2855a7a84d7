// A bisection: where the engine became slower, and the trials that found it.

import type { VNode } from "preact";

import type {
  Bisection as BisectionMessage,
  BisectionTrial,
  Revision,
  Slowdown,
} from "../../gen/regatta/v1/bisection_service_pb";
import type { StudySummary } from "../../gen/regatta/v1/study_service_pb";
import { api } from "../api";
import { ChartCard, Subject } from "../charts/chart-card";
import type { Axis } from "../charts/frame";
import { Guide, Plot } from "../charts/plot";
import type { Mark, Series } from "../charts/series";
import { change, counted, joined, present, words } from "../format";
import { name } from "../metrics";
import { Card, Table } from "../parts/layout";
import { Badge, Change, Count, WithCode } from "../parts/marks";
import { Await } from "../parts/states";
import { useQuery } from "../query";
import { href } from "../route";
import { whileRunning } from "./study-polling";

/** An interval may extend the axis by at most this much of the speed. */
const MAX_REACH = 0.25;
const SHORT_HASH_CHARS = 12;

export function Bisection({ study }: { study: StudySummary }): VNode {
  const query = useQuery(
    [study.id],
    (options) => api.bisections.getBisection({ bisection: study.id }, options),
    whileRunning(study),
  );
  return (
    <Await query={query}>{({ bisection }) => bisection && <Report bisection={bisection} />}</Await>
  );
}

function Report({ bisection }: { bisection: BisectionMessage }): VNode {
  const { agent, engineLabel, model, workload, good, bad, slowdowns, notes, trials } = bisection;
  const subject = joined([
    agent,
    engineLabel,
    model,
    workload,
    `${counted(bisection.revisions, "revision")} from ${short(good)} to ${short(bad)}`,
  ]);
  return (
    <Subject.Provider value={subject}>
      <p class="quiet">{subject}</p>
      {notes.map((note) => (
        <div class="notice doubt">
          <WithCode text={note} />
        </div>
      ))}
      {slowdowns.length > 0 && (
        <Card title="Slowdowns" note="earliest first, with 95% intervals">
          <Table
            columns="<<>"
            head={["Last without it", "Suspects", "Change of speed"]}
            rows={slowdowns.map(slowdownRow)}
          />
        </Card>
      )}
      {trials.length > 0 && (
        <>
          <ChartCard title="Trials" note={`speed by ${name(bisection.metric)}, with 95% intervals`}>
            <TrialPlot bisection={bisection} />
          </ChartCard>
          <Card title="Each trial">
            <Table
              columns="><<<>><"
              head={["Trial", "Purpose", "Candidate", "Against", "Rounds", "Change", "Finding"]}
              rows={trials.map(trialRow)}
            />
          </Card>
        </>
      )}
    </Subject.Provider>
  );
}

/** A trial's speed is relative to its own baseline, so the trials of each baseline are a series. */
function TrialPlot({ bisection: { trials, margin } }: { bisection: BisectionMessage }): VNode {
  const series = [...new Set(trials.map((trial) => trial.baseline))].map<Series>((baseline) => ({
    name: `against ${baseline}`,
    style: "marks",
    marks: trials.flatMap((trial, index) =>
      trial.baseline === baseline ? mark(trial, index) : [],
    ),
  }));
  const axes = (marks: Mark[]): [Axis, Axis] => {
    const ends = marks.flatMap(({ y, yInterval }) => [
      Math.max(yInterval?.low ?? y, y - MAX_REACH),
      Math.min(yInterval?.high ?? y, y + MAX_REACH),
    ]);
    return [
      { domain: [0.5, trials.length + 0.5], label: "Trial", isWhole: true },
      {
        domain: [Math.min(1 - 2 * margin, ...ends), Math.max(1.02, ...ends)],
        label: "Change of speed",
        format: change,
      },
    ];
  };
  return (
    <Plot
      description="The change of speed that each trial measured"
      height={280}
      series={series}
      axes={axes}
      flaws={{ doubt: "unclear" }}
      behind={(layout) => <Guide layout={layout} at={1} label="as fast as the baseline" />}
    />
  );
}

function mark(trial: BisectionTrial, index: number): Mark[] {
  const { speed, interval, candidate, finding, reason, run } = trial;
  if (speed === undefined) return [];
  const range = interval && `(${change(interval.low)} to ${change(interval.high)})`;
  return [
    {
      x: index + 1,
      y: speed,
      yInterval: interval,
      label: candidate,
      flaw: finding === "unclear" ? "doubt" : undefined,
      details: present([
        `${candidate}: ${words(finding)}`,
        joined([change(speed), range], " "),
        reason,
      ]),
      href: href("run", { run }),
    },
  ];
}

function short(revision?: Revision): string {
  const id = revision?.id ?? "";
  return /^[0-9a-f]{40,}$/.test(id) ? id.slice(0, SHORT_HASH_CHARS) : id;
}

function slowdownRow({ before, suspects, speed }: Slowdown) {
  const line = (revision?: Revision) => (
    <div>
      <strong>{short(revision)}</strong> {revision?.subject}
    </div>
  );
  return [
    line(before),
    suspects.map(line),
    speed ? <Change ratio={speed.estimate} interval={speed} /> : "not confirmed",
  ];
}

function trialRow(trial: BisectionTrial, index: number) {
  return [
    <Count value={index + 1} />,
    <a href={href("run", { run: trial.run })}>{trial.purpose}</a>,
    trial.candidate,
    trial.baseline,
    <Count value={trial.rounds} />,
    trial.speed !== undefined && <Change ratio={trial.speed} interval={trial.interval} />,
    <>
      <Badge word={trial.finding} />
      <small class="quiet">{trial.reason}</small>
    </>,
  ];
}
