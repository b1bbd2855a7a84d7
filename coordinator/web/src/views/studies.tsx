// Tunings, capacity searches and bisections, and the stored baselines.

import type { VNode } from "preact";

import type { StudySummary } from "../../gen/regatta/v1/study_service_pb";
import { useAction } from "../action";
import { api } from "../api";
import { joined, time } from "../format";
import { ActionButton } from "../parts/inputs";
import { Choice, Heading } from "../parts/layout";
import { Badge, WithCode } from "../parts/marks";
import { ActionFailure, Await, Empty } from "../parts/states";
import { useQuery } from "../query";
import { type Params, go, href } from "../route";
import { Baselines } from "./baselines";
import { Bisection } from "./bisection";
import { Capacity } from "./capacity";
import { Tuning } from "./tuning";

const LIVE = { pollMs: 3_000 };

type Details = (props: { study: StudySummary; params: Params }) => VNode;

const KINDS = new Map<string, Details>([
  ["tuning", Tuning],
  ["capacity", Capacity],
  ["bisection", Bisection],
]);

export function Studies({ params, maySubmit }: { params: Params; maySubmit: boolean }): VNode {
  const query = useQuery([], (options) => api.studies.listStudies({}, options), LIVE);
  return (
    <>
      <Heading
        title="Studies"
        note="Searches for the best settings, for the highest load, and for the first slow version."
      />
      <Await query={query}>
        {({ studies }) => {
          const id = params.study ?? params.run ?? studies[0]?.id;
          return id ? (
            <Study id={id} all={studies} params={params} maySubmit={maySubmit} />
          ) : (
            <Empty title="No studies yet" command="regatta tune sweep --set model=my.gguf">
              Start one with <code>regatta tune</code>, <code>regatta capacity</code> or{" "}
              <code>regatta bisect</code>.
            </Empty>
          );
        }}
      </Await>
      <Baselines />
    </>
  );
}

interface StudyProps {
  id: string;
  all: StudySummary[];
  params: Params;
  maySubmit: boolean;
}

function Study({ id, all, params, maySubmit }: StudyProps): VNode {
  const action = useAction();
  const query = useQuery([], (options) => api.studies.getStudy({ study: id }, options), {
    ...LIVE,
    refresh: [id, action.done],
  });
  return (
    <Await query={query}>
      {({ study }) => {
        if (!study) return null;
        const KindDetails = KINDS.get(study.kind);
        const listed = all.some((other) => other.id === study.id) ? all : [study, ...all];
        return (
          <>
            <div class="controls">
              <Choice
                label="Study"
                value={study.id}
                options={listed.map(({ id, kind, name, createdMs, outcome }) => [
                  id,
                  joined([`${kind}: ${name}`, time(createdMs), id, outcome]),
                ])}
                onChoose={(study) => go("studies", { study })}
              />
            </div>
            <div class="card outcome">
              <h2>
                <Badge word={study.outcome} /> <WithCode text={study.summary} />
              </h2>
              <div class="actions">
                <a class="button" href={href("run", { run: study.currentRuns[0] ?? study.id })}>
                  Open the {study.currentRuns.length ? "current" : "first"} run
                </a>
                {maySubmit && study.outcome === "running" && (
                  <ActionButton
                    action={action}
                    class="danger"
                    asks="Cancel this study? What it has measured is kept."
                    call={(options) => api.studies.cancelStudy({ study: study.id }, options)}
                  >
                    Cancel
                  </ActionButton>
                )}
              </div>
            </div>
            <ActionFailure action={action} />
            {KindDetails && (
              <KindDetails key={study.id} study={study} params={{ ...params, study: study.id }} />
            )}
          </>
        );
      }}
    </Await>
  );
}
