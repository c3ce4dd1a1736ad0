// Plays some <video> elements in step: they start together, and again when all have ended. Each has `data-fps`.
class Lockstep {
  constructor(clips, onChange = () => {}) {
    Object.assign(this, {clips: [...clips], onChange, playing: false});
    for (const clip of this.clips) {
      clip.onended = () => this.playing && this.clips.every(each => each.ended) && this.restart();
    }
  }
  restart() {
    for (const clip of this.clips) clip.currentTime = 0;
    this.play();
  }
  play() {
    this.playing = true;
    for (const clip of this.clips) clip.play().catch(() => {});
    this.onChange(null);
  }
  pause() {
    this.playing = false;
    for (const clip of this.clips) clip.pause();
  }
  toggle() {
    if (this.playing) this.step(0); else this.clips.some(clip => clip.ended) ? this.restart() : this.play();
  }
  // The longest clip sets the pace. The middle of a frame is asked for, since its edge may round to the one before.
  step(frames) {
    this.pause();
    const lead = this.clips.reduce((longest, clip) => clip.duration > longest.duration ? clip : longest);
    const fps = Number(lead.dataset.fps), count = Math.round(lead.duration * fps);
    if (!count) return;
    const frame = (Math.min(Math.floor(lead.currentTime * fps), count - 1) + frames + count) % count;
    for (const clip of this.clips) clip.currentTime = (frame + 0.5) / fps;
    this.onChange(`${frame + 1} / ${count}`);
  }
}
