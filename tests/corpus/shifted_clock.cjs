// Loaded into Node.js with --require. It moves Date by the milliseconds in the file that CLOCK_SHIFT_FILE names.
const { readFileSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const threads = require("node:worker_threads");

const shiftFile = process.env.CLOCK_SHIFT_FILE;
const RealDate = Date;
let shift = 0;
let readAt = 0;

function now() {
  const real = RealDate.now();
  if (real - readAt > 10) {
    shift = Number(readFileSync(shiftFile, "utf8"));
    readAt = real;
  }
  return real + shift;
}

globalThis.Date = new Proxy(RealDate, {
  construct: (target, values, made) => Reflect.construct(target, values.length ? values : [now()], made),
  get: (target, name) => (name === "now" ? now : target[name]),
});

// OpenClaw starts some threads with an empty environment, and they must agree with the others about the time.
threads.Worker = class extends threads.Worker {
  constructor(script, options = {}) {
    const env = typeof options.env === "object" ? { ...options.env, CLOCK_SHIFT_FILE: shiftFile } : options.env;
    super(script, { ...options, env, execArgv: [...(options.execArgv ?? []), "--require", __filename] });
  }
};
syncBuiltinESMExports();
