// What the console and the portal do beyond links and forms: local times, live updates, copying and shortcuts.
// Every page works without it.

const RETRY_MS = 5000;
/** After waiting this long for an update, the page stops saying that it is live. */
const STALL_MS = 8000;
/** The least time that an update is given before it is abandoned and requested again. */
const GIVE_UP_MS = 30_000;
/** A page holds still for this long after the pointer moves, so that nothing slips from under it. */
const STILL_MS = 1500;

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 * @returns {HTMLElement[]}
 */
function all(selector, within = document) {
  return [.../** @type {NodeListOf<HTMLElement>} */ (within.querySelectorAll(selector))];
}

/**
 * @param {Event} event
 * @param {string} selector
 * @returns {HTMLElement | null}
 */
function closest(event, selector) {
  return event.target instanceof Element ? event.target.closest(selector) : null;
}

/** @param {string} text Read out by screen readers. */
function announce(text) {
  for (const region of all("#announcer")) region.textContent = text;
}

// Times

const NEARLY_A_YEAR_MS = 330 * 24 * 3600 * 1000;
/** @type {Record<string, Intl.DateTimeFormatOptions>} */
const TIME_FORMATS = {
  full: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" },
  clock: { hour: "2-digit", minute: "2-digit" },
  day: { weekday: "short", hour: "2-digit", minute: "2-digit" },
};

/** In a frame, the browser may refuse storage. A choice then lasts only as long as the page. */
const storage = (() => {
  try {
    return localStorage;
  } catch {
    return null;
  }
})();
let isUtc = typeof storage?.getItem("switchboard-utc") === "string";

/** @param {ParentNode} within */
function showTimes(within) {
  const timeZone = isUtc ? "UTC" : new Intl.DateTimeFormat().resolvedOptions().timeZone;
  for (const [name, parts] of Object.entries(TIME_FORMATS)) {
    /** @type {Intl.DateTimeFormatOptions} */
    const options = { ...parts, timeZone, hourCycle: "h23" };
    const recent = new Intl.DateTimeFormat("en", options);
    const longAgo = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeZone });
    for (const time of all(`[data-time="${name}"]`, within)) {
      const date = new Date(time.getAttribute("datetime") ?? "");
      const needsYear = Math.abs(Date.now() - date.getTime()) > NEARLY_A_YEAR_MS;
      time.textContent = (needsYear ? longAgo : recent).format(date);
    }
  }
  for (const label of all("#zone")) label.textContent = timeZone;
  for (const button of all("#toggle-zone")) {
    button.textContent = isUtc ? "Use local time" : "Use UTC";
    button.hidden = !isUtc && timeZone === "UTC";
  }
}

function toggleZone() {
  isUtc = !isUtc;
  if (isUtc) storage?.setItem("switchboard-utc", "");
  else storage?.removeItem("switchboard-utc");
  showTimes(document);
}

/** @param {ParentNode} within */
function enhance(within) {
  showTimes(within);
  for (const element of all("[data-needs-script]", within)) element.hidden = false;
  // Browsers offer the clipboard only over HTTPS and on loopback.
  for (const button of all("[data-copy], [data-copy-from]", within)) {
    button.hidden = !window.isSecureContext;
  }
}

// Live updates. The page is fetched again, and each element marked data-live is replaced. The server
// says how long to wait, by what the page cost it.

/** @type {Map<string, string>} Each live region as the server last sent it. */
const sent = new Map(all("[data-live]").map((region) => [region.id, region.innerHTML]));
let timer = 0;
let isPaused = false;
let isFetching = false;
let isInTrouble = false;
let pointerMovedAt = -STILL_MS;

/** @param {string | number | undefined} delay In milliseconds; never if it is undefined. */
function schedule(delay) {
  clearTimeout(timer);
  if (delay !== undefined) timer = setTimeout(refresh, Number(delay));
}

function isLoading() {
  return all("[data-loading]").length > 0;
}

/** Whether the person is in the middle of something that an update would disturb. */
function isBusy() {
  const hasSelection = all("[data-live] :checked").length > 0 || !getSelection()?.isCollapsed;
  return hasSelection || performance.now() - pointerMovedAt < STILL_MS;
}

async function refresh() {
  if (isFetching) return;
  if (!isLoading()) {
    if (isPaused || document.hidden) return;
    if (isBusy()) return schedule(STILL_MS / 3);
  }
  isFetching = true;
  const stall = setTimeout(showTrouble, STALL_MS, "The server has not answered yet.");
  try {
    const url = new URL(location.href);
    // "update" lets the server leave out what it does not repeat, such as a search of payloads.
    url.searchParams.set("wait", isLoading() ? "1" : "update");
    // A first search or count may take any time.
    const patience = Math.max(GIVE_UP_MS, Number(document.body.dataset.refresh || 0));
    const signal = isLoading() ? null : AbortSignal.timeout(patience);
    const response = await fetch(url, { signal });
    // The session has ended, or what the page is about has gone. The whole page says which.
    url.searchParams.set("wait", "1");
    if (!response.ok && !isPassing(response)) return location.replace(url);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) return retryAfter(page.querySelector("#problem")?.textContent);
    for (const region of all("[data-live]")) update(region, page.getElementById(region.id));
    showTrouble(null);
    document.body.dataset.refresh = page.body.dataset.refresh ?? "";
    for (const button of all("#toggle-live")) button.hidden = !page.body.dataset.refresh;
    schedule(page.body.dataset.refresh);
  } catch {
    retryAfter(undefined);
  } finally {
    clearTimeout(stall);
    isFetching = false;
  }
}

/** @param {Response} response A failure. */
function isPassing(response) {
  return response.status >= 500 || response.status === 429;
}

/** On a page that says the server is away or busy: shows the real page once that is over. */
async function reloadOnceWell() {
  const response = await fetch(location.href).catch(() => null);
  if (response && !isPassing(response)) location.reload();
  else setTimeout(reloadOnceWell, RETRY_MS);
}

/** @param {string | null | undefined} failure The server's reason, if it gave one. */
function retryAfter(failure) {
  showTrouble(`${failure ?? "The server does not answer."} Trying again.`);
  schedule(RETRY_MS);
}

/** @param {string | null} why Why the page is not updating, or null once it is again. */
function showTrouble(why) {
  isInTrouble = why !== null;
  for (const notice of all("#trouble")) {
    notice.hidden = !isInTrouble;
    notice.textContent = isInTrouble ? `This page is not updating. ${why}` : "";
  }
  showLiveness();
}

function showLiveness() {
  const running = isInTrouble ? ["warn", "Not updating"] : ["good", "Live"];
  const [tone, label] = isPaused ? ["plain", "Paused"] : running;
  for (const button of all("#toggle-live")) {
    button.firstElementChild?.setAttribute("class", `dot ${tone}`);
    button.lastChild?.replaceWith(label ?? "");
  }
}

/**
 * Replaces a region's content, and keeps what is unfolded, ticked and focused.
 * @param {HTMLElement} region
 * @param {HTMLElement | null} fresh
 */
function update(region, fresh) {
  if (!fresh || sent.get(region.id) === fresh.innerHTML) return;
  sent.set(region.id, fresh.innerHTML);
  const hadRows = all("tr[id]", region).length > 0;
  for (const element of all("[id]", fresh)) {
    const old = document.getElementById(element.id);
    if (!old && hadRows && element.matches("tr")) element.classList.add("fresh");
    if (old instanceof HTMLDetailsElement) element.toggleAttribute("open", old.open);
    if (old instanceof HTMLInputElement) element.toggleAttribute("checked", old.checked);
  }
  const focused = document.activeElement;
  const restoreFocus = focused && region.contains(focused) ? focusKeeper(focused, region) : null;
  region.replaceChildren(...fresh.childNodes);
  enhance(region);
  restoreFocus?.();
}

/**
 * @param {Element} focused
 * @param {HTMLElement} region
 * @returns {() => void} Focuses the same control in the new content, at the same height on the
 * screen. If that control has gone, the focus goes to what held it and never to another control.
 */
function focusKeeper(focused, region) {
  const holderId = (focused.closest("[id]") ?? region).id;
  const top = focused.getBoundingClientRect().top;
  const isInView = focused.matches(":focus-visible") && top >= 0 && top < innerHeight;
  /** @param {Element} element */
  const destination = (element) => element.getAttribute("href") ?? element.textContent;
  return () => {
    const holder = document.getElementById(holderId) ?? region;
    const peers = all(focused.tagName, holder);
    const sameDestination = peers.filter((peer) => destination(peer) === destination(focused));
    const sameText = peers.filter((peer) => peer.textContent === focused.textContent);
    const same =
      (focused.id && document.getElementById(focused.id)) ||
      sameDestination.find((peer) => sameText.includes(peer)) ||
      sameDestination[0];
    if (!same) holder.tabIndex = -1;
    (same ?? holder).focus({ preventScroll: true });
    if (same && isInView) scrollBy(0, same.getBoundingClientRect().top - top);
  };
}

function togglePause() {
  isPaused = !isPaused;
  showLiveness();
  pointerMovedAt = -STILL_MS;
  schedule(isPaused ? undefined : 0);
}

// Copying and selecting

/** @param {HTMLElement} button */
async function copy(button) {
  button.dataset.label ??= button.textContent ?? "";
  try {
    let text = button.dataset.copy ?? "";
    if (button.dataset.copyFrom) {
      const response = await fetch(button.dataset.copyFrom);
      if (!response.ok) throw new Error(response.statusText);
      text = await response.text();
    }
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Could not copy";
  }
  announce(button.textContent);
  setTimeout(() => button.replaceChildren(button.dataset.label ?? ""), 2000);
}

/** @param {HTMLElement} button */
function toggleFolds(button) {
  const unfold = button.textContent === "Unfold all";
  for (const fold of all(".json details details")) fold.toggleAttribute("open", unfold);
  button.textContent = unfold ? "Fold all" : "Unfold all";
}

/** @param {EventTarget | null} changed */
function countSelection(changed) {
  const boxes = /** @type {HTMLInputElement[]} */ (all("[type=checkbox][name=id]"));
  if (changed instanceof HTMLInputElement && changed.id === "select-all") {
    for (const box of boxes) box.checked = changed.checked;
  }
  const count = boxes.filter((box) => box.checked).length;
  for (const label of all("#selected")) label.textContent = `${count} selected`;
}

// Events

/** @type {Record<string, (button: HTMLElement) => unknown>} */
const BUTTONS = {
  "#toggle-zone": toggleZone,
  "#toggle-live": togglePause,
  "#toggle-folds": toggleFolds,
  "[data-copy], [data-copy-from]": copy,
};

document.addEventListener("click", (event) => {
  for (const [selector, press] of Object.entries(BUTTONS)) {
    const button = closest(event, selector);
    if (button) press(button);
  }
  if (!closest(event, "a, button, .check") && getSelection()?.isCollapsed) {
    const link = closest(event, "tr[data-opens]")?.querySelector("a.name");
    if (link instanceof HTMLElement) link.click();
  }
});

document.addEventListener("change", (event) => countSelection(event.target));

// A second press of a button must not do its work twice.
document.addEventListener("submit", (event) => {
  const form = closest(event, "form[method=post]");
  if (form?.ariaBusy === "true") event.preventDefault();
  else if (form) form.ariaBusy = "true";
});
window.addEventListener("pageshow", (event) => {
  for (const form of event.persisted ? all("form") : []) form.ariaBusy = null;
  countSelection(null);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (closest(event, "input:not([type=checkbox]), textarea, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    all("[type=search]").at(-1)?.focus();
  } else if (event.key === "j" || event.key === "k") {
    const rows = all("tr[data-opens]");
    const current = rows.findIndex((row) => row.contains(document.activeElement));
    const next = rows[Math.max(0, current + (event.key === "j" ? 1 : -1))];
    if (next) all("a.name", next)[0]?.focus();
  }
});

document.addEventListener("pointermove", (event) => {
  if (closest(event, "[data-live]")) pointerMovedAt = performance.now();
});

// The chart's steps are named in UTC by the server, and in the chosen zone here.
document.addEventListener("pointerover", (event) => {
  const step = closest(event, "[data-step]");
  for (const readout of all("#readout")) {
    readout.replaceChildren();
    if (!step) continue;
    const time = document.createElement("time");
    time.dateTime = step.dataset.step ?? "";
    time.dataset.time = "day";
    readout.append(time, ` · ${step.dataset.counts}`);
    showTimes(readout);
  }
});

document.addEventListener("visibilitychange", () => {
  if (document.body.dataset.refresh) schedule(0);
});

// Neither a notice of what was just done nor a wish to wait is part of the view's address.
const address = new URL(location.href);
const wasJustChanged = address.searchParams.has("done");
if (wasJustChanged || address.searchParams.has("wait")) {
  address.searchParams.delete("done");
  address.searchParams.delete("wait");
  history.replaceState(null, "", address);
}

// The portal's link signs in with a POST, so that a program that only looks at the link does not use it up.
for (const form of /** @type {HTMLFormElement[]} */ (all("form[data-sign-in]"))) {
  for (const field of all("[name=framed]", form)) {
    if (window.top !== window) field.setAttribute("value", "true");
  }
  form.requestSubmit();
}
if (all("[data-reload]").length > 0) setTimeout(reloadOnceWell, RETRY_MS);

enhance(document);
if (isLoading()) schedule(0);
else if (wasJustChanged && document.body.dataset.refresh) schedule(1000);
else schedule(document.body.dataset.refresh);
