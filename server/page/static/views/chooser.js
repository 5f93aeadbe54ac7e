// The choice of model, which follows the server's library.

import { current } from "../state/conversations.js";
import { chooseModel, modelNameOf, offeredModels, server } from "../state/server.js";
import { element, find, redraw } from "./dom.js";

const chooser = find("select", "model");

export function drawChooser() {
  const [names, chosen] = [offeredModels().map(({ name }) => name), modelNameOf(current)];
  const lost = server.status ? `${chosen} (not on this server)` : chosen;
  const standIn = !names.includes(chosen) && (chosen ? lost : "No model");
  redraw(chooser, [names, standIn], () => [
    standIn && element("option", { value: chosen, disabled: true, selected: true }, standIn),
    ...names.map((name) => new Option(name, name)),
  ]);
  if (chooser.value !== chosen) chooser.value = chosen;
}

chooser.onchange = () => chooseModel(current, chooser.value);
