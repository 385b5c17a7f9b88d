// Keeps the page up to date, by fetching it again and swapping the parts marked data-live that differ.
// Every page works without this script.
"use strict";

const PAUSE = 1500;
const GIVE_UP_AFTER = 30000;
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const HERE = ".fe-step:is(.fe-waiting, .fe-running, .fe-failed, .fe-held)";

const source = document.body.dataset.source;
const connection = document.getElementById("connection");
const parts = (page) => [...page.querySelectorAll("[data-live]")];
const served = new Map(parts(document).map((part) => [part.id, part.outerHTML]));
let skew = 0;

// Times count from the store's clock, since the browser's may be wrong.
function setClock(page) {
  skew = Number(page.body.dataset.now) - Date.now() / 1000 || 0;
}

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const ahead = (Date.parse(time.dateTime) - Date.now()) / 1000 - skew;
    const seconds = Math.abs(ahead);
    const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? [];
    const span = `${Math.round(seconds / size)} ${unit}`;
    const text = !unit ? "just now" : ahead > 0 ? `in ${span}` : `${span} ago`;
    if (time.textContent !== text && !isSelected(time)) time.textContent = text;
  }
}

function isSelected(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

// A part must not change under someone who is typing in it, copying from it or clicking it.
function isInUse(part) {
  return "edited" in part.dataset || isSelected(part) || part.matches(":active") ||
    part.querySelector(":is(input, textarea):focus") !== null;
}

function swap(part, fresh) {
  const keyed = (root) => [...root.querySelectorAll("[data-key]")];
  const focusable = (root) => [...root.querySelectorAll("a, summary, button, [tabindex]")];
  const before = new Map(keyed(part).map((one) => [one.dataset.key, [one.open, one.scrollLeft, one.scrollTop]]));
  const focus = part.contains(document.activeElement) ? document.activeElement : null;
  part.replaceWith(fresh);
  for (const one of keyed(fresh).filter((one) => before.has(one.dataset.key))) {
    [one.open, one.scrollLeft, one.scrollTop] = before.get(one.dataset.key);
  }
  if (focus) {
    const same = (one) => one.tagName === focus.tagName && (one.href ?? one.textContent) === (focus.href ?? focus.textContent);
    focusable(fresh).find(same)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const response = await fetch(source, { signal: AbortSignal.timeout(GIVE_UP_AFTER) });
  if (!response.ok || response.redirected) {
    const problems = { 401: "Signed out", 404: "Run deleted", 503: "Store unavailable" };
    return problems[response.status] ?? "Not updating";
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  setClock(page);
  document.title = page.title;
  for (const fresh of parts(page)) {
    const part = document.getElementById(fresh.id);
    const html = fresh.outerHTML;
    if (part && html !== served.get(fresh.id) && !isInUse(part)) {
      served.set(fresh.id, html);
      swap(part, fresh);
    }
  }
  showTimes();
  return null;
}

function report(problem) {
  const text = problem ?? "Live";
  if (connection.textContent !== text) connection.textContent = text;
  connection.className = problem ? "FAIL" : "COMPLETE";
}

// A page that is slow to make is asked for less often, and a hidden one not at all.
async function follow() {
  const sleep = (time) => new Promise((wake) => setTimeout(wake, time));
  for (let pause = PAUSE; ; ) {
    await sleep(pause);
    if (document.hidden) await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    const began = performance.now();
    report(await refresh().catch(() => "Offline"));
    pause = Math.min(Math.max(PAUSE, 10 * (performance.now() - began)), GIVE_UP_AFTER);
  }
}

function showPlace() {
  const frame = document.querySelector(".diagram");
  const place = frame?.querySelector(HERE)?.getBoundingClientRect();
  if (place) {
    const view = frame.getBoundingClientRect();
    frame.scrollBy(place.x + place.width / 2 - view.x - view.width / 2, place.y - view.y - view.height / 2);
  }
}

document.addEventListener("input", ({ target }) => {
  const part = target.closest("[data-live]");
  const isEdited = (field) => field.type === "checkbox" || field.value !== field.defaultValue;
  part?.toggleAttribute("data-edited", [...part.querySelectorAll("input, textarea")].some(isEdited));
});
document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.requestSubmit();
});
document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.select();
  }
});

// The notice of a sent form belongs to this visit, not to a reload or a copied link.
if (source && new URLSearchParams(location.search).has("done")) history.replaceState(null, "", source);
setClock(document);
showTimes();
showPlace();
if (source) {
  report(null);
  follow();
}
