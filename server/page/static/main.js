// Starts the page. state/ holds what is known and knows no view, and views/ draws it all.

import { onChange } from "./state/changes.js";
import { loadConversations } from "./state/conversations.js";
import { followServer } from "./state/server.js";
import { drawAgents } from "./views/agents.js";
import { drawAlerts } from "./views/alerts.js";
import { drawChooser } from "./views/chooser.js";
import { drawComposer } from "./views/composer.js";
import { focusView, restoreFocus } from "./views/focus.js";
import { drawInputs } from "./views/inputs.js";
import { drawLogin } from "./views/login.js";
import { drawNavigation, view } from "./views/navigation.js";
import { drawNotices } from "./views/notices.js";
import "./views/settings.js";
import { drawSidebar } from "./views/sidebar.js";
import { drawStatus } from "./views/status.js";
import { drawThread } from "./views/thread.js";
import { drawWelcome } from "./views/welcome.js";

function draw() {
  drawNavigation();
  drawAlerts();
  drawLogin();
  drawChooser();
  drawSidebar();
  drawWelcome();
  drawThread();
  drawNotices();
  drawComposer();
  drawInputs();
  if (view() === "status") drawStatus();
  if (view() === "agents") drawAgents();
  restoreFocus();
}

// Nothing can be typed until the stored drafts are known.
onChange(drawAlerts);
followServer();
await loadConversations();
onChange(draw);
draw();
focusView();
