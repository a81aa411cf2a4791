/** Starting the page. */

import { startEncodingAhead } from "./actions/outlining.js";
import { startStage } from "./canvas/stage.js";
import { askAboutPresumedEmpty } from "./dialogs/presumed.js";
import { isWelcomeDue, showWelcome } from "./dialogs/welcome.js";
import { startClicks } from "./input/clicks.js";
import { startKeys } from "./input/keys.js";
import { startPointer } from "./input/pointer.js";
import { startClasses } from "./panels/classes.js";
import { startContrast } from "./panels/contrast.js";
import { startDock } from "./panels/dock.js";
import { byId } from "./panels/dom.js";
import { startHeader } from "./panels/header.js";
import { startImages } from "./panels/images.js";
import { startKeypoints } from "./panels/keypoints.js";
import { startMessages } from "./panels/messages.js";
import { startModel } from "./panels/model.js";
import { startToolbar } from "./panels/toolbar.js";
import { about, fileOf, images, keepFresh, positions, refresh } from "./state/project.js";
import { startProposals } from "./state/proposals.js";
import { apply, open } from "./state/sheet.js";
import { hasShelves, openOutbox } from "./sync/outbox.js";
import { pause } from "./sync/server.js";

startClicks();
startHeader();
startMessages();
for (await refresh(); !about.value.id; await refresh()) await pause(1000);
openOutbox(about.value.id, apply);

const canvas = /** @type {HTMLCanvasElement} */ (byId("stage"));
startStage(canvas);
startPointer(canvas);
startToolbar();
startContrast();
startDock();
startClasses();
startKeypoints();
startModel();
startImages();
startKeys();
startProposals();
startEncodingAhead();

const bookmarked = location.hash.slice(1);
const first = positions.value.has(fileOf(bookmarked)) ? bookmarked : images.value[0]?.key;
if (first) void open(first);
if (isWelcomeDue() && !hasShelves()) showWelcome();
askAboutPresumedEmpty();
void keepFresh();
