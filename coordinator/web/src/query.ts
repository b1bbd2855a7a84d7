// Asking the coordinator from a component: once, every so often, or as a stream.

import { type CallOptions, Code, ConnectError } from "@connectrpc/connect";
import { useEffect, useState } from "preact/hooks";

const TIMEOUT_MS = 30_000;
const RETRY_MS = 3_000;

export interface Query<T> {
  /** The last answer, which stays if a later call fails. */
  data?: T;
  error?: ConnectError;
}

export interface Pace {
  /** Ask again this long after each answer. */
  againMs?: number;
  /** Ask again when this changes, and keep the last answer meanwhile. */
  refresh?: unknown;
}

/** `key` names the question. An answer to another is never shown. */
export function useStream<T>(
  key: unknown[],
  open: (options: CallOptions) => AsyncIterable<T>,
  { againMs, refresh }: Pace = {},
): Query<T> {
  const id = JSON.stringify(key);
  const [state, setState] = useState<Query<T> & { id?: string }>({});
  useEffect(() => {
    const abort = new AbortController();
    const { signal } = abort;
    let timer: number | undefined;
    const ask = async () => {
      let wait = againMs;
      try {
        for await (const data of open({ signal })) if (!signal.aborted) setState({ id, data });
      } catch (reason) {
        const error = ConnectError.from(reason);
        if (!signal.aborted)
          setState((last) => ({ id, error, data: last.id === id ? last.data : undefined }));
        wait = isPassing(error) ? RETRY_MS : undefined;
      }
      if (wait && !signal.aborted) timer = setTimeout(() => void ask(), wait);
    };
    void ask();
    return () => {
      abort.abort();
      clearTimeout(timer);
    };
  }, [id, againMs, JSON.stringify(refresh)]);
  return state.id === id ? state : {};
}

export function useQuery<T>(
  key: unknown[],
  call: (options: CallOptions) => Promise<T>,
  pace?: Pace,
): Query<T> {
  async function* once(options: CallOptions) {
    yield await call({ ...options, timeoutMs: TIMEOUT_MS });
  }
  return useStream(key, once, pace);
}

export function isPassing(error: ConnectError): boolean {
  return [Code.Unavailable, Code.Unknown, Code.DeadlineExceeded, Code.Internal].includes(
    error.code,
  );
}
