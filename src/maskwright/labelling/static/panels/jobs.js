/** Starting a round or an export, and showing its progress. */

import { computed, effect, Signal } from "../signal.js";
import { job, refresh } from "../state/project.js";
import { ask } from "../sync/server.js";
import { settingsSaved } from "../sync/settings.js";
import { button, element, row } from "./dom.js";
import { outage } from "./messages.js";

const isStarting = new Signal(false);
export const isBusy = computed(() => isStarting.value || job.value !== null);

/** Asking again before it has begun is asking once. @param {string} path @param {object} request */
export async function startJob(path, request) {
  if (isBusy.value) return;
  isStarting.value = true;
  try {
    await settingsSaved();
    await ask(path, request);
    await refresh();
  } finally {
    isStarting.value = false;
  }
}

/** The job that is running, with a button to stop it. */
export function progress() {
  const [bar, text] = [element("progress", { max: 1 }), element("span", "grow name")];
  const left = element("span", "soft");
  const stop = button("plain", () => ask("stop", {}).then(refresh), "Stop");
  effect(() => {
    const known = outage.value ? { activity: "Out of touch: it may have been cut off" } : job.value;
    /** @type {Partial<Job>} */
    const { activity = "Starting", share = 0, seconds_left: seconds = null } = known ?? {};
    const whole = Math.ceil(seconds ?? 0);
    [bar.value, text.textContent] = [share, activity];
    [stop.hidden, stop.disabled] = [!!outage.value, !job.value];
    left.textContent = whole
      ? `${Math.floor(whole / 60)}:${`${whole % 60}`.padStart(2, "0")} left`
      : "";
  });
  return [row(text, left, stop), bar];
}
