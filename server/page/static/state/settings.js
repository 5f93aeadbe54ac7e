// Reads the settings that are typed as text. Each reader throws an error that says what is wrong.

const MAX_TEMPERATURE = 2;

/** @type {(text?: string) => number | undefined} The decimal sign may be a comma. */
export function temperatureIn(text = "") {
  if (!text.trim()) return undefined;
  const temperature = Number(text.normalize("NFKC").replace(",", "."));
  if (temperature >= 0 && temperature <= MAX_TEMPERATURE) return temperature;
  throw new Error(`The temperature in Settings must be a number from 0 to ${MAX_TEMPERATURE}.`);
}

/** @type {(text?: string) => object[]} */
export function toolsIn(text = "") {
  let tools;
  try {
    tools = JSON.parse(text.trim() || "[]");
  } catch (error) {
    throw new Error(`The tools in Settings are not JSON. ${error}`);
  }
  if (!Array.isArray(tools)) throw new Error("The tools in Settings must be a list.");
  return tools;
}
