// A program inside an address: deflated, and then in the base64 that is safe in a URL.

const LONGEST = 100_000; // bytes. A short link could otherwise inflate to gigabytes

function refuseIfLong(size) {
  if (size > LONGEST) throw new Error(`a link carries at most ${LONGEST / 1000} kB of Python`);
}

export async function pack(source) {
  const plain = new Blob([source]);
  refuseIfLong(plain.size);
  const packed = await new Response(plain.stream().pipeThrough(new CompressionStream("deflate"))).arrayBuffer();
  const base64 = btoa(Array.from(new Uint8Array(packed), (byte) => String.fromCharCode(byte)).join(""));
  return base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

export async function unpack(text) {
  const base64 = text.replaceAll("-", "+").replaceAll("_", "/");
  const packed = new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]);
  const plain = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  let size = 0;
  const limit = new TransformStream({
    transform(chunk, stream) {
      refuseIfLong((size += chunk.length));
      stream.enqueue(chunk);
    },
  });
  return new Response(plain.pipeThrough(limit)).text();
}
