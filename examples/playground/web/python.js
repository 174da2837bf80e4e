// The page's side of the worker that runs Python. The messages are listed in worker.js.

// A worker that starts from a blob is bound by the page's security policy. One from a file is not.
const script = `import ${JSON.stringify(new URL("worker.js", import.meta.url))};`;
const START = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));

export class Python {
  state; // "loading", "idle", "running" or "failed"
  waiting = null; // a program to run as soon as Python has loaded

  // `listeners` has a function for each kind of message.
  constructor({ archives, size }, listeners) {
    this.downloads = { archives, size };
    this.listeners = listeners;
    this.restart();
  }

  // Runs a program, in place of any other that is running or waiting.
  run(name, source) {
    if (this.state === "running" || this.state === "failed") this.restart();
    this.waiting = { name, source };
    this.startWaiting();
  }

  // Ending the worker is the one way to stop a loop that needs no special headers from the server.
  stop() {
    this.waiting = null;
    if (this.state === "running") this.restart();
  }

  restart() {
    this.worker?.terminate();
    this.state = "loading";
    const worker = (this.worker = new Worker(START, { type: "module" }));
    worker.onmessage = ({ data }) => worker === this.worker && this.receive(data);
    worker.onerror = ({ message }) => this.receive({ kind: "failed", reason: message ?? "worker.js did not load" });
    worker.postMessage({ kind: "load", ...this.downloads });
    this.listeners.loading({ share: 0 });
  }

  receive(message) {
    if (this.state === "failed") return;
    this.state = { ready: "idle", done: "idle", failed: "failed" }[message.kind] ?? this.state;
    this.listeners[message.kind](message);
    this.startWaiting();
  }

  startWaiting() {
    if (this.state !== "idle" || !this.waiting) return;
    this.worker.postMessage({ kind: "run", ...this.waiting });
    this.state = "running";
    this.waiting = null;
    this.listeners.started();
  }
}
