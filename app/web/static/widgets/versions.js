// Shows an image's versions side by side, to resolve an edit that the server rejected or to restore an earlier one.

import { EMPTY_EVIDENCE } from "../canvas/evidence.js";
import { generateToken, HttpStatus, request } from "../state/api.js";
import { isRejection } from "../state/delivery_queue.js";
import { VERSION_STATUS_NAMES } from "../state/display_names.js";
import * as outbox from "../state/outbox.js";
import { getClassName } from "../state/project.js";
import { clearFocus, createButton, createElement } from "./dom.js";
import { formatCount } from "./formatting.js";
import { runAndReport } from "./forms.js";
import { createThumbnail } from "./thumbnail.js";

/** @import { Evidence, StoredEntry, Task } from "../state/types.js" */

/**
 * @typedef {object} Version
 * @property {keyof typeof VERSION_STATUS_NAMES} status
 * @property {string | null} author
 * @property {number | null} created In seconds since the epoch.
 * @property {Evidence} evidence
 */

/** @typedef {{task: Task, can_edit: boolean, versions: Version[]}} VersionList */

/** @param {Evidence} evidence */
function summarizeEvidence({ marks, tags }) {
  const marksByClass = Map.groupBy(marks, (mark) => mark.class_id);
  const markTexts = [...marksByClass].map(([id, group]) => `${getClassName(id)}: ${formatCount(group.length, "mark")}`);
  const tagTexts = tags.map(
    ({ class_id, count }) => `${getClassName(class_id)}: ${count ? `count ${count}` : "tagged"}`,
  );
  return [...markTexts, ...tagTexts].join(", ") || "Nothing marked";
}

/** @param {Version} version */
function formatTitle({ status, author, created }) {
  const time = created && new Date(1000 * created).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
  return [VERSION_STATUS_NAMES[status], author, time].filter(Boolean).join(" · ");
}

/**
 * @param {Task} task
 * @param {string} title
 * @param {Evidence} evidence
 * @param {HTMLElement | false} button
 */
function createPanel(task, title, evidence, button) {
  const image = createThumbnail(task, evidence.marks, task.url);
  return createElement(
    "section",
    {},
    createElement("b", {}, title),
    image,
    createElement("p", {}, summarizeEvidence(evidence)),
    button,
  );
}

export class VersionDialog {
  /**
   * The rejected outbox entry that the banner shows.
   * @type {StoredEntry | undefined}
   */
  #rejectedEntry;
  #isResolvingConflict = false;
  #output = createElement("output");

  /**
   * `onResolved` receives the task after the user's choice, and whether the canvas should open it.
   * @param {HTMLDialogElement} dialog
   * @param {HTMLElement} banner
   * @param {(task: Task, shouldOpen: boolean) => void} onResolved
   */
  constructor(dialog, banner, onResolved) {
    this.dialog = dialog;
    this.banner = banner;
    this.onResolved = onResolved;
    dialog.addEventListener("keydown", (event) => event.stopPropagation()); // disables the canvas's shortcuts
    // The focus returns to the button that opened the dialog, which would receive the next Enter.
    dialog.addEventListener("close", clearFocus);
    outbox.events.addEventListener("change", () => this.#updateBanner());
    this.#updateBanner();
  }

  /** Show the oldest rejected entry. It stays in the outbox until the user chooses a version. */
  #updateBanner() {
    const entry = outbox.listEntries().find(({ refused }) => refused);
    if (entry?.token === this.#rejectedEntry?.token && entry?.at === this.#rejectedEntry?.at) return;
    if (this.#isResolvingConflict) this.dialog.close(); // resolved or edited, possibly in another tab
    this.#rejectedEntry = entry;
    this.banner.hidden = !entry;
    if (!entry) return;
    this.banner.replaceChildren(
      createElement("span", {}, `${entry.name} was not saved: ${entry.refused}.`),
      createButton("Compare versions", () => this.#showConflict(entry)),
    );
  }

  /**
   * @param {string} text
   * @param {() => unknown} onChoose
   */
  #createChoiceButton(text, onChoose) {
    return createButton(text, () =>
      runAndReport(this.#output, async () => {
        await onChoose();
        this.dialog.close();
      }),
    );
  }

  /**
   * @param {number} imageId
   * @param {(list: VersionList) => {text: string, panels: HTMLElement[]}} buildContent
   */
  async #openDialog(imageId, buildContent) {
    const closeButton = createButton("Close", () => this.dialog.close());
    closeButton.autofocus = true;
    const heading = createElement("h2", {}, "Versions");
    const body = createElement("div");
    this.#output.textContent = "";
    this.dialog.replaceChildren(createElement("div", { className: "head" }, heading, closeButton), body, this.#output);
    this.dialog.showModal();
    await runAndReport(this.#output, async () => {
      await outbox.flush();
      /** @type {VersionList} */
      const versionList = await request("GET", `images/${imageId}/versions`);
      const { text, panels } = buildContent(versionList);
      heading.textContent = `Versions of ${versionList.task.name}`;
      body.append(createElement("p", {}, text), createElement("div", { className: "panels" }, ...panels));
    });
  }

  /**
   * @param {number} imageId
   * @param {(evidence: Evidence) => unknown} onRestore
   */
  showHistory(imageId, onRestore) {
    this.#isResolvingConflict = false;
    this.#openDialog(imageId, ({ task, can_edit: canEdit, versions }) => {
      const panels = versions.map((version) => {
        const button = canEdit && this.#createChoiceButton("Use this version", () => onRestore(version.evidence));
        return createPanel(task, formatTitle(version), version.evidence, button);
      });
      const text = canEdit
        ? "The version that you use opens on the canvas, and Enter submits it."
        : "Only a lead may change this label.";
      return { text: panels.length ? text : "Nothing is stored for this image yet.", panels };
    });
  }

  /** @param {StoredEntry} entry */
  #showConflict(entry) {
    this.#isResolvingConflict = true;
    this.#openDialog(entry.image, ({ task, can_edit: canEdit, versions }) => {
      const storedVersions = versions.filter(({ status }) => status === "draft" || status === "label");
      const localButton = canEdit && this.#createChoiceButton("Keep mine", () => this.#keepLocalVersion(entry, task));
      const storedButton = this.#createChoiceButton("Keep the stored version", () =>
        this.#keepStoredVersion(entry, task),
      );
      const panels = [
        createPanel(task, "Mine, not saved", entry.evidence, localButton),
        ...storedVersions.map((version, index) =>
          createPanel(task, formatTitle(version), version.evidence, index === 0 && storedButton),
        ),
      ];
      if (!storedVersions.length) panels.push(createPanel(task, "Unlabelled", EMPTY_EVIDENCE, storedButton));
      const text = canEdit
        ? "The version that you do not keep stays under this image's Versions."
        : "Only a lead may replace another user's label. Yours stays under Versions, where a lead can use it.";
      return { text, panels };
    });
  }

  /**
   * Resend the edit on top of `task`, the version that the dialog showed. Invalid evidence opens as a draft.
   * @param {StoredEntry} rejectedEntry
   * @param {Task} task
   */
  #keepLocalVersion(rejectedEntry, task) {
    const { image, name, evidence, active_seconds } = rejectedEntry;
    const covered = rejectedEntry.status === HttpStatus.CONFLICT ? rejectedEntry.covered : undefined;
    const entry = {
      token: generateToken(),
      image,
      name,
      evidence,
      active_seconds,
      covered,
      ...outbox.getBaseVersion(task),
    };
    outbox.enqueue({ ...entry, resolves_conflict: true });
    outbox.discard(rejectedEntry.token, rejectedEntry.sequence ?? 0);
    this.onResolved({ ...task, ...outbox.getTaskChanges(entry) }, !covered);
  }

  /**
   * Archive the edit among the image's versions, and remove it from the outbox.
   * @param {StoredEntry} rejectedEntry
   * @param {Task} task
   */
  async #keepStoredVersion(rejectedEntry, task) {
    try {
      await request("POST", `images/${task.id}/versions`, { evidence: rejectedEntry.evidence });
    } catch (error) {
      if (!isRejection(error)) throw error; // invalid evidence cannot be archived either
    }
    outbox.discard(rejectedEntry.token, rejectedEntry.sequence ?? 0);
    this.onResolved(task, false);
  }
}
