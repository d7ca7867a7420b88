// Steps through stored decodings side by side. Stored text only ever becomes text nodes.
// Steps count from 0, as in the tables and files; step -1 is the start.
"use strict";

const MASK = "·";
const MOST_EVENTS = 5; // that a note spells out

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function picture(rows, classOf) {
  const cell = ([text, unit]) => (unit === null ? text : element("span", `unit ${classOf(unit)}`, text));
  return element("pre", "", ...rows.flatMap((row) => [...row.map(cell), "\n"]));
}

function commit(blank, token, probability, before = MASK) {
  const [now, then] = [token, before].map((text) => JSON.stringify(text));
  const what = token === MASK ? `loses its ${then}` : before === MASK ? `gets ${now}` : `changes from ${then} to ${now}`;
  return `${blank} ${what}, with probability ${probability.toFixed(3)}`;
}

// Names a position. One that has a line of the picture to itself, as a program's variable has, is named by that line.
function namesOf({ reference, decodings }) {
  const names = {};
  for (const { events, changed } of decodings.flatMap(({ frames }) => frames)) {
    const row = events.length === 1 && changed.length === 1 && reference.find((cells) => cells.length === 2 && cells[1][1] === changed[0]);
    if (row && row[0][1] === null) names[events[0][0]] = `the blank after "${row[0][0].trim()}"`;
  }
  return (position) => names[position] ?? `blank ${position}`;
}

// Gives each event the token that it replaces, and each frame its attempt and the units that it rewrites.
// A frame that takes back all that was written rejects the attempt.
function addHistory(decoding) {
  const tokens = {};
  const written = new Set();
  let attempt = 1;
  for (const frame of decoding.frames) {
    frame.events = frame.events.map(([position, token, probability]) => {
      const before = tokens[position] ?? MASK;
      tokens[position] = token;
      return [position, token, probability, before];
    });
    const revises = frame.events.some((event) => event[3] !== MASK);
    frame.rewritten = revises ? frame.changed.filter((unit) => written.has(unit)) : [];
    frame.changed.forEach((unit) => written.add(unit));
    frame.rejects = revises && Object.values(tokens).every((token) => token === MASK);
    frame.attempt = frame.rejects ? attempt++ : attempt;
  }
  decoding.attempts = attempt;
}

// The state of one decoding after that step.
function board(decoding, step, nameOf) {
  const frames = decoding.frames.filter((frame) => frame.step <= step);
  const last = frames.at(-1);
  const rejects = last.rejects && last.step === step;
  const drawn = rejects ? frames.slice(0, -1) : frames; // the rejected answer stays in view for that step
  const rows = Object.assign([], ...drawn.map((frame) => frame.rows)).slice(0, drawn.at(-1).height);
  const { events, changed, rewritten } = last.step === step ? last : { events: [], changed: [], rewritten: [] };
  const wrong = decoding.first_wrong && decoding.first_wrong.step <= step ? decoding.first_wrong : null;
  const classOf = (unit) => (wrong?.unit === unit ? "wrong" : rewritten.includes(unit) ? (rejects ? "rejected" : "changed") : changed.includes(unit) ? "new" : "");
  const told = events.slice(0, MOST_EVENTS).map(([position, ...rest]) => commit(nameOf(position), ...rest));
  if (events.length > MOST_EVENTS) told.push(`and ${events.length - MOST_EVENTS} more`);
  const what = rejects ? "the model rejects this answer" : told.join("; ") || "nothing written";
  const attempt = decoding.attempts > 1 ? `, attempt ${last.attempt} of ${decoding.attempts}` : "";
  const notes = [step < 0 ? "The start." : `Step ${step}${attempt}: ${what}.`];
  if (wrong) {
    const early = wrong.premature ? ", before something that it depends on was settled" : "";
    notes.push(`The first mistake that stays is at step ${wrong.step}: ${commit(nameOf(wrong.position), wrong.token, wrong.probability)}${early}.`);
  }
  const title = element("h4", "", element("code", "", decoding.decoder), `: ${decoding.solved ? "solved" : "not solved"} in the end`);
  return element("div", "board", title, picture(rows, classOf), ...notes.map((note) => element("p", "note", note)));
}

for (const root of document.querySelectorAll(".replay")) {
  const replays = JSON.parse(root.querySelector("script").textContent);
  replays.forEach((replay) => replay.decodings.forEach(addHistory));
  const [choice, slider, boards, chosen] = ["select", "input", ".boards", ".chosen"].map((query) => root.querySelector(query));
  const button = (action) => root.querySelector(`[data-action=${action}]`);
  const current = () => replays[choice.selectedIndex];
  const firstWrong = () => current().decodings[0].first_wrong;
  const changesOfMind = () =>
    current().decodings.flatMap(({ frames }) => frames.filter((frame) => frame.rewritten.length).map((frame) => frame.step)).sort((a, b) => a - b);
  let timer = null;

  const show = (step) => {
    slider.value = step;
    const missed = firstWrong() && firstWrong().step <= slider.valueAsNumber ? firstWrong().unit : null;
    const answer = picture(current().reference, (unit) => (unit === missed ? "right" : ""));
    const reference = element("div", "board", element("h4", "", "a right answer"), answer);
    boards.replaceChildren(...current().decodings.map((decoding) => board(decoding, slider.valueAsNumber, namesOf(current()))), reference);
  };
  const pause = () => {
    timer = clearInterval(timer);
    button("play").textContent = "Play";
  };
  const go = (step) => {
    pause();
    show(step);
  };
  const open = () => {
    const { run, id, difficulty, decodings } = current();
    chosen.textContent = `${run}: problem ${id}, of difficulty ${difficulty}.`;
    slider.max = Math.max(...decodings.map(({ frames }) => frames.at(-1).step));
    button("wrong").disabled = !firstWrong();
    button("change").hidden = !changesOfMind().length;
    go(firstWrong()?.step ?? changesOfMind()[0] ?? slider.max);
  };

  for (const { run, id, decodings } of replays) {
    const kind = decodings[0].solved ? "Solved" : decodings.at(-1).solved ? "Wrong, but the oracle solves it" : "Wrong, even by the oracle";
    if (choice.lastChild?.label !== kind) choice.append(Object.assign(element("optgroup", ""), { label: kind }));
    choice.lastChild.append(element("option", "", `Problem ${id}, ${run}`));
  }
  choice.onchange = open;
  slider.oninput = () => go(slider.valueAsNumber);
  button("back").onclick = () => go(slider.valueAsNumber - 1);
  button("on").onclick = () => go(slider.valueAsNumber + 1);
  button("wrong").onclick = () => go(firstWrong().step);
  button("change").onclick = () => go(changesOfMind().find((step) => step > slider.valueAsNumber) ?? changesOfMind()[0]);
  button("play").onclick = () => {
    if (timer) return pause();
    if (slider.value === slider.max) show(-1);
    button("play").textContent = "Pause";
    const next = () => (slider.value === slider.max ? pause() : show(slider.valueAsNumber + 1));
    timer = setInterval(next, Math.min(400, 12000 / (Number(slider.max) + 1)));
  };
  addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const { top, bottom } = root.getBoundingClientRect();
    if (by && top < innerHeight && bottom > 0 && !event.target.matches("input, select, .scroll")) go(slider.valueAsNumber + by);
  });
  open();
  addEventListener("pageshow", open); // after Back, a browser may have restored the menu without a word
}

// A table that is wider than the screen says so.
const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) target.nextElementSibling.hidden = target.scrollWidth <= target.clientWidth;
});
document.querySelectorAll(".scroll").forEach((table) => widths.observe(table));

// On a phone, many findings fit the first screen only as a line each. A tap opens one.
const findings = document.querySelectorAll(".finding");
if (innerWidth < 800 && findings.length > 3) findings.forEach((finding) => (finding.open = false));
