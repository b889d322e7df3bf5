// The socket to the daemon. It sends a frame only when asked, so a hidden or busy page costs it nothing.

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 3000;
const PATIENCE_MS = 60_000;
const REST_FOR_EACH_MS_OF_WORK = 8;
const LONGEST_REST_MS = 800;

export class Connection {
  #page;
  #socket;
  #watchdog;
  #retry = FIRST_RETRY_MS;

  /** `page` has `view()`, `take(message)` and `cutOff()`. */
  constructor(page) {
    this.#page = page;
    this.#open();
  }

  ask() {
    if (this.#socket.readyState !== WebSocket.OPEN) return;
    this.#socket.send(JSON.stringify(this.#page.view()));
    this.#expectAnswer();
  }

  #open() {
    this.#socket = new WebSocket(new URL("live", location.href).href.replace(/^http/, "ws"));
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onopen = () => this.ask();
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#socket.onclose = () => this.#reopen();
    this.#expectAnswer();
  }

  #expectAnswer() {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => this.#reopen(), PATIENCE_MS);
  }

  #receive(data) {
    const began = performance.now();
    clearTimeout(this.#watchdog);
    this.#retry = FIRST_RETRY_MS;
    // A hidden page gets no animation frame. The timer that it sets runs once the frame is painted.
    requestAnimationFrame(() =>
      setTimeout(() => {
        setTimeout(() => this.ask(), Math.min(REST_FOR_EACH_MS_OF_WORK * (performance.now() - began), LONGEST_REST_MS));
      }),
    );
    this.#page.take(JSON.parse(new TextDecoder().decode(data)));
  }

  #reopen() {
    clearTimeout(this.#watchdog);
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.#page.cutOff();
    setTimeout(async () => {
      // A socket is not told why it was refused.
      const answer = await fetch("./", { method: "HEAD", signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
      if (answer?.status === 401) location.reload();
      else this.#open();
    }, this.#retry);
    this.#retry = Math.min(2 * this.#retry, LONGEST_RETRY_MS);
  }
}
