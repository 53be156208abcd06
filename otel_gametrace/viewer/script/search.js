// Text search over recorded values, a chunk at a time, so that the page stays responsive.

import { partOf, recording } from "./recording.js";
import { parseRecorded, prettyRecorded } from "./values.js";

// A word, or a phrase in quotes. The closing quote may not have been typed yet.
const TERMS = /["“]([^"”]*)["”]?|\S+/g;
// A string, with the colon that makes it a key; or a number.
const KEYS_AND_VALUES = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|-?\d[\d.eE+-]*/g;
const HOLDS_JSON = /^\s*[[{]\s*["[{]/;
const PROMPT_KEYS = ["requestContent", "contentDelta"];
// The labels of a chat's lines that are dialogue.
const SPOKEN = ["told", "said", "thought"];

function folded(text) {
  return text.toLowerCase().replace(/\s+/g, " ");
}

/** A text, or its values if it is JSON, as a span's attributes and a tool's arguments often are. */
function valuesIn(text) {
  if (!HOLDS_JSON.test(text)) return text;
  const values = [];
  for (const [token, quoted, colon] of text.matchAll(KEYS_AND_VALUES)) {
    if (!colon) values.push(quoted ? valuesIn(unquotedText(quoted)) : token);
  }
  // Text that only begins like JSON is searched whole.
  return /[\]}]\s*$/.test(text) ? values.join("\0") : text;
}

/**
 * A prompt repeats earlier turns, so only what was new in it is searched, in the chat. The events of
 * a stream repeat the reply, in pieces and among keys.
 */
function withoutRepeats(line) {
  if (![...PROMPT_KEYS, "events"].some((key) => line.includes(`"${key}"`))) return line;
  const entry = parseRecorded(line);
  const details = entry.get("details");
  if (!(details instanceof Map)) return line;
  for (const key of PROMPT_KEYS) details.delete(key);
  details.get("response")?.delete?.("events");
  return prettyRecorded(entry);
}

function unquotedText(quoted) {
  try {
    return quoted.includes("\\") ? JSON.parse(quoted) : quoted.slice(1, -1);
  } catch {
    return quoted;
  }
}

/** A quick test that JSON must pass to hold a term: plain letters and digits are never escaped. */
function mayHold(term) {
  const plain = (term.match(/[a-z0-9]+/g) ?? [""]).sort((a, b) => b.length - a.length);
  return new RegExp(plain[0], "i");
}

/**
 * A flag for each entry that holds one of the terms, in a run that holds them all; or null if there
 * are no terms. Case is ignored. `goOn` is told the share that is done, and may stop the search.
 */
export async function searchEntries(words, goOn) {
  const terms = [...words.matchAll(TERMS)].map(([word, phrase]) => folded(phrase ?? word).trim());
  const searches = [...new Set(terms.filter(Boolean))].map((term) => ({
    term,
    quick: mayHold(term),
    found: new Uint8Array(recording.length),
    // The parts that have an entry with the term.
    parts: new Set(),
  }));
  if (!searches.length) return null;
  // The longest term is likely the rarest. The others matter only in the runs that hold it.
  const [first, ...others] = searches.sort((a, b) => b.term.length - a.term.length);
  const passes = others.length ? 2 : 1;
  await searchAmong(
    [first],
    () => true,
    (share) => goOn(share / passes),
  );
  if (others.length && first.found.includes(1)) {
    const roots = rootsOf(first);
    const matters = (entry) => {
      const root = partOf(entry)?.root;
      return root ? roots.has(root) : first.found[entry];
    };
    await searchAmong(others, matters, (share) => goOn((1 + share) / passes));
  }
  return combined(searches);
}

async function searchAmong(searches, matters, goOn) {
  for (const search of searches) searchNames(search);
  await eachLine(recording.lines, searches, goOn, (line, entry, likely) => {
    if (!matters(entry)) return;
    const values = folded(valuesIn(withoutRepeats(line)));
    for (const search of likely) if (values.includes(search.term)) flag(search, entry);
  });
  await eachLine(recording.chats, searches, () => goOn(0.99), searchChat);
}

function flag({ found, parts }, entry) {
  if (entry >= found.length) return;
  found[entry] = 1;
  parts.add(partOf(entry));
}

async function eachLine(lines, searches, goOn, visit) {
  for await (const [json, start] of lines.chunks()) {
    if (!goOn(start / recording.length)) break;
    if (!searches.some(({ quick }) => quick.test(json))) continue;
    json.split("\n").forEach((line, offset) => {
      const likely = searches.filter(({ quick }) => quick.test(line));
      if (likely.length) visit(line, start + offset, likely);
    });
  }
}

function searchNames(search) {
  const holds = (text) => text && folded(text).includes(search.term);
  const named = new Set(recording.parts.filter((part) => holds(part.name) || holds(part.note)));
  for (let entry = 0; entry < recording.length; entry++) {
    if (named.has(partOf(entry))) flag(search, entry);
  }
}

/** Finds dialogue, and the places in the world that changed. */
function searchChat(json, _, searches) {
  for (const { label, part: id, text = "", pointer = "" } of JSON.parse(json).lines) {
    const part = recording.parts[id];
    const said = folded(SPOKEN.includes(label) ? text : pointer);
    for (const search of searches) {
      if (!part || search.parts.has(part) || !said.includes(search.term)) continue;
      flag(search, label === "told" ? part.first : part.last);
    }
  }
}

function rootsOf({ parts }) {
  return new Set([...parts].map((part) => part?.root));
}

function combined(searches) {
  const roots = searches.map(rootsOf);
  return searches[0].found.map((_, entry) => {
    const root = partOf(entry)?.root;
    if (!root) return searches.every(({ found }) => found[entry]);
    return searches.some(({ found }) => found[entry]) && roots.every((each) => each.has(root));
  });
}
