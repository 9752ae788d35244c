// Numbers, times and elements. What came from the user's files is set as text, never as markup.
"use strict";

// A name, its milliseconds, and how many of it a duration must have to be told in it.
const DURATION_UNITS = [["days", 864e5, 4], ["hours", 36e5, 2], ["min", 6e4, 2], ["s", 1e3, 1], ["ms", 1, 0]];

const byId = (id) => document.getElementById(id);
const counting = (length, first) => Array.from({ length }, (_, place) => first + place);
const clamped = (number, low, high) => Math.max(low, Math.min(number, high));

const whole = (number) => Math.round(number).toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number, digits) => (number === null ? "–" : String(Number(number.toPrecision(digits))));
const timesUsual = (ratio) => (ratio ? `${ratio < 100 ? ratio.toFixed(1) : whole(ratio)}×` : "–");
const decayName = (flag) => flag.replace(/^--/, "").replace(/^beta/, "β");

// For Plotly too, which would show a number of milliseconds in the viewer's own time zone.
function timeText(time, axis) {
  if (!axis.dates) return String(time);
  const micros = Math.round((time - Math.floor(time)) * 1000);
  const date = new Date(Math.floor(time) + Math.floor(micros / 1000));
  const text = date.toISOString().replace("T", " ").replace("Z", String(micros % 1000).padStart(3, "0"));
  return text.replace(/\.?0*$/, "");
}

// The reverse, for the ends of a range that Plotly gives.
function timeOf(place, axis) {
  if (!axis.dates) return place;
  const [day, clock = "0"] = place.split(" ");
  const [hours, minutes = 0, seconds = 0] = clock.split(":").map(Number);
  return Date.parse(day) + ((hours * 60 + minutes) * 60 + seconds) * 1000;
}

function durationText(length, axis) {
  if (!axis.dates) return rounded(length, 6);
  const [name, size] = DURATION_UNITS.find(([, size, fewest]) => length >= fewest * size);
  return `${rounded(length / size, 3)} ${name}`;
}

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A long name wraps after its separators.
const nameElement = (name) =>
  make("span", { className: "name" }, ...name.split(/(?<=[/_.:])/).flatMap((part) => [part, make("wbr")]));

function press(buttons, chosen) {
  for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
}

// Each cell carries its column's name, which a narrow screen shows in place of the head.
function fillTable(table, names, rows) {
  const head = make("tr", {}, ...names.map((name) => make("th", {}, name)));
  for (const row of rows) names.forEach((name, place) => (row.cells[place].dataset.name = name));
  table.replaceChildren(make("thead", {}, head), make("tbody", {}, ...rows));
  table.hidden = !rows.length;
}

const tableRow = (cells, properties = {}) =>
  make("tr", properties, ...cells.map((cell) => make("td", {}, cell)));
