// A screen is the server's account of one item. Its files are fetched whole, so it shows at once and seeks anywhere.

import { $, make } from "./elements.js";
import { text } from "./texts.js";

// The server may have to convert a clip first.
const DOWNLOAD_MS = 120_000;
const UNREADABLE = 415;

async function download(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(DOWNLOAD_MS) });
  if (response.status === UNREADABLE) return null;
  if (!response.ok) throw new Error(`${address}: ${response.status}`);
  return response.blob();
}

/** Return the screen with files in place of addresses. If any clip is unreadable, it has no clips. */
export async function withFiles(screen) {
  if (!screen.item) return screen;
  const [images, clips] = await Promise.all([
    Promise.all(Object.entries(screen.images).map(async ([name, address]) => [name, await download(address)])),
    Promise.all(screen.clips.map(async clip => {
      const [file, poster] = await Promise.all([clip.url, clip.poster].map(download));
      return { ...clip, file, poster };
    })),
  ]);
  const readable = clips.every(clip => clip.file && clip.poster);
  return { ...screen, images: Object.fromEntries(images.filter(([, file]) => file)), clips: readable ? clips : [] };
}

const addresses = new Map();

/** Return a function that gives addresses to files. The addresses that this part of the page had before are freed. */
export function addressesFor(part) {
  addresses.get(part)?.forEach(URL.revokeObjectURL);
  const given = [];
  addresses.set(part, given);
  return file => given[given.push(URL.createObjectURL(file)) - 1];
}

// Slow motion lasts from one item to the next.
let speed = 1;

/** Put a screen's prompt, key frames and clips on the page. Return the clips' player, if there are clips. */
export function showMedia({ prompt = "", images = {}, clips = [] }) {
  const address = addressesFor("screen");
  const stills = Object.entries(images).map(([name, file]) =>
    make("figure", {}, make("img", { src: address(file), name }), make("figcaption", {})));
  const figures = clips.map(({ file, poster, fps, frames }, place) => {
    const video = make("video", { poster: address(poster) });
    Object.assign(video.dataset, { src: address(file), fps, frames });
    const caption = make("figcaption", {}, clips.length > 1 && make("b", {}, `${place + 1}`), make("span", {}));
    return make("figure", {}, video, caption);
  });
  const player = figures.length ? make("clip-player", {}, ...figures) : null;
  for (const name of ["fit", "autoplay"]) player?.setAttribute(name, "");
  $("prompt").textContent = prompt;
  $("key-frames").replaceChildren(...stills.length ? [make("clip-player", {}, ...stills)] : []);
  speed = $("stage").querySelector("clip-player")?.speed ?? speed;
  $("stage").replaceChildren(player ?? "");
  if (player) player.speed = speed;
  labelMedia();
  return player;
}

export function labelMedia() {
  for (const image of $("key-frames").querySelectorAll("img")) image.alt = image.nextSibling.textContent = text(image.name);
  for (const player of document.querySelectorAll("clip-player")) player.lang = document.documentElement.lang;
}
