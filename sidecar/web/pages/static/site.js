// Runs before the page is drawn, so that a chosen theme does not flash.
"use strict";

// Storage throws in some privacy modes; the pages then work without remembering.
function recall(store, key) {
  try {
    return JSON.parse(window[store].getItem(`sidecar.${key}`));
  } catch {
    return null;
  }
}

function remember(store, key, value) {
  try {
    window[store].setItem(`sidecar.${key}`, JSON.stringify(value));
  } catch {}
}

document.documentElement.dataset.theme = recall("localStorage", "theme") ?? "";

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = wanted === system ? "" : wanted;
  remember("localStorage", "theme", root.dataset.theme);
}

function closePickers(except) {
  for (const picker of document.querySelectorAll(".picker[open]")) {
    if (!picker.contains(except)) picker.open = false;
  }
}

addEventListener("click", (event) => {
  if (event.target.closest("#theme")) switchTheme();
  closePickers(event.target);
});
addEventListener("keydown", (event) => event.key === "Escape" && closePickers(null));

// The next person at this browser is somebody else. Other tabs notice, and start anew.
const SIGNED_OUT = "signed out";
addEventListener("submit", (event) => {
  if (event.target.id !== "sign-out") return;
  remember("localStorage", "reviewer", "");
  remember("localStorage", "desk", SIGNED_OUT);
  remember("sessionStorage", "session", null);
});
addEventListener("storage", (event) => {
  if (event.key !== "sidecar.desk" || recall("localStorage", "desk") !== SIGNED_OUT) return;
  remember("sessionStorage", "session", null);
  location.assign("/sign-in");
});
