// Writes a plan, and starts it as a run or a schedule.

import type { CallOptions } from "@connectrpc/connect";
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import type { FreezePlanResponse, ShippedPlan } from "../../gen/regatta/v1/plan_service_pb";
import type { RunSummary } from "../../gen/regatta/v1/run_service_pb";
import { api } from "../api";
import { joined, time } from "../format";
import { Field } from "../parts/inputs";
import { Card, Choice, Heading } from "../parts/layout";
import { WithCode } from "../parts/marks";
import { Await, Failure } from "../parts/states";
import { useQuery } from "../query";
import { type ViewProps, href, refine } from "../route";
import { type Draft, useDraft } from "./draft";
import { Editor, markOfMistake, markOfRefusal } from "./editor";
import { Machines } from "./machines";
import { Preview } from "./preview";
import { OnlyReads } from "./reader";
import { ScheduleForm } from "./schedule-form";

const FIRST_PLAN = "quickstart";
const EARLIER_RUNS = 30;
/** Freezing may download a data set. The coordinator gives up after as long. */
const FREEZE_TIMEOUT_MS = 600_000;

export function Start(props: ViewProps): VNode {
  const { params, maySubmit, isLocal } = props;
  const isSchedule = Boolean(params.schedule);
  return (
    <>
      <Heading
        title={isSchedule ? "New schedule" : "New run"}
        note="Choose a plan and change what you need. Nothing starts before you have seen its preview."
      >
        {!isLocal && maySubmit && (
          <nav class="switch" aria-label="When to run">
            <a href={href("start", { ...params, schedule: undefined })} aria-current={!isSchedule}>
              Once
            </a>
            <a href={href("start", { ...params, schedule: "1" })} aria-current={isSchedule}>
              On a schedule
            </a>
          </nav>
        )}
      </Heading>
      {maySubmit ? <Sources {...props} /> : <OnlyReads />}
    </>
  );
}

/** Loads the plan that the URL names: a built-in one, or an earlier run's. */
function Sources(props: ViewProps): VNode {
  const { run, plan = FIRST_PLAN } = props.params;
  const source = run ? `run:${run}` : `plan:${plan}`;
  const lists = useQuery([], async (options) => {
    const [{ plans }, { runs }] = await Promise.all([
      api.plans.listPlans({}, options),
      api.runs.listRuns({ pageSize: EARLIER_RUNS }, options),
    ]);
    return { plans, runs };
  });
  const earlier = useQuery([run], async (options) => run && api.runs.getRun({ run }, options));
  return (
    <Await query={lists}>
      {({ plans, runs }) => {
        const chosen = earlier.data ? earlier.data : undefined;
        const text = run ? chosen?.plan : (plans.find(({ name }) => name === plan)?.plan ?? "");
        const choose = (value: string) => {
          const [kind = "", name] = value.split(":");
          refine({ plan: undefined, run: undefined, [kind]: name });
        };
        const options = sourceOptions(plans, runs, chosen?.summary);
        return (
          <>
            <Choice label="Plan" value={source} options={options} onChoose={choose} />
            {earlier.error && <Failure error={earlier.error} />}
            {text === "" && (
              <div class="notice doubt">
                There is no plan to start from. An import, and a run that filled a gap, have none.
              </div>
            )}
            {text && (
              <Form
                key={source}
                source={source}
                original={text.replace(/\r\n/g, "\n")}
                {...props}
              />
            )}
          </>
        );
      }}
    </Await>
  );
}

function sourceOptions(plans: ShippedPlan[], runs: RunSummary[], chosen?: RunSummary) {
  type Option = [value: string, label: string, group: string];
  const isListed = runs.some(({ run }) => run === chosen?.run);
  return [
    ...plans.map(({ name, summary }): Option => [
      `plan:${name}`,
      `${name}: ${summary}`,
      "Built in",
    ]),
    ...(chosen && !isListed ? [chosen, ...runs] : runs).map(({ run, name, createdMs }): Option => [
      `run:${run}`,
      joined([name, `run ${run}`, time(createdMs)]),
      "Earlier runs",
    ]),
  ];
}

function Form({
  source,
  original,
  params,
  isLocal,
}: ViewProps & { source: string; original: string }): VNode {
  const draft = useDraft(source, original);
  const { text, outline } = draft;
  // A preview is shown only while the text is what was frozen, so Start never runs another plan.
  const [asked, setAsked] = useState({ plan: "", times: 0 });
  const isAsked = asked.times > 0 && asked.plan === text;
  const freeze = async (options: CallOptions) =>
    isAsked
      ? api.plans.freezePlan({ plan: text }, { ...options, timeoutMs: FREEZE_TIMEOUT_MS })
      : undefined;
  const frozen = useQuery([isAsked, asked], freeze);
  const ask = async () => setAsked({ plan: await draft.settled(), times: asked.times + 1 });

  const mistake = outline?.plan === text ? outline.mistake : undefined;
  const refusal = frozen.error && markOfRefusal(frozen.error.rawMessage, text);
  const mark = mistake ? markOfMistake(mistake, text) : refusal;
  return (
    <>
      <div class="start">
        <Card title="What to measure">
          <Choices draft={draft} isLocal={isLocal} />
        </Card>
        <Card
          title="The plan"
          note={
            text !== original && (
              <button type="button" class="link" onClick={() => draft.replace(original)}>
                Undo all changes
              </button>
            )
          }
        >
          <Editor text={text} mark={mark} onInput={draft.replace} />
          {draft.error && <Failure error={draft.error} />}
          <div class="launch">
            <button class={frozen.data ? undefined : "primary"} onClick={() => void ask()}>
              Preview
            </button>
          </div>
        </Card>
      </div>
      {frozen.error && !mark && <Failure error={frozen.error} />}
      {isAsked && !frozen.data && !frozen.error && (
        <p class="loading" role="status">
          Looking up models, versions and prompts. A large data set can take minutes.
        </p>
      )}
      {frozen.data && <Frozen frozen={frozen.data} isSchedule={Boolean(params.schedule)} />}
    </>
  );
}

function Choices({ draft, isLocal }: { draft: Draft; isLocal: boolean }): VNode {
  const { outline } = draft;
  const isReadable = outline !== undefined && !outline.mistake;
  const needsFiles = !isReadable || outline.needsModelFiles;
  const setModel = (event: Event) => {
    const input = event.currentTarget as HTMLInputElement;
    if (input.value.trim()) draft.set(needsFiles ? "model" : "model.name", input.value.trim());
    input.value = "";
  };
  const files = isLocal ? "or a file on this machine" : "or a model in Ollama's library";
  return (
    <fieldset class="stack" disabled={!isReadable}>
      <div class="field">
        <span>Model</span>
        <strong>{outline?.mistake ? "Mend the plan first." : outline?.models.join(", ")}</strong>
      </div>
      <div>
        <Field label="Use another model">
          <input
            placeholder={needsFiles ? "hf://OWNER/REPO/FILE.gguf" : "name"}
            spellcheck={false}
            autocapitalize="off"
            onChange={setModel}
          />
        </Field>
        <small class="quiet hint">
          {needsFiles
            ? `A file or repository on the Hugging Face Hub, ${files}.`
            : "The name that the server knows the model by."}
        </small>
      </div>
      {!isLocal && outline && (
        <Machines
          selectors={outline.agents}
          onChoose={(agents) => draft.set("agents", agents.length > 0 ? agents : undefined)}
        />
      )}
    </fieldset>
  );
}

function Frozen({
  frozen,
  isSchedule,
}: {
  frozen: FreezePlanResponse;
  isSchedule: boolean;
}): VNode {
  const { spec, notices } = frozen;
  const heading = useRef<HTMLHeadingElement>(null);
  useEffect(() => heading.current?.focus(), []);
  return (
    <>
      <h2 class="section" ref={heading} tabIndex={-1}>
        Preview
      </h2>
      {notices.map((notice) => (
        <div class="notice doubt">
          <WithCode text={notice} />
        </div>
      ))}
      {spec && <Preview spec={spec} instead={isSchedule ? <ScheduleForm spec={spec} /> : null} />}
    </>
  );
}
