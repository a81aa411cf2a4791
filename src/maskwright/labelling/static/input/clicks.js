/** The second click of a double click does nothing, whatever has come to lie under it. */

import { distance } from "../geometry/boxes.js";

const [SOON_MS, NEAR_PX] = [350, 5];

/** @type {{at: Point, time: number, button: number} | null} */
let last = null;
let isSecond = false;

export const isSecondClick = () => isSecond;

export function startClicks() {
  const early = { capture: true };
  /** @param {MouseEvent} event @returns {Point} */
  const placeOf = (event) => [event.clientX, event.clientY];
  /** @type {Point} */
  let pressedAt = [0, 0];
  addEventListener(
    "pointerdown",
    () => {
      isSecond = false;
    },
    early,
  );
  addEventListener(
    "mousedown",
    (event) => {
      pressedAt = placeOf(event);
      // The browser counts clicks by the system's setting, but not in every case.
      const isAgain =
        last?.button === event.button &&
        event.timeStamp - last.time < SOON_MS &&
        distance(last.at, pressedAt) < NEAR_PX;
      isSecond = !!last && (event.detail > 1 || isAgain);
      // A button that was clicked must not keep the focus, or Enter and Space would press it again.
      if (!(/** @type {Element} */ (event.target).closest("button"))) return;
      event.preventDefault();
      /** @type {HTMLElement | null} */ (document.activeElement)?.blur();
    },
    early,
  );
  addEventListener(
    "mouseup",
    (event) => {
      const isClick = distance(pressedAt, placeOf(event)) < NEAR_PX;
      last = isClick ? { at: pressedAt, time: event.timeStamp, button: event.button } : null;
    },
    early,
  );
  addEventListener(
    "keydown",
    (event) => {
      if (!event.repeat) [last, isSecond] = [null, false];
    },
    early,
  );
  addEventListener(
    "click",
    (event) => {
      const control = /** @type {Element} */ (event.target).closest("button");
      if (isSecond && event.isTrusted && control && !control.dataset.repeats)
        event.stopPropagation();
    },
    early,
  );
}
