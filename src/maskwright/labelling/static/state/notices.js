/** Short messages for the person. */

import { Signal } from "../signal.js";

/** @type {Signal<{text: string, isError: boolean} | null>} */
export const notice = new Signal(null);

/** @param {string} text */
export function tell(text, isError = false) {
  const shown = { text, isError };
  notice.value = shown;
  setTimeout(
    () => {
      if (notice.value === shown) notice.value = null;
    },
    (isError ? 8000 : 2500) + 40 * text.length,
  );
}

/** @param {unknown} error */
export const complain = (error) => tell(error instanceof Error ? error.message : `${error}`, true);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
