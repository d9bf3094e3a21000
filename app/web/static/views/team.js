// The Team tab: users and their statistics, instructions, gold images and API tokens.

import { formatQuery, request } from "../state/api.js";
import { openImage } from "../state/navigation.js";
import * as outbox from "../state/outbox.js";
import { getCurrentUser, project, refreshOverview, watchOverview } from "../state/project.js";
import { requestConfirmation } from "../widgets/confirmation.js";
import { createButton, createElement, createLink, getRefs, isVisible } from "../widgets/dom.js";
import { formatCount, formatDuration, formatNumber } from "../widgets/formatting.js";
import { getFormOutput, onSubmit, runAndReport } from "../widgets/forms.js";
import { renderTable } from "../widgets/tables.js";
import { createThumbnail } from "../widgets/thumbnail.js";
import { createLoader } from "../widgets/view_loader.js";

/** @import { Task, TaskPage } from "../state/types.js" */

/** @import { FormFields } from "../widgets/forms.js" */

/**
 * @typedef {object} AuthorStatistics
 * @property {number} images
 * @property {number} drafts
 * @property {number} seconds
 * @property {Record<string, number>} seconds_per_image By label kind.
 * @property {number} gold_answers
 * @property {number} agreement With the gold images, from 0 to 1.
 * @property {number} sent_back
 * @property {number} reverted
 * @property {number} reverted_drafts
 * @property {number} verdicts
 */

/**
 * @typedef {object} Member
 * @property {string} name
 * @property {number | null} id Null for an author without an account, such as an import.
 * @property {string | null} role
 * @property {boolean} is_active
 * @property {AuthorStatistics} work
 */

/** @typedef {{id: number, name: string, user_name: string}} ApiToken */
/** @typedef {{members: Member[], gold_images: number, tokens: ApiToken[]}} Team */

const RECENT_PAGE_SIZE = 24;
const GOLD_INCREMENT = 5;
const POLL_INTERVAL_MS = 2000;
const MEMBER_HEADERS = [
  "Name",
  "Role",
  "Images",
  "Time",
  "Per boxed image",
  "Per clicked image",
  "Gold agreement",
  "Sent back",
];

/**
 * @param {number} labelCount
 * @param {string} labelNoun
 * @param {number} draftCount
 */
function formatWork(labelCount, labelNoun, draftCount) {
  const parts = [labelCount && formatCount(labelCount, labelNoun), draftCount && formatCount(draftCount, "draft")];
  return parts.filter(Boolean).join(" and ");
}

/** @param {Member} member */
function formatRole({ role, is_active: isActive }) {
  if (!role) return "no account";
  return isActive ? role : "deactivated";
}

/** @param {AuthorStatistics} statistics */
function formatStatistics(statistics) {
  const { images, seconds, seconds_per_image: secondsPerImage, gold_answers: goldCount, agreement } = statistics;
  return [
    formatNumber(images),
    ...[seconds, secondsPerImage.boxes, secondsPerImage.points].map((value) => (value ? formatDuration(value) : "–")),
    goldCount ? `${Math.round(100 * agreement)}% on ${goldCount}` : "–",
    String(statistics.sent_back),
  ];
}

/** @param {FormFields} fields */
async function saveInstructions(fields) {
  await request("PUT", "instructions", fields);
  refreshOverview();
  return "Saved.";
}

async function addGoldImages() {
  /** @type {{added: number}} */
  const { added } = await request("POST", "gold", { count: GOLD_INCREMENT });
  return added ? "" : "Box some training images yourself first.";
}

/** @param {FormFields} fields */
async function createToken(fields) {
  /** @type {{token: string}} */
  const { token } = await request("POST", "tokens", fields);
  return `Copy it now; it is not shown again: ${token}`;
}

/** @param {string} author */
async function revertLabels(author) {
  /** @type {{images: number}} */
  const { images } = await request("POST", "revert", { author });
  return images ? `Reverted ${formatCount(images, "image")}.` : "No image's current label was left to revert.";
}

/** @param {string} author */
async function restoreLabels(author) {
  await request("POST", "restore", { author });
  return "Restored.";
}

class TeamView {
  /** @type {Member[]} */
  members = [];
  /**
   * The member whose labels are shown.
   * @type {string | null}
   */
  selectedName = null;
  nextPollTime = 0;
  renderedTeamKey = "";
  // Incremented for each request, so that a superseded response can be ignored.
  teamRequestId = 0;
  recentRequestId = 0;

  /** @param {HTMLElement} root */
  constructor(root) {
    const ui = getRefs(root, {
      addUser: HTMLFormElement,
      password: HTMLFormElement,
      sendBack: HTMLFormElement,
      instructions: HTMLFormElement,
      gold: HTMLFormElement,
      newToken: HTMLFormElement,
      role: HTMLSelectElement,
      tokenUser: HTMLSelectElement,
      instructionsText: HTMLTextAreaElement,
    });
    this.ui = ui;
    this.load = createLoader(root, ui.error, () => this.loadTeam());
    this.loadRecent = createLoader(root, ui.recentError, (offset = 0) => this.loadRecentPage(offset));
    this.bindForm(ui.addUser, (fields) => this.addUser(fields));
    this.bindForm(ui.password, (fields) => this.setPassword(fields));
    this.bindForm(ui.sendBack, ({ note }) => this.sendBack(String(note)));
    this.bindForm(ui.instructions, saveInstructions);
    this.bindForm(ui.gold, addGoldImages);
    this.bindForm(ui.newToken, createToken);

    const hasAccounts = Boolean(getCurrentUser().id);
    ui.instructionsText.value = project.overview.instructions;
    ui.firstUserHint.hidden = hasAccounts;
    ui.newToken.hidden = !hasAccounts;
    if (!hasAccounts) ui.role.value = "lead";
    ui.loadOlder.onclick = () => this.loadRecent(ui.recent.children.length);
    // Time, drafts, gold answers and corrections change the statistics without changing the overview's totals.
    watchOverview(() => {
      if (isVisible(root) && project.isReachable && Date.now() >= this.nextPollTime) this.load();
    });
  }

  /**
   * Call `handler` on submit, and then reload the team.
   * @param {HTMLFormElement} form
   * @param {(fields: FormFields) => Promise<unknown>} handler
   */
  bindForm(form, handler) {
    onSubmit(form, (fields) => handler(fields).finally(() => this.load()));
  }

  get selectedMember() {
    return this.members.find(({ name }) => name === this.selectedName);
  }

  get selectedImageIds() {
    return [...this.ui.recent.querySelectorAll("[aria-pressed=true]")].map((cell) =>
      Number(cell.getAttribute("value")),
    );
  }

  /** @param {FormFields} fields */
  async addUser(fields) {
    await outbox.flush();
    await request("POST", "users", fields);
    this.ui.addUser.reset();
    if (!getCurrentUser().id) location.reload(); // the first account logs its creator in
  }

  /** @param {FormFields} fields */
  async setPassword(fields) {
    await request("PATCH", `users/${this.selectedMember?.id}`, fields);
    this.ui.password.reset();
    return "Set.";
  }

  async loadTeam() {
    const requestId = ++this.teamRequestId;
    this.nextPollTime = Infinity;
    /** @type {Promise<Team>} */
    const response = request("GET", "team");
    const team = await response.finally(() => {
      this.nextPollTime = Date.now() + POLL_INTERVAL_MS;
    });
    const teamKey = JSON.stringify(team);
    // Replacing unchanged rows would drop the focus, or a click in progress.
    if (requestId !== this.teamRequestId || teamKey === this.renderedTeamKey) return;
    this.renderedTeamKey = teamKey;
    this.renderTeam(team);
  }

  /** @param {Team} team */
  renderTeam({ members, gold_images: goldCount, tokens }) {
    const { ui } = this;
    const previousMemberKey = JSON.stringify(this.selectedMember);
    this.members = members;
    const rows = members.map((member) => [
      createLink(member.name, () => this.selectMember(member.name)),
      formatRole(member),
      ...formatStatistics(member.work),
    ]);
    renderTable(ui.members, MEMBER_HEADERS, rows, "Nobody has an account or a label yet.");
    ui.goldSummary.textContent =
      `${formatCount(goldCount, "image")} that a lead boxed or imported. ` +
      "One in 25 of an annotator's images is a gold image, and their label is compared with the lead's.";
    this.renderTokens(tokens);
    if (JSON.stringify(this.selectedMember) === previousMemberKey) return;
    this.renderMemberControls();
    const isBrowsing = this.selectedImageIds.length > 0 || ui.recent.children.length > RECENT_PAGE_SIZE;
    if (this.selectedMember && !isBrowsing) this.loadRecent(0);
  }

  /** @param {ApiToken[]} tokens */
  renderTokens(tokens) {
    const { ui } = this;
    const rows = tokens.map(({ id, name, user_name: userName }) => {
      const revokeLink = createLink("Revoke", (event) => {
        event.preventDefault(); // the link is a button inside a form
        runAndReport(getFormOutput(ui.newToken), () => request("DELETE", `tokens/${id}`).then(() => this.load()));
      });
      return [name, userName, revokeLink];
    });
    renderTable(ui.tokens, ["For", "Acts as", ""], rows, "There is none.");
    const selectedId = Number(ui.tokenUser.value) || getCurrentUser().id;
    const activeMembers = this.members.filter((member) => member.is_active);
    ui.tokenUser.replaceChildren(
      ...activeMembers.map(({ id, name }) => new Option(name, String(id), false, id === selectedId)),
    );
  }

  /** @param {string} name */
  selectMember(name) {
    this.selectedName = name;
    this.ui.outcome.textContent = "";
    this.ui.confirmation.hidden = true;
    this.ui.recent.replaceChildren();
    this.renderMemberControls();
    this.loadRecent(0);
  }

  /**
   * Run `action`, report its result, and reload the team and the member's labels.
   * @param {() => Promise<unknown>} action
   */
  runMemberAction(action) {
    runAndReport(this.ui.outcome, () =>
      action().finally(() => {
        this.load();
        this.loadRecent(0);
      }),
    );
  }

  renderMemberControls() {
    const { ui, selectedMember: member } = this;
    ui.member.hidden = !member;
    if (!member) return;
    const { id, name, role, is_active: isActive, work } = member;
    ui.memberName.textContent = name;
    ui.password.hidden = !id;

    const buttons = [];
    if (id) {
      /** @param {object} changes */
      const updateUser = (changes) => this.runMemberAction(() => request("PATCH", `users/${id}`, changes));
      const otherRole = role === "lead" ? "annotator" : "lead";
      buttons.push(
        createButton(`Make ${otherRole}`, () => updateUser({ role: otherRole })),
        createButton(isActive ? "Deactivate" : "Activate", () => updateUser({ is_active: !isActive })),
      );
    }
    const verdicts = work.verdicts && formatCount(work.verdicts, "Refine verdict");
    const currentWork = [formatWork(work.images, "labelled image", work.drafts), verdicts]
      .filter(Boolean)
      .join(" and ");
    if (currentWork) {
      const question = `Revert ${currentWork} by ${name}? Restore brings back the labels, drafts and send-back notes.`;
      const revert = () => this.runMemberAction(() => revertLabels(name));
      buttons.push(
        createButton("Revert all labels", () => requestConfirmation(ui.confirmation, question, "Revert", revert)),
      );
    }
    const revertedWork = formatWork(work.reverted, "label", work.reverted_drafts);
    if (revertedWork)
      buttons.push(createButton(`Restore ${revertedWork}`, () => this.runMemberAction(() => restoreLabels(name))));
    ui.memberControls.replaceChildren(...buttons);
  }

  /**
   * Show the selected member's labels from `offset` on. A page after the first is appended.
   * @param {number} offset
   */
  async loadRecentPage(offset) {
    const { ui, selectedName: author } = this;
    if (author === null) return;
    const requestId = ++this.recentRequestId;
    /** @type {TaskPage} */
    const { tasks, total } = await request("GET", `images?${formatQuery({ author, offset, limit: RECENT_PAGE_SIZE })}`);
    if (requestId !== this.recentRequestId) return;
    const { selectedImageIds } = this;
    if (!offset) ui.recent.replaceChildren();
    ui.recent.append(...tasks.map((task) => createSelectableCell(task, selectedImageIds.includes(task.id))));
    ui.loadOlder.hidden = offset + RECENT_PAGE_SIZE >= total;
  }

  /** @param {string} note */
  async sendBack(note) {
    const images = this.selectedImageIds;
    if (!images.length) return "Select images first.";
    await request("POST", "send-back", { images, note });
    for (const cell of this.ui.recent.children) cell.ariaPressed = "false";
    this.loadRecent(0);
    return `Sent back ${formatCount(images.length, "image")}.`;
  }
}

/**
 * @param {Task} task
 * @param {boolean} isSelected
 */
function createSelectableCell(task, isSelected) {
  const cell = createElement(
    "button",
    {
      className: "cell",
      value: String(task.id),
      ariaPressed: String(isSelected),
      title: `${task.name}; a double click opens it`,
    },
    createThumbnail(task, task.label?.marks ?? []),
    task.requeue_reason && createElement("span", { className: "badge corner" }, "queued"),
  );
  cell.onclick = () => {
    cell.ariaPressed = String(cell.ariaPressed !== "true");
  };
  cell.ondblclick = () => openImage(task.id);
  return cell;
}

/** @param {HTMLElement} root */
export function mount(root) {
  new TeamView(root);
}
