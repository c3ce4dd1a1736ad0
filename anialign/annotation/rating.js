const TEXTS = {
  en: {
    rate: "Rate", pick: "Pick", compare: "Compare", name: "Your name", named: "Type your name, then press Enter.",
    finished: "Nothing is left for you here. Thank you.", unsaved: "The server did not answer, so nothing was saved. Try again.",
    unreadable: "This clip cannot be read. Skip it.", progress: (done, left) => `${done} done, ${left} left`,
    back: "‹ frame (,)", pause: "pause (space)", on: "frame › (.)", undo: "undo (U)", skip: "skip (S)", save: "save (Enter)",
    best: "Which clip is best?", worst: "Which clip is worst?", better: "Which clip is better?",
    left: "left (1)", right: "right (2)", tie: "tie (T)",
    rateKeys: "A number rates and moves on; the last one saves. ↑ ↓ choose a row, and X leaves it empty.",
  },
  ja: {
    rate: "採点", pick: "選択", compare: "比較", name: "名前", named: "名前を入力して Enter を押してください。",
    finished: "残りはありません。ありがとうございました。", unsaved: "サーバーが応答しないため保存されていません。もう一度お試しください。",
    unreadable: "この動画は読み込めません。スキップしてください。", progress: (done, left) => `完了 ${done}、残り ${left}`,
    back: "‹ コマ (,)", pause: "一時停止 (space)", on: "コマ › (.)", undo: "取り消し (U)", skip: "スキップ (S)", save: "保存 (Enter)",
    best: "最も良い動画はどれですか？", worst: "最も悪い動画はどれですか？", better: "どちらが良いですか？",
    left: "左 (1)", right: "右 (2)", tie: "同等 (T)",
    rateKeys: "数字で採点して次の行へ進み、最後の行で保存します。↑ ↓ で行を選び、X で空欄にします。",
  },
};
const $ = id => document.getElementById(id);
const text = key => TEXTS[$("language").value][key];
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const button = (label, onclick, pressed = false) => make("button", {onclick, ariaPressed: pressed, tabIndex: -1}, label);

let mode = setup.modes[0], task = null, ahead = null, player = null, busy = false, given = {}, row = 0;

async function ask(action, more) {
  const body = JSON.stringify({mode, rater: $("rater").value, automated: navigator.webdriver, ...more});
  const response = await fetch(`api/${action}`, {method: "POST", headers: {"Content-Type": "application/json"}, body});
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Whole files in memory: the next item shows at once, and any frame can be sought.
async function loaded(next) {
  const local = async url => {
    const response = await fetch(url);
    return response.ok ? URL.createObjectURL(await response.blob()) : "";
  };
  if (!next.item) return next;
  const [image, ...urls] = await Promise.all([next.image && local(next.image), ...next.clips.map(clip => local(clip.url))]);
  return {...next, image, clips: next.clips.map((clip, place) => ({...clip, url: urls[place]}))};
}

// One request at a time, and the page moves on only when the server has confirmed it.
async function attempt(work) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  try { await work(); } catch { tell("unsaved"); } finally { document.body.ariaBusy = busy = false; }
}

function tell(key) {
  $("message").hidden = !key;
  $("message").textContent = key ? text(key) : "";
}

function show(next, progress = next.progress) {
  for (const url of task?.item ? [task.image, ...task.clips.map(clip => clip.url)] : []) URL.revokeObjectURL(url);
  [task, given, row] = [next, {}, 0];
  Object.assign($("bar"), {value: progress.done, max: progress.done + progress.left || 1});
  $("progress").textContent = text("progress")(progress.done, progress.left);
  $("work").hidden = !task.item;
  $("work").dataset.item = task.item ?? "";
  tell(!task.item ? "finished" : task.clips.length && task.clips.every(clip => clip.url) ? null : "unreadable");
  if (!task.item) return;
  $("prompt").textContent = task.prompt;
  Object.assign($("image"), {hidden: !task.image}, task.image && {src: task.image});
  const count = task.clips.length;
  $("clips").style = `--across: ${Math.ceil(Math.sqrt(count))}; --tall: ${count > 2 ? 34 : 68}vh`;
  $("clips").replaceChildren(...task.clips.map((clip, place) => {
    const video = make("video", {src: clip.url, muted: true, playsInline: true});
    video.dataset.fps = clip.fps;
    const onclick = () => mode === "pick" && choose(place);
    return make("figure", {onclick}, video, make("figcaption", {}, count > 1 ? place + 1 : ""));
  }));
  player = new Lockstep($("clips").querySelectorAll("video"), frame => $("frame").textContent = frame ?? "");
  player.restart();
  ahead = ask("next", {on_screen: [task.item]}).then(loaded).catch(() => null);
  draw();
}

const questions = () => setup.rubric.filter(([name]) =>
  !(name === "text_consistency" && !task.prompt) && !(/^(image|character)/.test(name) && !task.image));

function draw() {
  $("rater").placeholder = text("name");
  $("modes").replaceChildren(...setup.modes.map(name => button(text(name), () => start(name), name === mode)));
  if (!task?.item) return;
  const commands = {back: ",", pause: " ", on: ".", undo: "u", skip: "s", ...mode === "rate" && {save: "enter"}};
  $("controls").replaceChildren(...Object.entries(commands).map(([name, key]) => button(text(name), () => press(key))));
  $("keys").textContent = mode === "rate" ? text("rateKeys") : "";
  [...$("clips").children].forEach((figure, place) => figure.className = place === given.best ? "best" : "");
  const line = (title, guide, buttons, now) =>
    make("div", {className: now ? "now" : ""}, make("b", {}, title), " ", guide, make("span", {}, ...buttons));
  $("questions").replaceChildren(...{
    rate: () => questions().map(([name, texts], place) => {
      const {title, guide} = texts[$("language").value] ?? texts.en;
      const buttons = setup.steps.map((label, step) =>
        button(label, () => { row = place; choose(step); }, given[name] === step / (setup.steps.length - 1)));
      return line(title, guide, buttons, place === row);
    }),
    pick: () => [line(text("best" in given ? "worst" : "best"), "", task.clips.map((_, place) => button(place + 1, () => choose(place))), true)],
    compare: () => [line(text("better"), "", ["left", "tie", "right"].map(vote => button(text(vote), () => send({vote}))), true)],
  }[mode]());
}

function choose(place) {
  if (mode === "compare") return place < 2 && send({vote: place ? "right" : "left"});
  if (mode === "pick") {
    if (place >= task.clips.length) return;
    if (place === given.best) given = {};
    else if ("best" in given) return send({...given, worst: place});
    else given = {best: place};
  } else {
    if (place >= setup.steps.length) return;
    const [name] = questions()[row];
    if (place === null) delete given[name]; else given[name] = place / (setup.steps.length - 1);
    if (row === questions().length - 1) send(given); else row += 1;
  }
  draw();
}

const send = answer => attempt(async () => {
  const progress = await ask("answer", {item: task.item, given: answer});
  const next = await ahead;
  show(next?.item ? next : await loaded(await ask("next")), progress);
});

function start(name = mode) {
  if (!$("rater").value.trim()) { tell("named"); draw(); return $("rater").focus(); }
  Object.assign(localStorage, {rater: $("rater").value, language: $("language").value});
  document.activeElement.blur();
  attempt(async () => { mode = name; show(await loaded(await ask("next"))); draw(); });
}

function press(key) {
  if (key === "u") return attempt(async () => { const last = await ask("undo"); if (last.item) show(await loaded(last)); });
  if (!task?.item || busy) return false;
  const move = by => { row = Math.min(Math.max(row + by, 0), questions().length - 1); draw(); };
  const actions = {
    ",": () => player.step(-1), ".": () => player.step(1), " ": () => player.toggle(), s: () => send({}),
    ...mode === "rate" && {x: () => choose(null), enter: () => Object.keys(given).length && send(given), arrowup: () => move(-1), arrowdown: () => move(1)},
    ...mode === "compare" && {t: () => send({vote: "tie"})},
  };
  if (/^\d$/.test(key)) {
    const labelled = mode === "rate" ? setup.steps.indexOf(key) : -1;
    choose(labelled < 0 || setup.steps.some(label => label.includes(".")) ? (Number(key) + 9) % 10 : labelled);
  } else if (key in actions) actions[key]();
  else return false;
}

document.onkeydown = event => {
  if (event.target === $("rater") || event.ctrlKey || event.metaKey || event.altKey) return;
  // A key held down would answer item after item.
  if (event.repeat && !",.".includes(event.key)) return event.preventDefault();
  if (press(event.key.toLowerCase()) !== false) event.preventDefault();
};
$("rater").value = localStorage.rater ?? "";
$("language").value = localStorage.language ?? (navigator.language.startsWith("ja") ? "ja" : "en");
$("rater").onchange = () => start();
$("language").onchange = () => { localStorage.language = $("language").value; $("language").blur(); draw(); };
start();
