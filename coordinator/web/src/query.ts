// Hooks that call the coordinator from a component: once, by polling, or as a stream.
//
// A browser opens only six connections to `regatta dashboard`, for all its tabs together. So a live
// view polls, and a stream is only for data that ends by itself.

import { type CallOptions, Code, ConnectError } from "@connectrpc/connect";
import { useEffect, useState } from "preact/hooks";

const TIMEOUT_MS = 30_000;
const RETRY_MS = 3_000;

export interface Query<T> {
  /** The last answer, which stays if a later call fails. */
  data?: T;
  error?: ConnectError;
}

export interface Polling<T> {
  /** Repeat the call this many milliseconds after each answer, while the tab is visible. */
  pollMs?: number | ((answer: T) => number | undefined);
  /** Repeat the call when this value changes. The last answer stays until the new one arrives. */
  refresh?: unknown;
}

/** `key` identifies the request. The answer to a request with another key is never shown. */
export function useStream<T>(
  key: unknown[],
  open: (options: CallOptions) => AsyncIterable<T>,
  { pollMs, refresh }: Polling<T> = {},
): Query<T> {
  const id = JSON.stringify(key);
  const [state, setState] = useState<Query<T> & { id?: string }>({});
  useEffect(() => {
    const abort = new AbortController();
    const { signal } = abort;
    let timer: number | undefined;
    const load = async () => {
      let wait: number | undefined;
      try {
        for await (const data of open({ signal })) {
          if (!signal.aborted) setState({ id, data });
          wait = typeof pollMs === "function" ? pollMs(data) : pollMs;
        }
      } catch (reason) {
        const error = ConnectError.from(reason);
        if (!signal.aborted)
          setState((last) => ({ id, error, data: last.id === id ? last.data : undefined }));
        wait = isTransient(error) ? RETRY_MS : undefined;
      }
      if (wait && !signal.aborted) timer = setTimeout(loadOnceVisible, wait);
    };
    const loadOnceVisible = () => {
      if (!document.hidden) void load();
      else document.addEventListener("visibilitychange", loadOnceVisible, { once: true, signal });
    };
    void load();
    return () => {
      abort.abort();
      clearTimeout(timer);
    };
  }, [id, String(pollMs), JSON.stringify(refresh)]);
  return state.id === id ? state : {};
}

export function useQuery<T>(
  key: unknown[],
  call: (options: CallOptions) => Promise<T>,
  polling?: Polling<T>,
): Query<T> {
  async function* once(options: CallOptions) {
    yield await call({ ...options, timeoutMs: TIMEOUT_MS });
  }
  return useStream(key, once, polling);
}

export function isTransient(error: ConnectError): boolean {
  return [Code.Unavailable, Code.Unknown, Code.DeadlineExceeded, Code.Internal].includes(
    error.code,
  );
}
