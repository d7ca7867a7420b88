// Steps through stored decodings side by side. Stored text only ever becomes text nodes.
"use strict";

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

function commit(position, token, probability) {
  const what = token === "·" ? "masked again" : `= ${JSON.stringify(token)}`;
  return `blank ${position + 1} ${what}, probability ${probability.toFixed(3)}`;
}

// The state of one decoding after `done` steps.
function board(decoding, done) {
  const frames = decoding.frames.filter((frame) => frame.step < done);
  const last = frames.at(-1);
  const rows = Object.assign([], ...frames.map((frame) => frame.rows)).slice(0, last.height);
  const current = last.step === done - 1;
  const wrong = decoding.first_wrong && decoding.first_wrong.step < done ? decoding.first_wrong : null;
  const classOf = (unit) => (wrong && unit === wrong.unit ? "wrong" : current && last.changed.includes(unit) ? "new" : "");
  const notes = [`Step ${done}: ${(current && last.events.map((event) => commit(...event)).join("; ")) || "nothing written"}.`];
  if (wrong) {
    const early = wrong.premature ? ", while something that it depends on was masked" : "";
    notes.push(`First wrong commit, at step ${wrong.step + 1}: ${commit(wrong.position, wrong.token, wrong.probability)}${early}.`);
  }
  const title = element("h4", "", `${decoding.decoder}: ${decoding.solved ? "solved" : "not solved"}`);
  return element("div", "board", title, picture(rows, classOf), ...notes.map((note) => element("p", "note", note)));
}

for (const root of document.querySelectorAll(".replay")) {
  const replays = JSON.parse(root.querySelector("script").textContent);
  const [choice, slider, boards] = ["select", "input", ".boards"].map((query) => root.querySelector(query));
  const button = (action) => root.querySelector(`[data-action=${action}]`);
  const firstWrong = () => replays[choice.selectedIndex].decodings[0].first_wrong;
  let timer = null;

  const show = (done) => {
    const replay = replays[choice.selectedIndex];
    slider.value = done;
    const reference = element("div", "board", element("h4", "", "a right answer"), picture(replay.reference, () => ""));
    boards.replaceChildren(...replay.decodings.map((decoding) => board(decoding, slider.valueAsNumber)), reference);
  };
  const pause = () => {
    timer = clearInterval(timer);
    button("play").textContent = "Play";
  };
  const go = (done) => {
    pause();
    show(done);
  };
  const open = () => {
    slider.max = Math.max(...replays[choice.selectedIndex].decodings.map(({ frames }) => frames.at(-1).step + 1));
    button("wrong").disabled = !firstWrong();
    go(firstWrong() ? firstWrong().step + 1 : slider.max);
  };

  for (const { run, id, stratum, difficulty, decodings } of replays) {
    const kind = decodings[0].solved ? "solved" : decodings.at(-1).solved ? "trajectory failure" : "representation failure";
    choice.append(element("option", "", `${run}: problem ${id}, stratum ${stratum}, difficulty ${difficulty}, ${kind}`));
  }
  choice.onchange = open;
  slider.oninput = () => go(slider.valueAsNumber);
  button("back").onclick = () => go(slider.valueAsNumber - 1);
  button("on").onclick = () => go(slider.valueAsNumber + 1);
  button("wrong").onclick = () => go(firstWrong().step + 1);
  button("play").onclick = () => {
    if (timer) return pause();
    if (slider.value === slider.max) show(0);
    button("play").textContent = "Pause";
    const next = () => (slider.value === slider.max ? pause() : show(slider.valueAsNumber + 1));
    timer = setInterval(next, Math.min(400, 12000 / slider.max));
  };
  open();
}
