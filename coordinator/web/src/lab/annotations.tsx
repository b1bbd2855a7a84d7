// A run's tags and note.

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { RunSummary } from "../../gen/regatta/v1/run_service_pb";
import type { Action } from "../action";
import { api } from "../api";
import { ActionButton } from "../parts/inputs";
import { href } from "../route";

export function splitTags(text = ""): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}

interface Props {
  summary: RunSummary;
  /** Absent if the token may only read. */
  action?: Action;
}

export function Annotations({ summary: { run, tags, note }, action }: Props): VNode | null {
  const [newTags, setNewTags] = useState("");
  const [newNote, setNewNote] = useState<string>();
  if (!action && tags.length === 0 && !note) return null;
  const addTags = (event: Event) => {
    event.preventDefault();
    action?.run(async (options) => {
      await api.runs.tagRun({ run, add: splitTags(newTags) }, options);
      setNewTags("");
    });
  };
  const saveNote = (event: Event) => {
    event.preventDefault();
    action?.run(async (options) => {
      await api.runs.setRunNote({ run, note: newNote }, options);
      setNewNote(undefined);
    });
  };
  return (
    <section class="annotations" aria-label="Tags and note">
      <div class="tags">
        {tags.map((tag) => (
          <span class="tag" key={tag}>
            <a href={href("runs", { tags: tag })}>{tag}</a>
            {action && (
              <ActionButton
                action={action}
                label={`Remove the tag ${tag}`}
                call={(options) => api.runs.tagRun({ run, remove: [tag] }, options)}
              >
                ×
              </ActionButton>
            )}
          </span>
        ))}
        {action && (
          <form onSubmit={addTags}>
            <input
              aria-label="Add a tag"
              placeholder="Add a tag"
              autocapitalize="off"
              required
              value={newTags}
              onInput={(event) => setNewTags(event.currentTarget.value)}
            />
          </form>
        )}
        {action && (
          <button
            class="link"
            aria-expanded={newNote !== undefined}
            onClick={() => setNewNote(newNote === undefined ? (note ?? "") : undefined)}
          >
            {newNote !== undefined ? "Discard the changes" : note ? "Edit the note" : "Add a note"}
          </button>
        )}
      </div>
      {newNote === undefined ? (
        note && <p class="note lines">{note}</p>
      ) : (
        <form class="stack" onSubmit={saveNote}>
          <textarea
            aria-label="Note"
            rows={4}
            value={newNote}
            onInput={(event) => setNewNote(event.currentTarget.value)}
          />
          <div class="launch">
            <button class="primary">Save the note</button>
          </div>
        </form>
      )}
    </section>
  );
}
