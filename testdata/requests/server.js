// Streams five events, 40 ms apart, to each request on a loopback port, which it prints.
const server = require("http").createServer(async (_, response) => {
  response.writeHead(200, { "Content-Type": "text/event-stream" }).flushHeaders();
  for (let i = 0; i < 5; i++) {
    await new Promise((resolve) => setTimeout(resolve, 40));
    response.write("data: x\n\n");
  }
  response.end();
});
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () => console.log(`ready\n${server.address().port}`));
