// The shapes of what the page stores, and of what the server tells it.

/**
 * @typedef {object} Call
 * @property {string} [id]
 * @property {string} [type]
 * @property {{name: string, arguments: string}} function
 */

/**
 * A message in OpenAI's shape, except that its content is always text.
 * @typedef {object} Message
 * @property {string} role
 * @property {string} content
 * @property {string} [reasoning_content]
 * @property {Call[]} [tool_calls]
 * @property {string} [tool_call_id]
 */

/** @typedef {{type: string, text?: string, image_url?: {url: string}}} Part */
/** @typedef {Omit<Message, "content"> & {content: string | Part[]}} WireMessage */
/** @typedef {{name: string, url?: string, text?: string}} Attachment An image, or a text file. */
/** @typedef {{message: Message, attachments?: Attachment[], note?: string}} Content */

/**
 * A node of a conversation's tree. Only the tab that adds it ever writes it.
 * @typedef {object} Place
 * @property {string} conversation
 * @property {string} id
 * @property {string} parent Empty for a first message.
 * @property {number} created
 * @property {number} written
 * @typedef {Place & Content} Entry
 */

/**
 * What an imported file said of its model.
 * @typedef {object} Origin
 * @property {string} model
 * @property {object} [record] Its `answered_by`.
 * @property {string} name The model's name on this server.
 * @property {string} last The entry with which the file ended.
 */

/**
 * All that can change in a conversation. A key's suffix is the id of what it is about.
 * @typedef {{
 *   title: string,
 *   changed: number,
 *   deleted: boolean,
 *   model: string,
 *   system: string,
 *   temperature: string,
 *   thinking: string,
 *   tools: string,
 *   draft: string,
 *   origin: Origin,
 *   [key: `attachment:${string}`]: Attachment,
 *   [key: `draft:${string}`]: string,
 *   [key: `cancelled:${string}`]: string,
 *   [key: `shown:${string}`]: number,
 *   [key: `deleted:${string}`]: boolean,
 *   [key: `leftOut:${string}`]: boolean,
 * }} Fields
 */

/**
 * One of `Fields`, which is stored by itself so that a change to it overwrites no other.
 * @typedef {{conversation: string, key: string, value: any, written: number}} Field
 */

/** @typedef {Entry | Field} Stored */
/** @typedef {{action: string}} Loop */

/**
 * @typedef {object} Chunk
 * @property {string} model
 * @property {[{delta: Delta, finish_reason: string | null, loops?: Loop[]}]} choices
 * @property {Record<string, number>} timings
 * @typedef {Partial<Omit<Message, "tool_calls">> & {tool_calls?: (Call & {index: number})[]}} Delta
 */

/**
 * @typedef {object} Model
 * @property {string} name
 * @property {string} state
 * @property {number | null} context
 * @property {boolean | null} sees
 * @property {boolean | null} thinks
 * @property {boolean | null} calls_tools
 * @property {boolean | null} embeds
 * @property {string | null} where
 * @property {string | null} error
 * @property {boolean} is_default
 * @property {number} memory
 * @property {number} running
 * @property {number} waiting
 */

/**
 * @typedef {object} Outcome
 * @property {number} time
 * @property {string | null} model
 * @property {string} kind
 * @property {string} message
 * @property {Loop[]} loops
 * @property {Record<string, number>} usage
 * @property {string | null} miss_message
 */

/**
 * @typedef {object} Status
 * @property {Model[]} models
 * @property {{resident: number, free: number}} memory
 * @property {Outcome[]} recent
 * @property {string | null} config_error
 */

export {};
