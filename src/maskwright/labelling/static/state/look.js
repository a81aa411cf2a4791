/** How pixels are shown. A choice holds for all images with the same kind of pixels. */

import { computed, remembered, Signal } from "../signal.js";
import { about } from "./project.js";
import { picture } from "./sheet.js";

export const labelsHidden = new Signal(false);

const choices = remembered("looks", /** @type {Record<string, Look | undefined>} */ ({}));

/** @param {Picture} shown */
const kindOf = (shown) => `${about.value.id} ${shown.pixel_type} ${shown.channels.length}`;

/** Null leaves it to the server. @param {Picture | null} shown */
export const lookFor = (shown) => (shown && choices.value[kindOf(shown)]) ?? null;

export const look = computed(() => lookFor(picture.value));

/** @param {Look | undefined} chosen */
export function setLook(chosen) {
  if (picture.value) choices.value = { ...choices.value, [kindOf(picture.value)]: chosen };
}
