// The top bar: the worker's status, warnings and the account menu. It also selects the tab that the page opens on.

import { request } from "../state/api.js";
import * as outbox from "../state/outbox.js";
import {
  ACTIVE_TAB_KEY,
  getCurrentUser,
  isLead,
  isSetUp,
  project,
  refreshOverview,
  setSampleShown,
  sleep,
  watchOverview,
} from "../state/project.js";
import { createElement, getEventTarget, getRefs, queryElement, showTab } from "../widgets/dom.js";
import { formatCount, formatNumber } from "../widgets/formatting.js";
import { onSubmit } from "../widgets/forms.js";

/** @import { Overview, WorkerState } from "../state/types.js" */

/** @typedef {Record<string, HTMLElement>} Refs */

// Browsers hold this key, so its spelling is fixed.
const DISMISSED_WARNING_KEY = "omnilabel/hidden-trouble";
const TAB_POLL_INTERVAL_MS = 20;

/**
 * A dismissed warning stays hidden while only its numbers change.
 * @param {string} text
 */
const stripNumbers = (text) => text.replace(/[\d,]/g, "");

/**
 * @param {Refs} ui
 * @param {string[]} warnings
 */
function renderWarnings(ui, warnings) {
  const unavailableReason = outbox.getUnavailableReason();
  const outboxWarning = unavailableReason && `Your labels wait in this browser, because ${unavailableReason}.`;
  const text = [outboxWarning, ...warnings].filter(Boolean).join("\n");
  if (ui.warningText.textContent !== text) ui.warningText.textContent = text;
  if (!text) sessionStorage.removeItem(DISMISSED_WARNING_KEY);
  ui.warnings.hidden = !text || sessionStorage.getItem(DISMISSED_WARNING_KEY) === stripNumbers(text);
}

/** @param {Overview} overview */
function describeStatus({ worker, is_paused: isPaused }) {
  if (project.isLoggedOut) return "You are logged out.";
  if (!project.isReachable) return `${project.unavailableReason ?? "The app cannot be reached"}.`;
  if (worker.phase !== "training") return worker.message;
  return `${isPaused ? "Pausing." : worker.message} Step ${formatNumber(worker.steps)}.`;
}

/**
 * @param {Refs} ui
 * @param {Overview} overview
 */
function renderStatus(ui, overview) {
  const { worker, is_paused: isPaused } = overview;
  const text = `${worker.warning ? "⚠ " : ""}${describeStatus(overview)}`;
  ui.statusText.textContent = text;
  ui.worker.title = text;
  ui.worker.dataset.phase = project.isReachable ? worker.phase : "failed";
  ui.login.hidden = !project.isLoggedOut;
  ui.pause.hidden = !isLead() || (!isPaused && worker.phase !== "training");
  ui.pause.textContent = isPaused ? "Resume" : "Pause";
  ui.sampleNote.hidden = !overview.project.is_sample;
}

/**
 * @param {HTMLElement} list
 * @param {WorkerState} worker
 */
function renderWorkerDetails(list, worker) {
  const details = {
    State: worker.message,
    Warning: worker.warning,
    Device: worker.device,
    Attention: worker.kernel,
    Clicks: worker.clicks,
    Ablation: worker.study,
    Trained: formatCount(worker.steps, "step"),
  };
  const entries = Object.entries(details).filter(([, value]) => value);
  list.replaceChildren(
    ...entries.flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]),
  );
}

/** @param {Refs} ui */
function bindAccountMenu(ui) {
  const { id, name, role } = getCurrentUser();
  Object.assign(ui.account, { hidden: !id, textContent: name, title: `${name}, ${role}` });
  ui.logout.onclick = async () => {
    await outbox.flush();
    await request("POST", "logout").finally(() => location.assign("login"));
  };
  const passwordForm = queryElement(ui.accountMenu, "form", HTMLFormElement);
  onSubmit(passwordForm, async (fields) => {
    await request("PUT", "password", fields);
    passwordForm.reset();
    return "Changed.";
  });
}

/** @param {Element | null} tabButton */
const getTabName = (tabButton) => tabButton?.id.replace("-tab-button", "");

const getActiveTabName = () => getTabName(document.querySelector("[role=tab][aria-selected=true]"));

function getInitialTabName() {
  if (!isLead()) return "label";
  return isSetUp(project.overview) ? (sessionStorage.getItem(ACTIVE_TAB_KEY) ?? "label") : "project";
}

/** Open the initial tab once Gradio has rendered the tabs, and remember each tab that is clicked. */
async function restoreActiveTab() {
  const initialName = getInitialTabName();
  document.addEventListener("click", (event) => {
    const name = getTabName(getEventTarget(event).closest("[role=tab]"));
    if (name) sessionStorage.setItem(ACTIVE_TAB_KEY, name);
  });
  let activeName = getActiveTabName();
  while (!activeName) {
    await sleep(TAB_POLL_INTERVAL_MS);
    activeName = getActiveTabName();
  }
  // The page starts on the Label tab, so any other tab was clicked before this module had loaded.
  if (activeName === "label") showTab(initialName);
  else sessionStorage.setItem(ACTIVE_TAB_KEY, activeName);
}

/** @param {HTMLElement} root */
export function mount(root) {
  /** @type {Refs} */
  const ui = getRefs(root);
  const { role } = getCurrentUser();
  document.body.dataset.role = role;
  bindAccountMenu(ui);
  ui.leaveSample.onclick = () => setSampleShown(false);
  ui.pause.onclick = async () => {
    ui.pause.blur();
    await request("PUT", "training", { is_paused: !project.overview.is_paused });
    refreshOverview();
  };
  ui.dismissWarnings.onclick = () => {
    sessionStorage.setItem(DISMISSED_WARNING_KEY, stripNumbers(ui.warningText.textContent));
    ui.warnings.hidden = true;
  };
  watchOverview((overview) => {
    if (overview.me.role !== role) return location.reload();
    renderWarnings(ui, overview.warnings);
    renderStatus(ui, overview);
    renderWorkerDetails(ui.workerDetails, overview.worker);
  });
  restoreActiveTab();
}
