"use strict";
const byId = (id) => document.getElementById(id);
// Callers come before their callees, and the first frame is the root.
const frames = [...byId("frames").children].map((element) => ({
  element,
  name: element.lastElementChild.textContent,
  row: Number(element.getAttribute("y")),
  left: Number(element.dataset.left),
  weight: Number(element.dataset.weight),
}));

function zoom(target) {
  const percent = (weight) => (100 * weight) / (target.weight || 1) + "%";
  for (const { element, row, left, weight } of frames) {
    const overlaps = left < target.left + target.weight && left + weight > target.left;
    const ancestor = row < target.row;
    element.style.display = overlaps ? "" : "none";
    element.classList.toggle("ancestor", ancestor);
    element.setAttribute("x", ancestor ? "0%" : percent(left - target.left));
    element.setAttribute("width", ancestor ? "100%" : percent(weight));
  }
}

function search(text) {
  let matches = (name) => name.includes(text);
  try {
    const pattern = new RegExp(text, text === text.toLowerCase() ? "i" : "");
    matches = (name) => pattern.test(name);
  } catch {
    // Not a regular expression, so it is plain text.
  }
  let total = 0;
  let counted = 0; // up to here, so that a match under a match counts once
  for (const frame of frames) {
    const found = text !== "" && frame !== frames[0] && matches(frame.name);
    frame.element.classList.toggle("match", found);
    if (found && frame.left >= counted) {
      total += frame.weight;
      counted = frame.left + frame.weight;
    }
  }
  byId("found").textContent = text ? ((100 * total) / (frames[0].weight || 1)).toFixed(1) + "% match" : "";
}

const ask = () => search(prompt("Search for a regular expression") ?? "");

function reset() {
  zoom(frames[0]);
  search("");
}

for (const frame of frames) {
  frame.element.addEventListener("click", () => zoom(frame));
  frame.element.addEventListener("mouseenter", () => {
    byId("detail").textContent = frame.element.firstElementChild.textContent;
  });
}
byId("search").addEventListener("click", ask);
byId("reset").addEventListener("click", reset);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    reset();
  } else if (event.key === "/") {
    event.preventDefault();
    ask();
  }
});
