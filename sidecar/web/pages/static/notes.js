// What a reviewer says beside the verdict. It is kept with its answer until a label takes it.
"use strict";

const MOST_REMEMBERED = 200;
const FIELDS = { comment: "comment", true_label: "true-label" };
const desk = byId("dock").dataset.unnamed;

// What this tab has done and typed. It belongs to one reviewer, and goes when another comes.
const session = { desk, steps: [], drafts: [], labelled: 0 };
if (recall("sessionStorage", "session")?.desk === desk) {
  Object.assign(session, recall("sessionStorage", "session"));
}
if (![null, desk].includes(recall("localStorage", "desk"))) remember("localStorage", "reviewer", "");
remember("localStorage", "desk", desk);

function saveSession() {
  for (const list of [session.steps, session.drafts]) list.splice(0, list.length - MOST_REMEMBERED);
  remember("sessionStorage", "session", session);
}

// Only what the reviewer changed. The server keeps the rest of their earlier label.
const draftOf = (id) => session.drafts.find((each) => each.id === id)?.notes ?? {};

function setDraft(id, notes) {
  session.drafts = session.drafts.filter((each) => each.id !== id);
  if (Object.keys(notes).length) session.drafts.push({ id, notes });
  saveSession();
}

function notesShown() {
  const votes = new Map(Object.entries(JSON.parse(shown().dataset.votes)));
  const voter = (name) => name.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
  const name = voter(byId("reviewer").value);
  return { ...((name && votes.get(name)) || votes.get(voter(desk))), ...draftOf(shownId()) };
}

function change(notes) {
  if (!shown()) return;
  setDraft(shownId(), { ...draftOf(shownId()), ...notes });
  say("");
  drawMistake();
}

function drawNotes() {
  const notes = shown() ? notesShown() : {};
  for (const [name, id] of Object.entries(FIELDS)) byId(id).value = notes[name] ?? "";
  if (notes.comment || notes.true_label) showNotes(true);
  drawMistake();
}

function drawMistake() {
  const { step, turns_ago: turnsAgo, category } = shown() ? notesShown() : {};
  const turn = document.querySelector(`.turn[data-turns-ago="${turnsAgo ?? 0}"]`);
  const picked = turn?.querySelector(`[data-step="${step}"]`);
  for (const each of [...document.querySelectorAll(".step.picked"), picked].filter(Boolean)) {
    each.classList.toggle("picked", each === picked);
    each.querySelector(".pick").setAttribute("aria-pressed", each === picked);
  }
  let kind = category;
  for (const button of document.querySelectorAll("[data-category]")) {
    button.setAttribute("aria-pressed", button.dataset.category === category);
    if (button.dataset.category === category) kind = button.firstChild.textContent.trim();
  }
  const place = step != null && `Wrong at ${[turn?.dataset.name, `step ${step}`].filter(Boolean).join(", ")}`;
  byId("mistake").textContent = [place, kind].filter(Boolean).join(" · ");
  byId("mistake").hidden = !place && !kind;
}

function pick(step) {
  if (!step?.dataset.step) return say("Choose a numbered step, of this turn or an earlier one.");
  if (step.matches(".picked")) return change({ step: null, turns_ago: 0 });
  const turnsAgo = step.closest(".turn").dataset.turnsAgo;
  change({ step: Number(step.dataset.step), turns_ago: Number(turnsAgo) });
  showNotes(true);
  bringIntoView(step);
}

function chooseCategory(button) {
  const isChosen = button?.getAttribute("aria-pressed") === "true";
  if (button) change({ category: isChosen ? null : button.dataset.category });
}

function showNotes(open) {
  byId("notes").hidden = !open;
  document.querySelector("[data-action=notes]").setAttribute("aria-expanded", open);
}

function typeInto(field) {
  showNotes(true);
  byId(field).focus({ preventScroll: true });
}

for (const [name, id] of Object.entries(FIELDS)) {
  byId(id).addEventListener("input", () => change({ [name]: byId(id).value.trim() || null }));
}
for (const [field, property] of [["reviewer", "value"], ["shortcuts", "checked"]]) {
  const input = byId(field);
  input[property] = recall("localStorage", field) ?? input[property];
  input.addEventListener("input", () => remember("localStorage", field, input[property]));
}
byId("reviewer").addEventListener("change", drawNotes);
