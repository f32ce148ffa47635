// Retries as application code has them: around SDKs, in classes, and with imported helpers.
import { PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import axios from "axios";
import { setTimeout as sleep } from "node:timers/promises";

import { allowed, breathe, enforce, spread } from "./limits";

export type * from "./limits";

const s3 = new S3Client({});
const api = axios.create({ timeout: 3000 });
const MAX_RETRIES = 5;

export async function store(Key: string) {
  while (true) { // expect: unbounded-retry
    try {
      return await s3.send(new PutObjectCommand({ Bucket: "invoices", Key }));
    } catch (error) {
      console.error(error);
      await sleep(1000); // expect: no-backoff no-jitter
    }
  }
}

export class Orders {
  constructor(private readonly shopClient: Shop) {}

  async load(id: string) {
    for (;;) { // expect: unbounded-retry no-backoff
      try {
        return await this.shopClient.orders.retrieve(id);
      } catch (error) {
        this.logger.warn(error);
      }
    }
  }

  async track(id: string): Promise<unknown> { // expect: unbounded-retry retries-client-errors
    try {
      return await api.get(`/track/${id}`);
    } catch (error) {
      await sleep(500); // expect: no-backoff no-jitter
      return this.track(id);
    }
  }
}

export async function pay(order: Order) {
  let attempt = 0;
  do { // expect: unsafe-retry retries-client-errors
    try {
      return await api.post("/payments", order);
    } catch {
      attempt += 1;
      await sleep(2 ** attempt * 100); // expect: no-jitter
    }
  } while (attempt < MAX_RETRIES);
}

export async function withRetry<T>(run: () => Promise<T>, retries = 3): Promise<T> {
  try {
    return await run();
  } catch (error) {
    if (retries <= 0) throw error;
    await sleep(1000); // expect: no-backoff no-jitter
    return withRetry(run, retries - 1);
  }
}

export async function forgetsToCount(url: string, left = 3): Promise<unknown> { // expect: unbounded-retry no-backoff retries-client-errors
  try {
    return await api.get(url);
  } catch (error) {
    if (left === 0) throw error;
    return forgetsToCount(url, left);
  }
}

export function onATimer(url: string, signal: AbortSignal) { // expect: unbounded-retry
  fetch(url, { signal })
    .then((response) => response.json())
    .catch(() => setTimeout(() => onATimer(url, signal), 2000)); // expect: no-backoff no-jitter
}

export async function untilOk(url: string, signal: AbortSignal) {
  let response = await fetch(url, { signal });
  while (response.status === 429) { // expect: unbounded-retry ignores-retry-after
    await sleep(1000); // expect: no-backoff no-jitter
    response = await fetch(url, { signal });
  }
  return response;
}

api.interceptors.response.use(undefined, async (error) => { // expect: unbounded-retry no-backoff
  if (error.response?.status === 503) {
    return api.request(error.config);
  }
  throw error;
});

api.interceptors.response.use(undefined, async (error) => {
  const request = error.config;
  if (error.response?.status === 401 && !request.renewed) {
    request.renewed = true;
    await renewToken();
    return api(request);
  }
  return Promise.reject(error);
});

export async function sound(url: string) {
  for (let attempt = 0; ; attempt++) {
    const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
    if (response.status < 500 || attempt >= 3) return response;
    await sleep(Math.random() * Math.min(8000, 250 << attempt));
  }
}

export async function importedWait(url: string, signal: AbortSignal) {
  for (let i = 0; i < 4; i++) {
    try {
      return await fetch(url, { signal });
    } catch {
      await breathe(i);
    }
  }
}

export async function importedBound(url: string, signal: AbortSignal, job: Job) {
  while (allowed(job)) {
    try {
      return await fetch(url, { signal });
    } catch {
      await sleep(spread());
    }
  }
}

export async function importedBoundThatThrows(url: string, signal: AbortSignal) {
  for (let i = 0; ; i++) {
    try {
      return await fetch(url, { signal });
    } catch (error) {
      await enforce(i, error);
    }
  }
}

export async function freePort(port: number) {
  while (true) {
    try {
      return await listen(port);
    } catch {
      port++;
    }
  }
}

export async function askForAName() {
  while (true) {
    const name = await terminal.prompt("Name?");
    try {
      return rules.validate(name);
    } catch (error) {
      console.error(error);
    }
  }
}

export async function retryUntilAResult(run: () => Promise<unknown>) {
  let result = { ok: false };
  while (!result.ok) { // expect: unbounded-retry
    try {
      result = { ok: true, value: await run() };
    } catch {
      await sleep(spread());
    }
  }
}

export async function retryAfterAFirstWait(run: () => Promise<unknown>) {
  for (let n = 0; n < 3; n++) {
    try {
      if (n > 0) await sleep(Math.pow(2, n) * 100); // expect: no-jitter
      return await run();
    } catch (error) {
      console.warn(error);
    }
  }
}

async function online() {
  await network.back;
}

export async function resumes(url: string, signal: AbortSignal) {
  for (let n = 0; n < 3; n++) {
    try {
      return await fetch(url, { signal });
    } catch {
      await online();
    }
  }
}

export function optionsSetLater(url: string) {
  const options = { url };
  options.timeout = 3000;
  return axios(options);
}

export async function retryWithATimeout(run: () => Promise<unknown>) {
  for (let n = 0; n < 3; n++) {
    try {
      const late = new Promise((_, fail) => setTimeout(() => fail(new Error("late")), 5000));
      return await Promise.race([run(), late]);
    } catch {
      await sleep(100 << n); // expect: no-jitter
    }
  }
}

export async function untilAborted(url: string, signal: AbortSignal) {
  while (!signal.aborted) { // expect: unbounded-retry?
    try {
      return await fetch(url, { signal });
    } catch {
      await sleep(Math.random() * 1000);
    }
  }
}

export async function aHookMayWait(url: string, signal: AbortSignal, hooks: Hooks) {
  for (let n = 0; n < 3; n++) {
    try {
      return await fetch(url, { signal });
    } catch (error) {
      await hooks.onError(error);
    }
  }
}

export async function anInnerLoopMayStopIt(url: string, signal: AbortSignal) {
  for (;;) {
    try {
      return await fetch(url, { signal });
    } catch (error) {
      for (const vote of votes) if (!vote(error)) throw error;
      await sleep(Math.random() * 1000);
    }
  }
}

export async function compiled(url: string, signal: AbortSignal) {
  for (let n = 0; n < 3; n++) {
    try {
      return await fetch(url, { signal });
    } catch {
      await (0, timers.sleep)(1000); // expect: no-backoff no-jitter
    }
  }
}
