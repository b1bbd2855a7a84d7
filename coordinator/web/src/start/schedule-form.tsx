// Stores a frozen plan as a schedule.

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { RunSpec } from "../../gen/regatta/v1/spec_pb";
import { useAction } from "../action";
import { api } from "../api";
import { type MetricKey, name as metricName } from "../metrics";
import { Field } from "../parts/inputs";
import { Card, Choice } from "../parts/layout";
import { WithCode } from "../parts/marks";
import { ActionFailure } from "../parts/states";
import { go, href } from "../route";

const REPEATS: [string, string][] = [
  ["daily", "Every day"],
  ["weekdays", "Monday to Friday"],
  ["period", "Every few hours"],
  ["cron", "By a cron expression"],
];
const METRICS: MetricKey[] = [
  "decode_tok_s",
  "output_throughput_tok_s",
  "prefill_tok_s",
  "ttft_ms",
];

export function ScheduleForm({ spec }: { spec: RunSpec }): VNode {
  const action = useAction();
  const [repeat, setRepeat] = useState("daily");
  const [added, setAdded] = useState<{ name: string; notices: string[] }>();
  const submit = (event: Event) => {
    event.preventDefault();
    const settings = settingsOf(new FormData(event.currentTarget as HTMLFormElement), repeat);
    const { name } = settings;
    action.run(async (options) => {
      const { notices } = await api.schedules.addSchedule({ settings, spec }, options);
      if (notices.length > 0) setAdded({ name, notices });
      else go("schedule", { name });
    });
  };
  if (added) {
    return (
      <Card title="The schedule is added">
        <div class="stack" role="status">
          {added.notices.map((notice) => (
            <div class="notice doubt">
              <WithCode text={notice} />
            </div>
          ))}
          <a href={href("schedule", { name: added.name })}>Open {added.name}</a>
        </div>
      </Card>
    );
  }
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  return (
    <Card title="Schedule">
      <form class="stack" onSubmit={submit}>
        <div class="fields">
          <Field label="Name">
            <input name="name" required defaultValue={spec.name.replace(/[^\w.-]+/g, "-")} />
          </Field>
          <Choice label="Repeat" value={repeat} options={REPEATS} onChoose={setRepeat} />
          {repeat === "period" ? (
            <Field key="hours" label="Hours between runs">
              <input name="hours" type="number" min="1" max="8760" required defaultValue="6" />
            </Field>
          ) : repeat === "cron" ? (
            <Field key="cron" label="Cron expression">
              <input name="cron" required defaultValue="0 2 * * sun" />
            </Field>
          ) : (
            <Field key="time" label="At">
              <input name="time" type="time" required defaultValue="02:00" />
            </Field>
          )}
          {repeat !== "period" && (
            <Field key="zone" label="Time zone">
              <input name="zone" required defaultValue={timeZone} />
            </Field>
          )}
          <Field key="margin" label="Alert beyond a slowdown of, in %">
            <input name="margin" type="number" min="0" max="100" step="any" placeholder="2" />
          </Field>
        </div>
        <fieldset class="field">
          <legend>Judge by these metrics. With none ticked, by each workload's own</legend>
          <div class="ticks">
            {METRICS.map((metric) => (
              <label>
                <input type="checkbox" name="metric" value={metric} /> {metricName(metric)}
              </label>
            ))}
          </div>
        </fieldset>
        <div class="ticks">
          <label>
            <input type="checkbox" name="ifChanged" /> Run only if a version, a branch or a model
            has moved
          </label>
        </div>
        <div class="launch">
          <ActionFailure action={action} />
          <button class="primary" aria-disabled={action.isBusy}>
            Add the schedule
          </button>
        </div>
      </form>
    </Card>
  );
}

function settingsOf(form: FormData, repeat: string) {
  const text = (name: string) => ((form.get(name) as string | null) ?? "").trim();
  const [hour = 0, minute = 0] = text("time").split(":").map(Number);
  const days = repeat === "weekdays" ? "mon-fri" : "*";
  const cron = repeat === "cron" ? text("cron") : `${minute} ${hour} * * ${days}`;
  return {
    name: text("name"),
    timing:
      repeat === "period"
        ? { everySeconds: BigInt(3_600 * Number(text("hours"))) }
        : { cron, timeZone: text("zone") },
    ifChanged: form.has("ifChanged"),
    metrics: form.getAll("metric") as string[],
    margin: text("margin") ? Number(text("margin")) / 100 : undefined,
  };
}
