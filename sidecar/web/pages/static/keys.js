// What each key and button does.
"use strict";

const KEYS = {
  c: "correct", x: "incorrect", s: "skip", u: "undo", r: "resample", t: "trace",
  j: "next", k: "previous", w: "pick", o: "unfoldStep", e: "unfold", b: "back",
  m: "comment", l: "trueLabel", n: "reviewer", "?": "help",
};

// Each is given the button, if one was pressed.
const ACTIONS = {
  correct: () => label(true),
  incorrect: () => label(false),
  skip,
  undo,
  unskip,
  resample,
  trace: () => (byId("trace") ? byId("trace").click() : say("This answer has no trace link.")),
  next: () => moveBy(1),
  previous: () => moveBy(-1),
  pick: (button) => pick(button?.closest(".step") ?? currentStep()),
  category: chooseCategory,
  unfoldStep: () => unfold(currentStep()),
  unfold: () => unfold(document.querySelector(".transcript")),
  back: goBack,
  notes: () => showNotes(byId("notes").hidden),
  comment: () => typeInto("comment"),
  trueLabel: () => typeInto("true-label"),
  reviewer: () => typeInto("reviewer"),
  help: () => (byId("help").open ? byId("help").close() : byId("help").showModal()),
};

addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  // The second click of a double click would land on the next answer.
  if (button && event.detail < 2) ACTIONS[button.dataset.action](button);
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.closest(".notes")) {
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    return;
  }
  // On a layout with another alphabet, the key in the same place does the same.
  const isLatin = event.key.charCodeAt(0) < 128;
  const key = (isLatin ? event.key : event.code.replace(/Key|Digit/, "")).toLowerCase();
  const category = /^[1-9]$/.test(key) && document.querySelectorAll("[data-category]")[key - 1];
  const action = category ? "category" : KEYS[key];
  if (!action || !byId("shortcuts").checked || (byId("help").open && action !== "help")) return;
  event.preventDefault();
  if (!event.repeat || action === "next" || action === "previous") ACTIONS[action](category || null);
});
