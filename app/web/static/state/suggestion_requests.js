// Requests suggestions for the image in the editor. The server never waits for the model, so the requests are polled.

import { getErrorMessage, request } from "./api.js";
import { isRejection } from "./delivery_queue.js";
import * as outbox from "./outbox.js";

/** @import { Editor } from "../canvas/editor.js" */

/** @import { Suggestion, Task } from "./types.js" */

/** @typedef {{suggestions: Suggestion[], is_pending: boolean}} SuggestionList */

const FIRST_POLL_DELAY_MS = 60;
const MAX_POLL_DELAY_MS = 1000;
const POLL_BACKOFF = 1.3;

export class SuggestionRequests {
  /**
   * Replaced for each image, which ends the requests for the previous one.
   * @type {{task: Task, isSearching: boolean} | null}
   */
  #imageState = null;

  /**
   * @param {Editor} editor
   * @param {(message: string) => void} showNotice
   */
  constructor(editor, showNotice) {
    this.editor = editor;
    this.showNotice = showNotice;
  }

  /**
   * Switch to `task`, which the editor has opened, and fetch its suggestions if it is a click task.
   * @param {Task | null} task
   */
  setTask(task) {
    this.#imageState = task && { task, isSearching: false };
    // A submitted label already contains the suggestions that were kept.
    this.editor.suggestions.open(task && !task.label ? task.id : null, this.editor.evidence.marks);
    if (task?.ask === "points" && !task.label && !task.proposal) this.#fetchSuggestions(task);
  }

  /**
   * Yield each result of `send` until one is complete or the image has changed.
   * @param {() => Promise<SuggestionList>} send
   */
  async *#poll(send) {
    const imageState = this.#imageState;
    for (let delayMs = FIRST_POLL_DELAY_MS; imageState === this.#imageState; delayMs *= POLL_BACKOFF) {
      const result = await send();
      if (imageState !== this.#imageState) return;
      yield result;
      if (!result.is_pending) return;
      await new Promise((resolve) => setTimeout(resolve, Math.min(delayMs, MAX_POLL_DELAY_MS)));
    }
  }

  /** @param {Task} task */
  async #fetchSuggestions(task) {
    const { editor } = this;
    /** @returns {Promise<SuggestionList>} */
    const send = async () => {
      await outbox.flush(); // so that the probe learns from the image that was just submitted
      return request("POST", `images/${task.id}/suggestions`).catch((error) => ({
        suggestions: [],
        is_pending: !isRejection(error),
      }));
    };
    const receivedKeys = new Set();
    for await (const { suggestions } of this.#poll(send)) {
      const additions = suggestions.filter(({ at }) => !receivedKeys.has(at.join()));
      for (const { at } of additions) receivedKeys.add(at.join());
      if (additions.length) editor.suggestions.offer(additions, editor.evidence.marks);
    }
  }

  /** Suggest the objects that resemble the selected mark, or else the last one. */
  async findSimilar() {
    const { editor } = this;
    const imageState = this.#imageState;
    const mark = editor.evidence.marks[editor.activeIndex];
    if (!imageState || imageState.isSearching) return;
    const { task } = imageState;
    if (task.is_validation || task.auditor || task.ask === "boxes")
      return this.showNotice("This image is labelled without suggestions.");
    if (!mark) return this.showNotice("Mark or select an object first. L finds the objects that resemble it.");

    const body = { at: editor.clickBoxes.getBox(mark) ?? mark.at, class_id: mark.class_id };
    imageState.isSearching = true;
    this.showNotice("Finding similar objects…");
    try {
      for await (const result of this.#poll(() => request("POST", `images/${task.id}/similar`, body))) {
        if (result.is_pending) continue;
        const otherMarks = editor.evidence.marks.filter((other) => other !== mark);
        const suggestionEdits = editor.suggestions.getEditsWith(result.suggestions, otherMarks);
        if (suggestionEdits) editor.commit(editor.evidence, suggestionEdits);
        this.showNotice(suggestionEdits ? "" : "No other object resembles this one.");
      }
    } catch (error) {
      this.showNotice(`The search for similar objects failed: ${getErrorMessage(error)}.`);
    }
    imageState.isSearching = false;
  }
}
