// The plan that is being written. Its text is the only state: the form's controls edit the text.

import { ConnectError } from "@connectrpc/connect";
import { useEffect, useRef, useState } from "preact/hooks";

import type { EditPlanResponse } from "../../gen/regatta/v1/plan_service_pb";
import { api } from "../api";
import { useQuery } from "../query";

const KEY_PREFIX = "regatta-draft-";
const TYPING_PAUSE_MS = 300;
const TIMEOUT_MS = 30_000;

export interface Draft {
  text: string;
  /** What the coordinator found in the text. While one types, it is of an earlier text. */
  outline?: EditPlanResponse;
  /** Why the text could not be checked, or why the last edit was not made. */
  error?: ConnectError;
  replace: (text: string) => void;
  /** Changes a key, as `--set` does. With no value, removes the key. */
  set: (key: string, value?: string | string[]) => void;
  /** The text once the edits that are under way have been made. */
  settled: () => Promise<string>;
}

/** The browser's tab keeps a changed text under `source`, so following a link loses nothing. */
export function useDraft(source: string, original: string): Draft {
  const key = KEY_PREFIX + source;
  const [text, setText] = useState(sessionStorage.getItem(key) ?? original);
  const [checked, setChecked] = useState(text);
  const [editError, setEditError] = useState<ConnectError>();
  const latest = useRef(Promise.resolve(text));
  useEffect(() => {
    if (text === original) sessionStorage.removeItem(key);
    else sessionStorage.setItem(key, text);
    const timer = setTimeout(() => setChecked(text), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [text]);
  const outline = useQuery([], (options) => api.plans.editPlan({ plan: checked }, options), {
    refresh: checked,
  });

  const replace = (typed: string) => {
    latest.current = Promise.resolve(typed);
    setEditError(undefined);
    setText(typed);
  };
  // Each edit starts from the outcome of the last, so quick clicks all count.
  const set = (name: string, value?: string | string[]) => {
    const edits = [`${name}=${value === undefined ? "" : JSON.stringify(value)}`];
    const edited = latest.current.then(async (plan) => {
      try {
        const answer = await api.plans.editPlan({ plan, edits }, { timeoutMs: TIMEOUT_MS });
        setEditError(undefined);
        return answer.plan;
      } catch (reason) {
        setEditError(ConnectError.from(reason));
        return plan;
      }
    });
    latest.current = edited;
    void edited.then((plan) => {
      if (latest.current !== edited) return;
      setText(plan);
      setChecked(plan);
    });
  };
  const error = editError ?? outline.error;
  return { text, outline: outline.data, error, replace, set, settled: () => latest.current };
}
