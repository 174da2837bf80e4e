// Python, on a thread of its own, so that the page stays alive whatever a program does.
//
// It is sent:  load {archives, size}, and then run {name, source} any number of times.
// It answers:  loading {share}, ready, output {text}, done {pages, problem}, failed {reason}.
import { loadPyodide } from "pyodide";
import createPyodideModule from "pyodide/pyodide.asm.mjs";
import { info } from "pyodide/pyodide-lock.json";

const SITE = new URL(".", import.meta.url).href;
const send = (kind, fields) => postMessage({ kind, ...fields });

// Passes on what a program prints. Past a limit it keeps only the end, or a loop would flood the page.
class Output {
  decoder = new TextDecoder();
  writes = 5000;
  characters = 500_000;
  end = "";

  write(bytes) {
    const text = this.decoder.decode(bytes, { stream: true });
    if (--this.writes >= 0 && (this.characters -= text.length) >= 0) {
      send("output", { text });
    } else {
      if (!this.end) send("output", { text: "[That is a lot of output. Its end follows when the program ends.]\n" });
      this.end = (this.end + text).slice(-10_000);
    }
    return bytes.length;
  }
}

// Pyodide has no hook for progress, so count the bytes of every download.
function countDownloads(size) {
  const plainFetch = fetch;
  let loaded = 0;
  self.fetch = async (url, options) => {
    const broken = (error) => fail(`${url}: ${error.message}`);
    const response = await plainFetch(url, options).catch(broken);
    if (!response.ok) await fail(`${url}: ${response.status} ${response.statusText}`);
    const counter = new TransformStream({
      transform(chunk, stream) {
        send("loading", { share: (loaded += chunk.length) / size });
        stream.enqueue(chunk);
      },
    });
    response.body.pipeTo(counter.writable).catch(broken);
    // Streaming compilation insists on this type, which not every server knows.
    return new Response(counter.readable, { headers: { "Content-Type": "application/wasm" } });
  };
  return () => (self.fetch = plainFetch);
}

// Pyodide only logs some failures, and then waits for ever. So the page is told directly.
function fail(reason) {
  send("failed", { reason });
  return new Promise(() => {});
}

async function load({ archives, size }) {
  const stopCounting = countDownloads(size);
  const [pyodide, ...contents] = await Promise.all([
    loadPyodide({ indexURL: SITE, createPyodideModule, lockFileContents: { info, packages: {} } }),
    ...archives.map(async (name) => (await fetch(SITE + name)).arrayBuffer()),
  ]);
  stopCounting();
  const extractDir = pyodide.runPython("import site; site.getsitepackages()[0]");
  for (const content of contents) pyodide.unpackArchive(content, "zip", { extractDir });
  pyodide.setStdin({ stdin: () => null });
  const runner = pyodide.pyimport("runner");
  runner.prepare();
  send("ready");
  return { pyodide, runner };
}

function run({ pyodide, runner }, { name, source }) {
  const output = new Output();
  pyodide.setStdout(output);
  pyodide.setStderr(output);
  const result = JSON.parse(runner.run(name, source));
  send("output", { text: output.end });
  send("done", result);
  runner.prepare();
}

let python;
onmessage = async ({ data }) => {
  try {
    if (data.kind === "load") python = await load(data);
    else run(python, data);
  } catch (error) {
    fail(error.message ?? String(error));
  }
};
