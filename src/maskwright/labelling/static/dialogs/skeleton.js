/** Naming, ordering and joining the project's keypoints. */

import { button, element, fill, ICONS, iconButton, menu, row } from "../panels/dom.js";
import { refresh, skeleton } from "../state/project.js";
import { allSaved } from "../sync/outbox.js";
import { ask } from "../sync/server.js";
import { dialog, showDialog } from "./dialog.js";

/** A point as it is being edited. A new one has no id yet. @typedef {{id?: number, name: string}} Entry */

export const SIDES_ADVICE =
  "Name pairs like left ear and right ear, so that training can use mirror images.";

export function showSkeleton() {
  /** @type {Entry[]} */
  let entries = skeleton.value.points.map(({ id, name }) => ({ id, name }));
  let edges = skeleton.value.edges.map((edge) =>
    edge.flatMap((end) => entries.filter(({ id }) => id === end)),
  );
  const list = element("div", "points");
  /** Make a change, and draw the list again. @param {() => unknown} change */
  const redrawing = (change) => () => {
    change();
    fill(list, ...entries.map(rowOf));
  };

  /** @param {Entry} entry @param {number} at */
  function rowOf(entry, at) {
    const field = element("input", {
      type: "text",
      value: entry.name,
      ariaLabel: `Point ${at + 1}`,
    });
    field.oninput = () => {
      entry.name = field.value;
    };
    const own = edges.filter((edge) => edge.includes(entry));
    const chips = own.map((edge) => {
      const unjoin = redrawing(() => edges.splice(edges.indexOf(edge), 1));
      const other = edge[0] === entry ? edge[1] : edge[0];
      return Object.assign(button("tag", unjoin, `${other.name} ×`), {
        title: "Take this line away",
      });
    });
    const join = menu([["", "Join to…"]], `Join point ${at + 1} to`);
    const free = entries.filter((each) => each !== entry && !own.flat().includes(each));
    // Filled as it opens, since names may have been typed since the list was drawn.
    join.onfocus = () =>
      fill(join, join.options[0], ...free.map(({ name }, n) => new Option(name, `${n}`)));
    join.onchange = redrawing(() => edges.push([entry, free[Number(join.value)]]));
    const raise = redrawing(() => entries.splice(at - 1, 2, entry, entries[at - 1]));
    const remove = redrawing(() => {
      entries = entries.filter((each) => each !== entry);
      edges = edges.filter((edge) => !edge.includes(entry));
    });
    return row(
      field,
      element("span", "row grow links", ...chips),
      join,
      iconButton(ICONS.up, `Move point ${at + 1} up`, raise, !at),
      iconButton(ICONS.close, `Remove point ${at + 1}`, remove),
    );
  }

  const add = () => {
    redrawing(() => entries.push({ name: "" }))();
    list.lastElementChild?.querySelector("input")?.focus();
  };
  list.onkeydown = ({ key, target }) =>
    void (key === "Enter" && target instanceof HTMLInputElement && add());
  const save = async () => {
    const points = entries.filter(({ id, name }) => id !== undefined || name.trim());
    const ends = edges.map((edge) => edge.map((entry) => points.indexOf(entry)));
    await allSaved();
    await ask("keypoints", { points, edges: ends.filter((edge) => !edge.includes(-1)) }, "PUT");
    await refresh();
    dialog.close();
  };
  fill(list, ...entries.map(rowOf));
  const advice = `You click them in this order. Lines only help you see a pose. ${SIDES_ADVICE}`;
  showDialog(
    "Keypoints",
    [element("p", "soft", advice), list, row(button("plain", add, "Add point"))],
    [button("plain", () => dialog.close(), "Cancel"), button("primary", save, "Save")],
  );
  if (!entries.length) add();
}
