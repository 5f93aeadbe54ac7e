// Keeps conversations in the browser. IndexedDB has room for images, and localStorage has not.

const VERSION = 1;
const STORE = "conversations";
let database = null;

export const allConversations = () => transact("readonly", (store) => store.getAll());
export const saveConversation = (saved) => transact("readwrite", (store) => store.put(saved));
export const deleteConversation = (id) => transact("readwrite", (store) => store.delete(id));

async function transact(mode, work) {
  const transaction = (await (database ??= open())).transaction(STORE, mode);
  const request = work(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(unusable(transaction.error));
  });
}

function open() {
  const request = indexedDB.open("glmtool", VERSION);
  request.onupgradeneeded = () => request.result.createObjectStore(STORE, { keyPath: "id" });
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(unusable(request.error));
  });
}

const unusable = (error) => new Error(`This browser cannot keep conversations: ${error?.message}`);
