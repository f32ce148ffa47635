import axios from "axios";
import withRetries from "axios-retry";
import got from "got";
import OpenAI from "openai";
import pRetry from "p-retry";

const llm = new OpenAI({ maxRetries: 4 });
const api = axios.create({ timeout: 3000 });
const calm = { retries: 2, randomize: true };

withRetries(axios); // expect: no-backoff
withRetries(axios, { retryDelay: () => 2000 }); // expect: no-backoff no-jitter
withRetries(axios, { retryDelay: (count) => count * 1000 }); // expect: no-jitter
withRetries(api, { retries: 3, retryDelay: withRetries.exponentialDelay });

pRetry(work); // expect: no-jitter uncapped-backoff
pRetry(work, { retries: Infinity, randomize: true, maxTimeout: 8000 }); // expect: unbounded-retry
pRetry(work, calm);
pRetry(() => llm.chat.completions.create({}), calm); // expect: stacked-retries=15
pRetry(() => api.get("/orders"), calm); // expect: stacked-retries=12 retries-client-errors

got.extend({ retry: { limit: 3 } });
got.extend({ retry: { limit: 20, noise: 0 } }); // expect: no-jitter uncapped-backoff
got.extend({ retry: { methods: ["POST"], statusCodes: [404] } }); // expect: unsafe-retry retries-client-errors
axios.get("/orders"); // expect: no-timeout
axios.get("/orders", { timeout: 3000 });
