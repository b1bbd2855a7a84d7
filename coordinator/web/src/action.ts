// Calls that change something. Unlike a query, such a call is never repeated.

import { type CallOptions, ConnectError } from "@connectrpc/connect";
import { useState } from "preact/hooks";

import { api } from "./api";
import { isTransient } from "./query";

const PROBE_TIMEOUT_MS = 5_000;
/** Adding a schedule may take 100 s, because the coordinator resolves its plan. */
const TIMEOUT_MS = 120_000;

type Call = (options: CallOptions) => Promise<unknown>;

export interface Action {
  run: (call: Call) => void;
  isBusy: boolean;
  failure?: { error: ConnectError; mayHaveHappened: boolean };
  /** How many calls have succeeded. As a query's `refresh`, it shows each change at once. */
  done: number;
}

export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, "run">>({ isBusy: false, done: 0 });
  const attempt = async (call: Call) => {
    const { done } = state;
    setState({ isBusy: true, done });
    let wasSent = false;
    try {
      // A call that gets no answer may still have arrived. Asking something harmless first tells
      // a coordinator that is away from an answer that was lost.
      await api.fleet.getCaller({}, { timeoutMs: PROBE_TIMEOUT_MS });
      wasSent = true;
      await call({ timeoutMs: TIMEOUT_MS });
      setState({ isBusy: false, done: done + 1 });
    } catch (reason) {
      const error = ConnectError.from(reason);
      const mayHaveHappened = wasSent && isTransient(error);
      setState({ isBusy: false, done, failure: { error, mayHaveHappened } });
    }
  };
  const run = (call: Call) => {
    if (!state.isBusy) void attempt(call);
  };
  return { ...state, run };
}
