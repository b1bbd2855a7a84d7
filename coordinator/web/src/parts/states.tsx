// The loading, error and empty states of a view.

import type { ConnectError } from "@connectrpc/connect";
import type { ComponentChildren, VNode } from "preact";

import type { Action } from "../action";
import { joined } from "../format";
import { type Query, isTransient } from "../query";
import { WithCode } from "./marks";

export function Await<T>({
  query,
  children,
}: {
  query: Query<T>;
  children: (data: T) => ComponentChildren;
}): VNode {
  const { data, error } = query;
  return (
    <>
      {error && <Failure error={error} isStale={data !== undefined} />}
      {data !== undefined
        ? children(data)
        : !error && (
            <p class="loading" role="status">
              Loading…
            </p>
          )}
    </>
  );
}

export function Failure({ error, isStale }: { error: ConnectError; isStale?: boolean }): VNode {
  const retrying = isTransient(error) && "The coordinator is not answering. Trying again.";
  return (
    <div class="notice bad" role="alert">
      <strong>{retrying || "The request failed."}</strong>{" "}
      {isStale && "The data below may be out of date. "}
      <span class="quiet">
        <WithCode text={error.rawMessage} />
      </span>
    </div>
  );
}

/** Says what became of an action that failed. Nothing repeats an action by itself. */
export function ActionFailure({ action: { failure } }: { action: Action }): VNode | null {
  if (!failure) return null;
  const { error, mayHaveHappened } = failure;
  const outcome = mayHaveHappened
    ? "No answer came, so this may or may not have been done. Check before you try again."
    : joined(["Nothing was done.", isTransient(error) && "The coordinator is not answering."], " ");
  return (
    <div class="notice bad" role="alert">
      <strong>{outcome}</strong>{" "}
      <span class="quiet">
        <WithCode text={error.rawMessage} />
      </span>
    </div>
  );
}

export function Empty({
  title,
  command,
  children,
}: {
  title: string;
  command?: string;
  children: ComponentChildren;
}): VNode {
  return (
    <div class="card empty">
      <h2>{title}</h2>
      <p>{children}</p>
      {command && <pre>{command}</pre>}
    </div>
  );
}
