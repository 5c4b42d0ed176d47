// Labels answers, and brings the next one without reloading the page.
"use strict";

const ROUND = 20;
const TIMEOUT_MS = 20000;
const POLL_MS = 1500;
// Nobody has read an answer by then, so a key that comes sooner was meant for the one before.
const UNSEEN_MS = 300;
const NOT_UNDONE = {
  gone: "That answer is no longer stored, so there was nothing to undo.",
  changed: "You have labelled that answer again since, so it was left as it is.",
  forgotten: "That label is too old to undo. Open its answer to change it.",
};

let busy = false;
let undosAsked = 0;
let timer, unseenTimer;

const warn = (...parts) => byId("problem").replaceChildren(...parts);
const queueHref = () => byId("queue").dataset.href;

// With no status, or one of 500 or more, the request may have been carried out all the same.
class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    this.isRefusal = status < 500;
  }
}

async function call(url, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let reply;
  try {
    reply = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (reply.ok) return await (body ? reply.json() : reply.text());
  } catch {
    throw new RequestError("the sidecar did not answer");
  }
  if (reply.status === 401) throw new RequestError("your sign-in has ended", 401);
  const { detail } = reply.status < 500 ? await reply.json().catch(() => ({})) : {};
  throw new RequestError(detail ?? `the sidecar could not do it (error ${reply.status})`, reply.status);
}

async function load(url) {
  return new DOMParser().parseFromString(await call(url), "text/html");
}

async function go(url) {
  const page = await load(url);
  byId("main").replaceChildren(...page.getElementById("main").childNodes);
  document.querySelector(".top nav").replaceWith(page.querySelector(".top nav"));
  document.title = page.title;
  history.replaceState(null, "", url);
  scrollTo(0, 0);
  document.querySelector("main h1").focus({ preventScroll: true });
  arrive();
  document.body.classList.add("unseen");
  clearTimeout(unseenTimer);
  unseenTimer = setTimeout(() => document.body.classList.remove("unseen"), UNSEEN_MS);
}

function arrive() {
  document.body.classList.toggle("no-answer", !shown());
  byId("held").hidden = true;
  showNotes(false);
  drawNotes();
  drawProgress();
  openConversation();
  // The queue has leased what it dealt.
  if (shown()?.dataset.dealt === "false") hold();
  watch();
}

function drawProgress() {
  const round = document.querySelector(".round");
  const reachable = session.labelled + Number(byId("queue").dataset.waiting);
  const goal = Math.min(reachable, (Math.floor(session.labelled / ROUND) + 1) * ROUND);
  round.hidden = goal === 0;
  Object.assign(round.firstElementChild, { max: goal || 1, value: session.labelled });
  round.lastElementChild.textContent = `${session.labelled} of ${goal} labelled`;
}

// Renews the lease while the page is in view, and looks for the end of a resampling.
function watch() {
  clearTimeout(timer);
  const answer = shown();
  if (!answer) return;
  const resampling = answer.dataset.status === "resampling";
  const look = async () => {
    if (!document.hidden && !busy) await (resampling ? followResampling() : hold());
    watch();
  };
  timer = setTimeout(look, resampling ? POLL_MS : Math.min(answer.dataset.lease / 3, 60000));
}

async function hold() {
  const answer = shown();
  if (!answer) return;
  const reply = await call("/queue/hold", { answer_id: shownId() }).catch(() => null);
  if (reply && answer === shown()) byId("held").hidden = reply.held;
}

// Shows the answer anew, if `field` of it has changed. Gives it then.
async function refresh(field) {
  const answer = shown();
  const page = await load(answer.dataset.href).catch(() => null);
  const fresh = page?.getElementById("answer");
  if (!fresh || answer !== shown() || fresh.dataset[field] === answer.dataset[field]) return null;
  // A label that slipped in with some other change has not been pointed out yet.
  if (field !== "seen") fresh.dataset.seen = answer.dataset.seen;
  const step = currentStep()?.id;
  answer.replaceWith(fresh);
  setCurrent(byId(step));
  drawMistake();
  return fresh;
}

async function followResampling() {
  const status = (await refresh("status"))?.dataset.status;
  if (status) say(status === "resampling" ? "Resampling…" : "Resampling has ended.");
}

function explain(failure, error, href = shown()?.dataset.href ?? queueHref()) {
  if (error.status !== 401) return warn(`${failure}: ${error.message}.`);
  const link = Object.assign(document.createElement("a"), { href, textContent: "Sign in again" });
  warn(`${failure}: ${error.message}. Your notes are kept. `, link);
}

// One request at a time.
async function alone(failure, work) {
  if (busy) return;
  busy = true;
  warn();
  byId("main").setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    undosAsked = 0;
    explain(failure, error);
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
    if (error.status === 404 && url !== queueHref()) return moveTo(queueHref(), NOT_UNDONE.gone);
    shown()?.remove();
    arrive();
    explain("That was saved, but the next page did not load, so reload it", error, url);
  }
}

// A key that was meant for an answer which nobody has seen is refused, in plain sight.
function onAnswer(failure, work) {
  if (!shown() && !busy) return say("There is no answer here.");
  if (busy || document.body.matches(".unseen")) {
    return warn("That key came before you could see the next answer, and did nothing.");
  }
  return alone(failure, async () => {
    try {
      await work(shown().dataset.href, shownId());
    } catch (error) {
      if (error.status !== 404) throw error;
      await moveTo(queueHref(), "That answer is no longer stored.");
    }
  });
}

// A step is noted before its request goes out, so that it can be undone whatever became of that.
// Trying again after a lost reply adds to the same step.
async function attempt(kind, href, id, url, body) {
  let step = session.steps.at(-1);
  if (!step || step.confirmed || step.id !== id || step.kind !== kind) {
    session.steps.push((step = { kind, href, id, actions: [] }));
  }
  step.actions.push(body.action);
  saveSession();
  try {
    await call(url, body);
    step.confirmed = true;
  } catch (error) {
    if (error.isRefusal) step.actions.pop();
    if (!step.actions.length) session.steps.pop();
    throw error;
  } finally {
    saveSession();
  }
  return step;
}

function label(correct) {
  return onAnswer("The label was not confirmed, so give it again", async (href, id) => {
    const notes = draftOf(id);
    const body = {
      ...notes,
      ...(correct && { step: null, turns_ago: 0, category: null }),
      answer_id: id,
      correct,
      reviewer: byId("reviewer").value.trim() || null,
      seen: Number(shown().dataset.seen),
      action: crypto.getRandomValues(new Uint32Array(4)).join("-"),
    };
    try {
      (await attempt("label", href, id, "/queue/label", body)).notes = notes;
    } catch (error) {
      if (error.status !== 409) throw error;
      await refresh("seen");
      return warn(`${error.message}. Yours is not saved. Give it again to add your vote, or skip.`);
    }
    session.labelled += 1;
    setDraft(id, {});
    const question = document.querySelector("#question .said")?.textContent.trim().slice(0, 120);
    await moveTo(queueHref(), `Marked ${correct ? "correct" : "incorrect"}: “${question ?? id}”`);
  });
}

function skip() {
  return onAnswer("Not skipped", async (href, id) => {
    await attempt("skip", href, id, "/queue/skip", { answer_id: id });
    await moveTo(queueHref(), "Skipped.");
  });
}

async function takeBack(step) {
  if (step.kind === "skip") return call("/queue/unskip", { answer_id: step.id }).then(() => "undone");
  for (const action of step.actions.toReversed()) {
    const confirmed = Boolean(step.confirmed) && action === step.actions.at(-1);
    const { outcome } = await call("/queue/undo", { answer_id: step.id, action, confirmed });
    if (outcome !== "undone") return outcome;
  }
  return "undone";
}

// An early undo can only mean the step that is under way, so it waits for its turn.
function undo() {
  if (busy) return (undosAsked += 1);
  const step = session.steps.at(-1);
  if (!step) {
    undosAsked = 0;
    return say("There is nothing to undo.");
  }
  return alone("Not undone", async () => {
    const outcome = await takeBack(step);
    session.steps.pop();
    if (step.notes) session.labelled -= 1;
    saveSession();
    if (outcome !== "undone") return say(NOT_UNDONE[outcome]);
    if (step.notes) setDraft(step.id, step.notes);
    await moveTo(step.href, "Undone.");
  });
}

function unskip() {
  return alone("Not brought back", async () => {
    await call("/queue/unskip", {});
    await moveTo(queueHref(), "Brought back.");
  });
}

function resample() {
  if (!byId("resample")) return say("This answer cannot be resampled now.");
  return onAnswer("Not resampled", async () => {
    await call(byId("resample").dataset.href, {});
    say("Resampling…");
    await followResampling();
    watch();
  });
}

addEventListener("beforeunload", (event) => busy && event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || hold());
arrive();
