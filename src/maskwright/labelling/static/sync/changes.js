/** A change to an image's marks, by the same rule as the server's `project/changes.py`. */

/** @type {Marks} */
export const BLANK = { objects: [], regions: [], rejected: [], accepted: [] };

export const newId = () => crypto.randomUUID().replaceAll("-", "").slice(-15);

/** @param {Partial<Marks>} marks */
export const idsOf = (marks) => Object.values(marks).flatMap((all) => all.map((mark) => mark.id));

/**
 * The marks after a change; as they were if it has been made already, or another has overtaken it.
 * @param {Marks} before @param {Change} change @returns {Marks}
 */
export function changed(before, { add, remove }) {
  const [present, removed] = [new Set(idsOf(before)), new Set(remove)];
  if (!remove.every((id) => present.has(id))) return before;
  const isThere = (/** @type {string} */ id) => present.has(id) && !removed.has(id);
  const late = new Set(idsOf({ accepted: add.accepted ?? [] }).filter(isThere));
  /** @template {Rectangle} T @param {T[]} old @param {T[]} added */
  const merged = (old, added = []) => [
    ...old.filter((mark) => !removed.has(mark.id)),
    ...added.filter((mark) => !isThere(mark.id)),
  ];
  const objects = add.objects?.filter((item) => !late.has(item.proposal ?? ""));
  return {
    objects: merged(before.objects, objects),
    regions: merged(before.regions, add.regions),
    rejected: merged(before.rejected, add.rejected),
    accepted: merged(before.accepted, add.accepted),
  };
}
