// Keeps conversations in IndexedDB. Records are written whole and never read first, so two tabs
// cannot undo each other's work.

import { changed } from "./changes.js";
import { fromVersion1 } from "./migration.js";
import { askToPersist } from "./persistence.js";

/** @import {Entry, Field, Stored} from "./types.js" */

const VERSION = 2;
const STORES = ["fields", "entries"];
/** @type {IDBDatabase | undefined} */
let database;
/** @type {Set<Stored>} */
const unsaved = new Set();
/** @type {Stored[]} Those whose transaction failed. They go with the next one. */
let refused = [];

/** Why conversations are not being kept, if they are not. */
export let storageFault = "";

/** If this fails, the page still works, and says that it keeps nothing. */
export async function openDatabase() {
  try {
    const request = indexedDB.open("glmtool", VERSION);
    request.onupgradeneeded = ({ oldVersion }) => upgrade(request, oldVersion);
    request.onblocked = () => report("Close this page's older tabs, so that it can go on.");
    const opened = (database = await resultOf(request));
    opened.onversionchange = () => {
      opened.close();
      report("Another tab has a newer version of this page. Reload this one.");
    };
    report("");
  } catch (error) {
    fail(error);
  }
}

/** @returns {Promise<Field[]>} */
export const storedFields = () => read("fields");

/** @type {(conversation: string) => Promise<Entry[]>} */
export const storedEntries = (conversation) => read("entries", allOf(conversation));

/**
 * What one action stores is one transaction, so a draft goes only if its message is kept.
 * @param {Stored} record
 */
export function store(record) {
  unsaved.add(record);
  if (!("key" in record)) askToPersist();
  queueMicrotask(flush);
}

/** @param {string} conversation */
export function eraseStored(conversation) {
  refused = refused.filter((record) => record.conversation !== conversation);
  write((transaction) => {
    for (const name of STORES) transaction.objectStore(name).delete(allOf(conversation));
  });
}

async function flush() {
  if (!unsaved.size) return;
  const records = [...new Set([...refused, ...unsaved])];
  const isRetry = refused.length > 0;
  refused = [];
  unsaved.clear();
  if (!(await write((transaction) => putAll(transaction, records)))) refused.push(...records);
  else if (isRetry) report("");
}

/** @type {(transaction: IDBTransaction, records: Stored[]) => void} */
function putAll(transaction, records) {
  for (const record of records) {
    transaction.objectStore("key" in record ? "fields" : "entries").put(record);
  }
}

/** @param {(transaction: IDBTransaction) => void} work */
async function write(work) {
  if (!database) return false;
  try {
    const transaction = database.transaction(STORES, "readwrite");
    work(transaction);
    transaction.commit(); // At once, since the tab may be closing.
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    return true;
  } catch (error) {
    fail(error);
    return false;
  }
}

/** @type {(name: string, range?: IDBKeyRange) => Promise<any[]>} */
async function read(name, range) {
  return database ? resultOf(database.transaction(name).objectStore(name).getAll(range)) : [];
}

/**
 * The upgrade is one transaction, so the old store goes only if all of it has been copied.
 * @type {(request: IDBOpenDBRequest, oldVersion: number) => void}
 */
function upgrade({ result: upgraded, transaction }, oldVersion) {
  upgraded.createObjectStore("fields", { keyPath: ["conversation", "key"] });
  upgraded.createObjectStore("entries", { keyPath: ["conversation", "id"] });
  if (oldVersion !== 1 || !transaction) return;
  const request = transaction.objectStore("conversations").openCursor();
  request.onsuccess = () => {
    if (!request.result) return upgraded.deleteObjectStore("conversations");
    putAll(transaction, fromVersion1(request.result.value));
    request.result.continue();
  };
}

/** @param {string} conversation */
const allOf = (conversation) => IDBKeyRange.bound([conversation], [conversation, []]);

/** @type {<Result>(request: IDBRequest<Result>) => Promise<Result>} */
const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** @param {unknown} error */
function fail(error) {
  report(`This browser is not keeping new messages, so export what you need. ${error}`);
}

/** @param {string} fault */
function report(fault) {
  storageFault = fault;
  changed();
}
