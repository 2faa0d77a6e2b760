// Runs in OpenClaw's own Node.js, and writes conversations and jobs through its plugin SDK.
import { randomUUID } from "node:crypto";
import { readdirSync } from "node:fs";
import { enableCompileCache } from "node:module";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

enableCompileCache();
const code = `${process.argv[2]}/dist`;
const sdk = (name) => import(`${code}/plugin-sdk/${name}.js`);
const sessions = await sdk("session-store-runtime");
const transcripts = await sdk("session-transcript-runtime");
const cron = await sdk("cron-store-runtime");
const agentId = "main";

function message(role, text) {
  if (role === "user") return { role, content: text, timestamp: Date.now() };
  const model = { api: "openai-completions", provider: "fake", model: "fake-1" };
  const usage = { input: 900, output: 60, cacheRead: 0, cacheWrite: 0, totalTokens: 960 };
  return { role, content: [{ type: "text", text }], ...model, usage, stopReason: "stop", timestamp: Date.now() };
}

// The texts alternate between the owner and the agent.
async function chat({ key, texts, isNew }) {
  const scope = { agentId, sessionKey: `agent:main:${key}` };
  const earlier = sessions.getSessionEntry(scope);
  const start = isNew || !earlier ? { sessionId: randomUUID(), sessionStartedAt: Date.now() } : {};
  const entry = { ...earlier, ...start, updatedAt: Date.now(), lastInteractionAt: Date.now() };
  // Left to itself, its housekeeping would write in the background while the calendar turns. `cleanUp` runs it.
  const options = { storePath: sessions.resolveStorePath(undefined, { agentId }), skipMaintenance: true };
  if (earlier) await sessions.updateSessionStoreEntry({ ...scope, ...options, update: () => entry });
  else await sessions.updateSessionStore(options.storePath, (store) => (store[scope.sessionKey] = entry), options);
  const messages = texts.map((text, at) => ({ message: message(at % 2 ? "assistant" : "user", text) }));
  await transcripts.appendSessionTranscriptMessagesByIdentity({ ...scope, sessionId: entry.sessionId, messages });
}

async function deleteSession({ sessionKey }) {
  const isDeleted = await sessions.deleteSessionEntry({ agentId, sessionKey, archiveTranscript: true });
  if (!isDeleted) throw new Error(`${sessionKey} was not deleted`);
}

// The function behind `openclaw sessions cleanup --enforce`. The command takes ten seconds to start.
async function cleanUp() {
  const files = readdirSync(code).filter((name) => name.startsWith("cleanup-service-"));
  const modules = await Promise.all(files.map((name) => import(`${code}/${name}`)));
  const run = modules.flatMap(Object.values).find((exported) => exported.name === "runSessionsCleanup");
  await run({ cfg: (await sdk("runtime-config-snapshot")).getRuntimeConfig(), opts: { enforce: true } });
}

async function editJobs(change) {
  const path = cron.resolveCronStorePath();
  const store = await cron.loadCronStore(path);
  await cron.saveCronStore(path, { ...store, jobs: await change(store.jobs) });
}

function addJob({ name, prompt, hours, once }) {
  const now = Date.now();
  const everyMs = hours * 3_600_000;
  const job = {
    id: randomUUID(),
    name,
    enabled: true,
    createdAtMs: now,
    updatedAtMs: now,
    schedule: once ? { kind: "at", at: new Date(now + everyMs).toISOString() } : { kind: "every", everyMs, anchorMs: now },
    sessionTarget: "isolated",
    wakeMode: "now",
    payload: { kind: "agentTurn", message: prompt },
    delivery: { mode: "none" },
    state: { nextRunAtMs: now + everyMs },
  };
  return editJobs((jobs) => [...jobs, job]);
}

const removeJobs = ({ names }) => editJobs((jobs) => jobs.filter((job) => !names.includes(job.name)));

// As in the gateway, each run is a new conversation under its job's key, and a job for one time goes once it has run.
const runJobs = ({ answers }) =>
  editJobs(async (jobs) => {
    const now = Date.now();
    const due = jobs.filter((job) => !job.declarationKey && job.state.nextRunAtMs <= now + 3_600_000);
    for (const job of due) {
      await chat({ key: `cron:${job.id}`, texts: [job.payload.message, answers.pop()], isNew: true });
      job.state = { nextRunAtMs: now + (job.schedule.everyMs ?? 0), lastRunAtMs: now, lastRunStatus: "ok" };
    }
    return jobs.filter((job) => !(job.schedule.kind === "at" && due.includes(job)));
  });

const actions = { chat, deleteSession, cleanUp, addJob, removeJobs, runJobs };
const reply = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  // The shifted clock takes a moment to notice a new day.
  while (Math.abs(Date.now() - request.now * 1000) > 3_600_000) await sleep(2);
  try {
    await actions[request.action](request.arguments);
    reply("{}\n");
  } catch (error) {
    reply(`${JSON.stringify({ error: error.stack })}\n`);
  }
}
process.exit(0);
