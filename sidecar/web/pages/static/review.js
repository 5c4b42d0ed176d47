// Labels answers by key or button, and brings the next one without reloading the page.
"use strict";

const ROUND = 20;
const MOST_UNDOS = 200;
const TIMEOUT_MS = 20000;
const POLL_MS = 1500;
const KEYS = {
  c: "correct", x: "incorrect", s: "skip", u: "undo", r: "resample", t: "trace",
  m: "comment", l: "trueLabel", n: "reviewer", "?": "help",
};

const byId = (id) => document.getElementById(id);
const shown = () => byId("answer");
// As JSON, since HTML would change the line breaks in an id.
const shownId = () => JSON.parse(shown().dataset.id);

// What this tab has done, the latest last. Each step holds the request that undoes it.
const steps = recall("sessionStorage", "steps") ?? [];
let labelled = recall("sessionStorage", "labelled") ?? 0;
let busy = false;
let undosAsked = 0;
let timer;

const say = (text) => (byId("said").textContent = text);
const warn = (text) => (byId("problem").textContent = text);

async function call(url, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let reply;
  try {
    reply = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
  } catch {
    throw new Error("the sidecar did not answer");
  }
  if (reply.status === 401) throw new Error("your sign-in has ended; reload the page");
  if (reply.ok) return body ? reply.json() : reply.text();
  const refusal = await reply.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `the sidecar answered ${reply.status}`);
}

async function load(url) {
  return new DOMParser().parseFromString(await call(url), "text/html");
}

function display(page) {
  byId("main").replaceChildren(...page.getElementById("main").childNodes);
  document.querySelector(".top nav").replaceWith(page.querySelector(".top nav"));
  document.title = page.title;
}

async function go(url) {
  display(await load(url));
  history.replaceState(null, "", url);
  byId("comment").value = byId("true-label").value = "";
  scrollTo(0, 0);
  document.querySelector("main h1").focus({ preventScroll: true });
  arrive();
}

function arrive() {
  document.body.classList.toggle("no-answer", !shown());
  drawProgress();
  // The queue has leased what it dealt.
  if (shown()?.dataset.dealt === "false") hold();
  watch();
}

function drawProgress() {
  const round = document.querySelector(".round");
  const reachable = labelled + Number(byId("queue").dataset.waiting);
  const goal = Math.min(reachable, (Math.floor(labelled / ROUND) + 1) * ROUND);
  round.hidden = goal === 0;
  Object.assign(round.firstElementChild, { max: goal || 1, value: labelled });
  round.lastElementChild.textContent = `${labelled} of ${goal} labelled`;
}

function record(change) {
  labelled += change;
  steps.splice(0, steps.length - MOST_UNDOS);
  remember("sessionStorage", "steps", steps);
  remember("sessionStorage", "labelled", labelled);
}

// Renews the lease while the page is in view, and looks for the end of a resampling.
function watch() {
  clearTimeout(timer);
  const answer = shown();
  if (!answer) return;
  const resampling = answer.dataset.status === "resampling";
  const look = async () => {
    if (!document.hidden && !busy) await (resampling ? refresh() : hold());
    watch();
  };
  timer = setTimeout(look, resampling ? POLL_MS : Math.min(answer.dataset.lease / 3, 60000));
}

async function hold() {
  const answer = shown();
  if (!answer) return;
  const reply = await call("/queue/hold", { answer_id: shownId() }).catch(() => null);
  if (reply?.held === false && answer === shown()) say("Another reviewer has this answer too.");
}

async function refresh() {
  const answer = shown();
  const page = await load(answer.dataset.href).catch(() => null);
  const fresh = page?.getElementById("answer");
  if (!fresh || answer !== shown() || fresh.dataset.status === answer.dataset.status) return;
  answer.replaceWith(fresh);
  say(fresh.dataset.status === "resampling" ? "Resampling…" : "Resampling has ended.");
}

// One request at a time. A key that comes meanwhile was meant for an answer that nobody has seen
// yet, so it is refused, in plain sight.
async function alone(failure, work) {
  if (busy) return warn("That key came before the next answer did, and did nothing. Press it again.");
  busy = true;
  warn("");
  byId("main").setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    undosAsked = 0;
    warn(`${failure}: ${error.message}.`);
  }
  busy = false;
  byId("main").removeAttribute("aria-busy");
  if (undosAsked > 0) {
    undosAsked -= 1;
    undo();
  }
}

// The step is stored by now. An answer left on screen could take a key meant for the next.
async function moveTo(url, done) {
  say(done);
  try {
    await go(url);
  } catch (error) {
    shown()?.remove();
    arrive();
    warn(`That was saved, but the next page did not load: ${error.message}. Reload to go on.`);
  }
}

function onAnswer(failure, work) {
  if (!shown() && !busy) return say("There is no answer here.");
  return alone(failure, () => work(shown().dataset.href, shownId()));
}

function label(correct) {
  return onAnswer("The label was not confirmed, so give it again", async (href, id) => {
    const typed = (field) => byId(field).value.trim() || null;
    const { undo } = await call("/queue/label", {
      answer_id: id,
      correct,
      reviewer: typed("reviewer"),
      comment: typed("comment"),
      true_label: typed("true-label"),
    });
    steps.push({ href, url: "/queue/label", body: undo, counts: 1 });
    record(1);
    const question = byId("question")?.textContent.slice(0, 120) ?? id;
    const done = `Marked ${correct ? "correct" : "incorrect"}: “${question}”`;
    await moveTo(byId("queue").dataset.href, done);
  });
}

function skip() {
  return onAnswer("Not skipped", async (href, id) => {
    await call("/queue/skip", { answer_id: id });
    steps.push({ href, url: "/queue/unskip", body: { answer_id: id }, counts: 0 });
    record(0);
    await moveTo(byId("queue").dataset.href, "Skipped.");
  });
}

// An early undo can only mean the step that is under way, so it waits for its turn.
function undo() {
  if (busy) return (undosAsked += 1);
  const step = steps.at(-1);
  if (!step) {
    undosAsked = 0;
    return say("There is nothing to undo.");
  }
  return alone("Not undone", async () => {
    await call(step.url, step.body);
    steps.pop();
    record(-step.counts);
    await moveTo(step.href + new URL(byId("queue").dataset.href, location).search, "Undone.");
  });
}

function resample() {
  return onAnswer("Not resampled", async (href) => {
    await call(`/v1${href}/resample`, {});
    say("Resampling…");
    await refresh();
    watch();
  });
}

function showNotes(open) {
  byId("notes").hidden = !open;
  document.querySelector("[data-action=notes]").setAttribute("aria-expanded", open);
}

function typeInto(field) {
  showNotes(true);
  byId(field).focus();
}

const ACTIONS = {
  correct: () => label(true),
  incorrect: () => label(false),
  skip,
  undo,
  resample,
  unskip: () =>
    alone("Not brought back", async () => {
      await call("/queue/unskip", {});
      await moveTo(byId("queue").dataset.href, "Brought back.");
    }),
  trace: () => (byId("trace") ? byId("trace").click() : say("This answer has no trace link.")),
  notes: () => showNotes(byId("notes").hidden),
  comment: () => typeInto("comment"),
  trueLabel: () => typeInto("true-label"),
  reviewer: () => typeInto("reviewer"),
  help: () => (byId("help").open ? byId("help").close() : byId("help").showModal()),
};

addEventListener("click", (event) => {
  const step = event.target.closest("a[href^='#']");
  // Not every browser opens a closed section to show a link's target.
  if (step) byId(step.hash.slice(1))?.closest("details")?.setAttribute("open", "");
  const button = event.target.closest("[data-action]");
  // The second click of a double click would land on the next answer.
  if (button && event.detail < 2) ACTIONS[button.dataset.action]();
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.closest(".notes")) {
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    return;
  }
  // On a layout with another alphabet, the key in the same place does the same.
  const isLatin = event.key.charCodeAt(0) < 128;
  const action = KEYS[(isLatin ? event.key : event.code.replace("Key", "")).toLowerCase()];
  if (!action || !byId("shortcuts").checked || (byId("help").open && action !== "help")) return;
  event.preventDefault();
  if (!event.repeat) ACTIONS[action]();
});

addEventListener("beforeunload", (event) => busy && event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || hold());

for (const [field, property] of [["reviewer", "value"], ["shortcuts", "checked"]]) {
  const input = byId(field);
  input[property] = recall("localStorage", field) ?? input[property];
  input.addEventListener("input", () => remember("localStorage", field, input[property]));
}
arrive();
