// The login page. It imports no project state, which is available only after logging in.

import { ApiError, request } from "../state/api.js";
import { getFormOutput } from "../widgets/forms.js";

const [form] = document.forms;

form.onsubmit = async (event) => {
  event.preventDefault();
  try {
    await request("POST", "login", Object.fromEntries(new FormData(form)));
    location.assign(".");
  } catch (error) {
    getFormOutput(form).textContent = error instanceof ApiError ? `${error.message}.` : "The app cannot be reached.";
  }
};
