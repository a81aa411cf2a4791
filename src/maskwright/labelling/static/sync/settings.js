/** Changing the project's settings, one change after another. */

import { complain } from "../state/notices.js";
import { chosenScore, model, refresh } from "../state/project.js";
import { ask } from "./server.js";

let latest = Promise.resolve();

/** @param {{pixel_size?: string, quick?: boolean, min_scores?: Record<number, number>}} changes */
export function saveSettings(changes) {
  const saved = latest.then(() => ask("settings", changes, "PUT")).then(refresh);
  latest = saved.catch(() => {});
  return saved;
}

export const settingsSaved = () => latest;

/** It holds on this page at once. @param {number} score */
export async function setMinScore(score) {
  chosenScore.value = score;
  await latest;
  if (chosenScore.value !== score || !model.value) return;
  await saveSettings({ min_scores: { [model.value.number]: score } }).catch(complain);
  if (chosenScore.value === score) chosenScore.value = null;
}
