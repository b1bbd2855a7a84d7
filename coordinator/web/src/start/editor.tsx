// The editor of a plan's TOML. A transparent textarea lies over a coloured copy of its text.

import type { ComponentChildren, VNode } from "preact";
import { useId, useRef } from "preact/hooks";

import type { PlanMistake } from "../../gen/regatta/v1/plan_service_pb";
import { WithCode } from "../parts/marks";

/** A mistake, and its place in the text as JavaScript counts. */
export interface Mark {
  message: string;
  place?: [start: number, end: number];
}

/** The groups are a comment, a string, a table's header and a key. */
const TOKEN = /(#.*)|("(?:[^"\\]|\\.)*"|'[^']*')|(^\s*\[\[?[\w.]+\]\]?)|([\w.-]{1,64}(?= ?=))/g;
const TOKEN_CLASSES = ["comment", "string", "header", "key"];

export function markOfMistake({ message, start, end }: PlanMistake, text: string): Mark {
  if (start === undefined || end === undefined) return { message };
  const offset = (codePoints: number) => Array.from(text).slice(0, codePoints).join("").length;
  return { message, place: [offset(start), offset(end)] };
}

/** Reads the line and column with which `FreezePlan` begins a mistake. */
export function markOfRefusal(refusal: string, text: string): Mark | undefined {
  const [, line, column, message] = /^line (\d+), column (\d+): (.*)/s.exec(refusal) ?? [];
  if (message === undefined) return undefined;
  const lines = text.split("\n").slice(0, Number(line));
  const end = lines.join("\n").length;
  const marked = Array.from(lines.at(-1) ?? "").slice(Number(column) - 1);
  return { message, place: [end - marked.join("").length, end] };
}

interface Props {
  text: string;
  mark?: Mark;
  onInput: (text: string) => void;
}

export function Editor({ text, mark, onInput }: Props): VNode {
  const messageId = useId();
  const textarea = useRef<HTMLTextAreaElement>(null);
  const place = mark?.place;
  const markedLine = place && text.slice(0, place[0]).split("\n").length;
  const showPlace = () => {
    textarea.current?.focus();
    if (place) textarea.current?.setSelectionRange(...place);
  };
  let lineStart = 0;
  const lines = text.split("\n").map((line, index) => {
    const start = lineStart;
    lineStart += line.length + 1;
    if (!place || index + 1 !== markedLine) return <div>{coloured(line)}</div>;
    const from = place[0] - start;
    const to = Math.max(place[1] - start, from + 1);
    return (
      <div class="marked">
        {line.slice(0, from)}
        <mark>{line.slice(from, to) || " "}</mark>
        {line.slice(to)}
      </div>
    );
  });
  return (
    <>
      <div class="editor">
        <div class="copy" aria-hidden="true">
          {lines}
        </div>
        <textarea
          ref={textarea}
          aria-label="The plan in TOML"
          aria-invalid={mark !== undefined}
          aria-describedby={messageId}
          spellcheck={false}
          autocapitalize="off"
          autocomplete="off"
          value={text}
          onInput={(event) => onInput(event.currentTarget.value)}
        />
      </div>
      <div id={messageId} class="mistake" role="status">
        {mark && (
          <div class="notice bad">
            {markedLine && (
              <button type="button" class="link" onClick={showPlace}>
                Line {markedLine}
              </button>
            )}{" "}
            <WithCode text={mark.message} />
          </div>
        )}
      </div>
    </>
  );
}

function coloured(line: string): ComponentChildren[] {
  const pieces: ComponentChildren[] = [];
  let done = 0;
  for (const match of line.matchAll(TOKEN)) {
    const kind = TOKEN_CLASSES[match.slice(1).findIndex(Boolean)];
    pieces.push(line.slice(done, match.index), <span class={kind}>{match[0]}</span>);
    done = match.index + match[0].length;
  }
  return [...pieces, line.slice(done)];
}
