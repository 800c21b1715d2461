// Adds 1 KB jobs for some seconds while a worker posts each to the stage, and prints finished jobs a second.
import { Queue, Worker } from "bullmq";
import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";

const [redis, stage, concurrency, seconds] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port: redis };
const target = { host: "127.0.0.1", port: stage, method: "POST", agent: new Agent({ keepAlive: true }) };

const post = (job) =>
  new Promise((resolve, reject) => request(target, resolve).on("error", reject).end(job.data)).then(text);
const queue = new Queue("p", { connection });
const worker = new Worker("p", post, { connection, concurrency });
await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);

let [added, finished] = [0, 0];
worker.on("completed", (_, result) => (finished += result === "ok"));
worker.on("failed", (_, error) => {
  console.error(error);
  process.exit(1);
});
const [began, event] = [performance.now(), "x".repeat(1024)];
const send = async () => {
  for (; performance.now() - began < seconds * 1000; added++) await queue.add("event", event);
};
await Promise.all(Array.from({ length: concurrency }, send));
while (finished < added) await new Promise((resolve) => setTimeout(resolve, 5));
console.log((finished / (performance.now() - began)) * 1000);
process.exit(0);
