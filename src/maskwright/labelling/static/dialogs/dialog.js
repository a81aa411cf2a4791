/** The page's one dialog, and the parts that all its contents share. */

import { button, byId, element, fill, live } from "../panels/dom.js";
import { notice } from "../state/notices.js";

/** @typedef {import("../panels/dom.js").Child} Child */

export const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));

/** The page's own notices lie behind a dialog. */
const complaint = live(element("p", { className: "warning", role: "alert" }), () => [
  notice.value?.isError && dialog.open && notice.value.text,
]);

/** @param {string} title @param {Child[]} children @param {Child[]} buttons */
export function showDialog(
  title,
  children,
  buttons = [button("plain", () => dialog.close(), "Close")],
) {
  if (notice.value?.isError) notice.value = null;
  fill(
    dialog,
    element("h1", {}, title),
    ...children,
    complaint,
    element("footer", "row", ...buttons),
  );
  dialog.ariaLabel = title;
  if (!dialog.open) dialog.showModal();
}

/** @param {string} title @param {Child[]} children */
export const section = (title, ...children) =>
  element("section", {}, element("h2", {}, title), ...children);
