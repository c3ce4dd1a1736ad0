// The page has one request under way at a time, and repeats it until the server replies. The server takes a repeat
// of a write as the same write.

const SLOW_MS = 2500, REPLY_MS = 10_000, RETRY_MS = 3000;

/** The server has said no, so nothing has changed and a retry would not help. The message is a key of texts.js. */
class Refusal extends Error {}

export async function ask(action, body) {
  const response = await fetch(`api/${action}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, automated: navigator.webdriver }),
    signal: AbortSignal.timeout(REPLY_MS),
  });
  if (response.ok) return response.json();
  if (response.status === 403) throw new Refusal("refused");
  if (![409, 422].includes(response.status)) throw new Error(`${action}: ${response.status}`);
  const { detail } = await response.json();
  throw new Refusal(typeof detail === "string" ? detail : "refused");
}

export class Requests {
  #current = null;
  /** This is the key of the text that says what is wrong, or null. */
  trouble = null;
  /** While a retry is waiting, this starts it at once. */
  retry = null;

  constructor(onChange) {
    this.onChange = onChange;
  }

  get busy() { return Boolean(this.#current); }
  get writing() { return Boolean(this.#current?.writes); }

  /** Resolve to the result of `work`, or to null if it is refused or a later request takes its place. */
  async run(work, { writes = false } = {}) {
    if (this.writing) return null;
    const request = this.#current = { writes };
    const report = (trouble, retry = null) => {
      if (this.#current !== request) return;
      Object.assign(this, { trouble, retry });
      this.onChange();
    };
    const finish = (result, trouble) => {
      if (this.#current !== request) return null;
      Object.assign(this, { trouble, retry: null });
      this.#current = null;
      this.onChange();
      return result;
    };
    report(null);
    setTimeout(() => this.trouble || report("slow"), SLOW_MS);
    while (this.#current === request) {
      try {
        return finish(await work(), null);
      } catch (error) {
        if (error instanceof Refusal) return finish(null, error.message);
        await new Promise(retry => {
          report(writes ? "unconfirmed" : "unreachable", retry);
          setTimeout(retry, RETRY_MS);
        });
      }
    }
    return null;
  }
}
