// Keeps the API key: for this tab alone, unless the user asks for it to be remembered.

const NAME = "glmtool-api-key";

export const apiKey = () => sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);

/** @type {(key: string, remembers: boolean) => void} */
export function keepKey(key, remembers) {
  forgetKey();
  (remembers ? localStorage : sessionStorage).setItem(NAME, key);
}

export function forgetKey() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(NAME);
}
