// Calls a model, streamed and not in turn: client.js URL COUNT [h2]. KEY is its credential.
const [url, count, h2] = process.argv.slice(2);
const key = process.env.KEY;
const headers = { "x-api-key": key };
const body = JSON.stringify({ api_key: key, prompt: "ahoy there" });
const paths = Array.from({ length: count }, (_, i) => `/v1/${i % 2 ? "stream" : "messages"}?key=${key}`);
const drained = (stream) => new Promise((resolve) => stream.on("end", resolve).resume());

async function main() {
  if (h2) {
    const session = require("http2").connect(url);
    await Promise.all(paths.map((path) => drained(session.request({ ":method": "POST", ":path": path, ...headers }).end(body))));
    session.close();
    return;
  }
  for (const path of paths) {
    await drained(await new Promise((resolve) => require("https").request(url + path, { method: "POST", headers }, resolve).end(body)));
  }
}
main();
