// Hosts the workflow and submits it through the server's ingress.
import { readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import * as restate from "@restatedev/restate-sdk";

// The SDK uses this function, which Node.js 20 lacks.
Promise.withResolvers ??= /** @template T */ () => {
  const parts = /** @type {PromiseWithResolvers<T>} */ ({});
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
};

const [count, inFlight] = process.argv.slice(2).map(Number);
const [INGRESS, ADMIN, ENDPOINT] = [8080, 9070, 9080];

const bench = restate.workflow({
  name: "bench",
  handlers: {
    /**
     * @param {restate.WorkflowContext} ctx
     * @param {string} text
     */
    run: async (ctx, text) => {
      for (const name of ["one", "two", "three"]) text = await ctx.run(name, () => text);
      return text;
    },
  },
  options: { journalRetention: 0 },
});
http2
  .createServer(restate.createEndpointHandler({ services: [bench] }))
  .listen(ENDPOINT, "127.0.0.1");

const agent = new http.Agent({ keepAlive: true, maxFreeSockets: inFlight });

/**
 * Sends `value` as JSON, and gives the parsed answer.
 * @param {number} port
 * @param {string} path
 * @param {unknown} value
 * @returns {Promise<unknown>}
 */
function post(port, path, value) {
  const headers = { "content-type": "application/json" };
  const options = { host: "127.0.0.1", port, path, method: "POST", agent, headers };
  return new Promise((resolve, reject) => {
    const request = http.request(options, (response) => {
      let body = "";
      response.setEncoding("utf8").on("error", reject);
      response.on("data", (chunk) => (body += chunk));
      response.on("end", () => {
        if (response.statusCode && response.statusCode < 300) resolve(JSON.parse(body));
        else reject(new Error(`${path}: ${response.statusCode} ${body}`));
      });
    });
    request.setTimeout(60_000, () => request.destroy(new Error(`${path}: timed out`)));
    request.on("error", reject).end(JSON.stringify(value));
  });
}

/**
 * Tries `action` until it succeeds, for up to a minute.
 * @param {() => Promise<unknown>} action
 * @returns {Promise<unknown>}
 */
async function onceReady(action) {
  for (const deadline = Date.now() + 60_000; ; await sleep(100)) {
    try {
      return await action();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/**
 * Runs `size` workflows with ids from `first`, and gives their sorted latencies in milliseconds.
 * @param {number} first
 * @param {number} size
 * @returns {Promise<number[]>}
 */
async function batch(first, size) {
  /** @type {number[]} */
  const latencies = [];
  let next = first;
  const lane = async () => {
    while (next < first + size) {
      const id = next++;
      const text = String(id).padStart(100, "x");
      const submitted = performance.now();
      const result = await post(INGRESS, `/bench/${id}/run`, text);
      latencies.push(performance.now() - submitted);
      if (result !== text) throw new Error(`wrong result for workflow ${id}: ${result}`);
    }
  };
  await Promise.all(Array.from({ length: inFlight }, lane));
  return latencies.sort((a, b) => a - b);
}

await onceReady(() => post(ADMIN, "/deployments", { uri: `http://127.0.0.1:${ENDPOINT}` }));
let probe = 0;
await onceReady(() => post(INGRESS, `/bench/ready-${probe++}/run`, ""));

await batch(count, Math.ceil(count / 10));
const start = performance.now();
const latencies = await batch(0, count);
const seconds = (performance.now() - start) / 1e3;

/** @param {number} percentile */
const ms = (percentile) => +latencies[Math.ceil((count * percentile) / 100) - 1].toFixed(3);
const { dependencies } = JSON.parse(readFileSync(new URL("package.json", import.meta.url), "utf8"));
const line = JSON.stringify({
  peer: "restate",
  version: dependencies["@restatedev/restate-server"],
  count,
  in_flight: inFlight,
  per_second: +(count / seconds).toFixed(1),
  p50_ms: ms(50),
  p99_ms: ms(99),
});
process.stdout.write(`${line}\n`, () => process.exit(0));
