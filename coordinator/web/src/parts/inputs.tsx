// Labelled inputs, and the button that changes something.

import type { CallOptions } from "@connectrpc/connect";
import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import type { Action } from "../action";
import { refine } from "../route";

const TYPING_PAUSE_MS = 200;

export function Field({ label, children }: { label: string; children: ComponentChildren }): VNode {
  return (
    <label class="field">
      <span>{label}</span>
      {children}
    </label>
  );
}

interface FilterProps {
  label: string;
  /** The parameter of the URL that holds the text, and its value. */
  param: string;
  value?: string;
  type?: "search" | "date";
  placeholder?: string;
}

/** An input that writes to the URL as one types, and follows the URL when that changes. */
export function Filter({ label, param, value = "", type, placeholder }: FilterProps): VNode {
  const [typed, setTyped] = useState(value);
  const written = useRef(value);
  useEffect(() => {
    if (value !== written.current) setTyped(value);
    written.current = value;
  }, [value]);
  const write = () => {
    if (typed === written.current) return;
    written.current = typed;
    refine({ [param]: typed });
  };
  useEffect(() => {
    const timer = setTimeout(write, TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  const input = {
    value: typed,
    placeholder,
    onInput: (event: Event) => setTyped((event.currentTarget as HTMLInputElement).value),
    // A link that is followed at once must not lose the last letters.
    onBlur: write,
  };
  return (
    <Field label={label}>
      {type === "date" ? <input type="date" {...input} /> : <input type="search" {...input} />}
    </Field>
  );
}

interface ActionButtonProps {
  action: Action;
  call: (options: CallOptions) => Promise<unknown>;
  /** A question that the user must confirm first. */
  asks?: string;
  class?: string;
  label?: string;
  children: ComponentChildren;
}

/** While it is busy the button is not `disabled`, because it would lose the keyboard's focus. */
export function ActionButton({ action, call, asks, label, ...rest }: ActionButtonProps): VNode {
  const click = () => {
    if (!action.isBusy && (!asks || confirm(asks))) action.run(call);
  };
  return (
    <button
      type="button"
      aria-label={label}
      aria-disabled={action.isBusy}
      onClick={click}
      {...rest}
    />
  );
}
