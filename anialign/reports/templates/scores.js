// Ties each clip's curves to its player: they show where it is, and a click on one goes to that frame.
const CURVE_WIDTH = 200;

for (const explained of document.querySelectorAll(".explained")) {
  const player = explained.querySelector("clip-player"), last = player.videos[0].dataset.frames - 1;
  player.addEventListener("frame", ({ detail }) => {
    for (const playhead of explained.querySelectorAll(".playhead")) {
      playhead.setAttribute("transform", `translate(${CURVE_WIDTH * detail.frames[0] / last})`);
    }
  });
  for (const button of explained.querySelectorAll("[data-frame]")) button.onclick = () => player.seek(Number(button.dataset.frame));
  for (const curve of explained.querySelectorAll(".plot")) {
    curve.onclick = ({ clientX, clientY }) => {
      const { x } = new DOMPoint(clientX, clientY).matrixTransform(curve.getScreenCTM().inverse());
      player.seek(Math.min(Math.max(Math.round(x / CURVE_WIDTH * last), 0), last));
    };
  }
}
