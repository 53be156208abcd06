// Reads the blocks of data that page.py wrote.

const CACHED_CHUNKS = 8;
const BLOCK = /data-block="([\w-]+)" data-rows="(\d+)">([^<]*)/g;
// A live page is sent these anew each time. All others only grow.
const DRAFTS = ["about", "open-parts"];

// By name, the blocks that have come. Those of a table are dropped once it has their rows.
const blocks = new Map();
const tables = new Map();

function blocksNamed(name) {
  return blocks.get(name) ?? blocks.set(name, []).get(name);
}

for (const node of document.querySelectorAll("script[data-block]")) {
  blocksNamed(node.dataset.block).push({ rows: Number(node.dataset.rows), node });
}

/** Takes blocks that came as text. */
export function takeBlocks(text) {
  for (const name of DRAFTS) for (const each of [blocks, tables]) each.delete(name);
  for (const [, name, rows, textContent] of text.matchAll(BLOCK)) {
    blocksNamed(name).push({ rows: Number(rows), node: { textContent } });
  }
}

function inflate(block) {
  const binary = atob(block.node.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(
    new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")),
  ).text();
}

export async function readObject(name) {
  return JSON.parse(await inflate(blocksNamed(name)[0]));
}

/** For each name, an array for each column, or none if it is empty. They all grow at one moment. */
export async function readTables(names) {
  const texts = await Promise.all(
    names.map((name) => Promise.all(blocksNamed(name).splice(0).map(inflate))),
  );
  return names.map((name, at) => {
    const table = tables.get(name) ?? tables.set(name, {}).get(name);
    for (const [key, cells] of texts[at].flatMap((text) => Object.entries(JSON.parse(text)))) {
      const column = cells.codes ? cells.codes.map((code) => cells.values[code]) : cells;
      table[key] ??= [];
      table[key].push(...column); // A block has few enough rows for one call.
    }
    return table;
  });
}

/** Lines of JSON, which stay compressed until they are asked for. */
export class Lines {
  #chunks = [];
  #cache = new Map();

  constructor(name) {
    let start = 0;
    for (const block of blocksNamed(name)) {
      this.#chunks.push({ block, start });
      start += block.rows;
    }
  }

  async get(index) {
    const { block, start } = this.#chunks.findLast((chunk) => chunk.start <= index);
    if (!this.#cache.has(block)) {
      if (this.#cache.size >= CACHED_CHUNKS) this.#cache.delete(this.#cache.keys().next().value);
      this.#cache.set(
        block,
        inflate(block).then((text) => text.split("\n")),
      );
    }
    return (await this.#cache.get(block))[index - start];
  }

  /** Each chunk's text, with the index of its first line. Those that end by `from` are skipped. */
  async *chunks(from = 0) {
    for (const { block, start } of this.#chunks) {
      if (start + block.rows > from) yield [await inflate(block), start];
    }
  }
}
