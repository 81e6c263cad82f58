// Runs Perfetto's trace processor, as its UI does in a web worker, on the requests in standard input.
//
//   node trace_processor.js FOLDER_OF_THE_UI
"use strict";
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const folder = process.argv[2];
const read = (name) => fs.readFileSync(path.join(folder, path.basename(name)));

// The worker fetches the processor with this, and gets the file beside it.
class XMLHttpRequest {
  open(_, name) {
    this.response = read(name);
  }
  send() {}
}

Object.assign(globalThis, { self: globalThis, location: { href: "" }, importScripts() {}, XMLHttpRequest });
vm.runInThisContext(`(function (process) { ${read("engine_bundle.js")}\n})()`);
setImmediate(() => {
  const port = { postMessage: (reply) => process.stdout.write(reply) };
  globalThis.onmessage({ data: port });
  port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) });
});
