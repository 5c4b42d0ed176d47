// Moves about in the conversation: to a step, to where a value came from, and back.
"use strict";

const byId = (id) => document.getElementById(id);
const shown = () => byId("answer");
// As JSON, since HTML would change the line breaks in an id.
const shownId = () => JSON.parse(shown().dataset.id);
const say = (text) => (byId("said").textContent = text);
const currentStep = () => document.querySelector(".step.current");

let cameFrom = null;

function setCurrent(step) {
  currentStep()?.classList.remove("current");
  step?.classList.add("current");
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return top >= 0 && bottom <= byId("dock").getBoundingClientRect().top;
}

function bringIntoView(element) {
  // Not every browser opens a closed section to show what is in it.
  for (let part = element; (part = part.parentElement?.closest("details")); ) part.open = true;
  if (isInView(element)) return;
  const fits = element.offsetHeight < innerHeight * 0.6;
  const words = fits ? null : element.querySelector("mark.quoted");
  if (words) return bringIntoView(words);
  element.scrollIntoView({ block: fits ? "center" : "start" });
}

function reveal(element) {
  if (!element) return;
  setCurrent(element.closest(".step") ?? element.querySelector(".step"));
  bringIntoView(element);
}

function openConversation() {
  setCameFrom(null);
  if (!shown()) return;
  reveal(byId(location.hash.slice(1))?.closest(".step, .turn") ?? byId(shown().dataset.opensAt));
}

function moveBy(count) {
  const steps = [...document.querySelectorAll(".step")];
  const step = steps[steps.indexOf(currentStep()) + count];
  if (!step) return;
  setCurrent(step);
  step.scrollIntoView({ block: step.offsetHeight < innerHeight * 0.6 ? "nearest" : "start" });
}

function unfold(within) {
  const folds = [...(within?.querySelectorAll("details") ?? [])];
  const open = folds.some((fold) => !fold.open);
  for (const fold of folds) fold.open = open;
  if (currentStep()) bringIntoView(currentStep());
}

function setCameFrom(link) {
  cameFrom = link;
  byId("back").hidden = !link;
  document.querySelector(".sought")?.classList.remove("sought");
}

function goBack() {
  const link = cameFrom;
  setCameFrom(null);
  reveal(link);
  link?.focus({ preventScroll: true });
}

addEventListener("click", (event) => {
  const link = event.target.closest("#answer a[href^='#']");
  if (!link) return event.target.closest(".step") && setCurrent(event.target.closest(".step"));
  // The address is replaced with each answer, so a jump must leave nothing in the history.
  event.preventDefault();
  const target = byId(link.hash.slice(1));
  setCameFrom(link.matches(".value") ? link : null);
  if (cameFrom) target?.classList.add("sought");
  reveal(target);
});
