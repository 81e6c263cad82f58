// Spends 60, 30 and 10 percent of its time under w60, w30 and w10. Run it with --no-turbo-inlining.
let sink = 0;

function spin(rounds) {
  for (let i = 0; i < rounds; i++) {
    sink = (sink + i) | 0;
  }
}

function w60() { spin(60000); sink++; }
function w30() { spin(30000); sink++; }
function w10() { spin(10000); sink++; }

function step() { w60(); w30(); w10(); sink++; }

function root_loop() {
  for (;;) step();
}

console.log("ready");
setImmediate(root_loop);
