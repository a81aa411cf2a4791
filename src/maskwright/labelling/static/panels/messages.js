/** What the page says over the image: that it can't save, that it is opening, and short notices. */

import { computed } from "../signal.js";
import { counted, notice } from "../state/notices.js";
import { silence } from "../state/project.js";
import { offered } from "../state/proposals.js";
import { isOpening, trouble } from "../state/sheet.js";
import { obstacle, otherPorts, unsaved } from "../sync/outbox.js";
import { isStale, NO_ANSWER, overdue } from "../sync/server.js";
import { byId, element, live } from "./dom.js";

/** Why nothing that the page shows of the server can be trusted just now. */
export const outage = computed(() => silence.value || (overdue.value ? NO_ANSWER : ""));

function alarm() {
  const [count, cause] = [unsaved.value.length, outage.value];
  const changes = counted(count, "unsaved change");
  if (isStale.value) return `${cause} ${count ? `That page saves this one's ${changes}.` : ""}`;
  if (cause) {
    const cure = `If it has ended, start it again with --port ${location.port}, and open the address that it prints.`;
    return `${cause} ${count ? `This browser keeps ${changes}. ` : ""}${cure}`;
  }
  if (obstacle.value)
    return `Can't save. ${obstacle.value} This browser keeps ${changes}, and goes on trying.`;
  const [port] = otherPorts.value;
  const cure = `To save them, start maskwright with --port ${port}.`;
  return port && `This browser keeps unsaved changes to this project from port ${port}. ${cure}`;
}

export function startMessages() {
  live(byId("alarm"), () => [alarm()]);
  live(byId("trouble"), () => [
    trouble.value || (isOpening.value && element("span", "floating opening", "Opening…")),
  ]);
  live(byId("caution"), () => [
    offered.value?.warning && `Don't trust the proposals here: ${offered.value.warning}`,
  ]);
  live(byId("notice"), () => {
    byId("notice").className = notice.value?.isError ? "error" : "";
    return [notice.value?.text];
  });
}
