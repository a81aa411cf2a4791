/** Starting the page. */

import { startPointer } from "./canvas/pointer.js";
import { startStage } from "./canvas/stage.js";
import { startKeys } from "./keys.js";
import { startClasses } from "./panels/classes.js";
import { startContrast } from "./panels/contrast.js";
import { startDock } from "./panels/dock.js";
import { byId } from "./panels/dom.js";
import { startHeader } from "./panels/header.js";
import { showWelcome } from "./panels/help.js";
import { startImages } from "./panels/images.js";
import { startModel } from "./panels/model.js";
import { startToolbar } from "./panels/toolbar.js";
import { openOutbox, unsaved } from "./state/outbox.js";
import { startEncodingAhead } from "./state/outlining.js";
import {
  about,
  fileOf,
  images,
  keepFresh,
  keysIn,
  model,
  positions,
  refresh,
} from "./state/project.js";
import { startProposals } from "./state/proposals.js";
import { pause } from "./state/server.js";
import { open } from "./state/sheet.js";

startHeader();
for (await refresh(); !about.value.id; await refresh()) await pause(1000);
openOutbox(about.value.id);

const canvas = /** @type {HTMLCanvasElement} */ (byId("stage"));
startStage(canvas);
startPointer(canvas);
startToolbar();
startContrast();
startDock();
startClasses();
startModel();
startImages();
startKeys();
startProposals();
startEncodingAhead();

const bookmarked = location.hash.slice(1);
const first = positions.value.has(fileOf(bookmarked)) ? bookmarked : images.value[0]?.key;
if (first) void open(first);
const hasLabels = keysIn("started", "partly", "finished").length || unsaved.value.length;
if (!hasLabels && !model.value && !bookmarked) showWelcome();
void keepFresh();
