// A program to drill. The first argument is `good` or `bad`.
import process from "node:process";
import axios from "axios";
import axiosRetry, { exponentialDelay } from "axios-retry";

const good = process.argv[2] === "good";
const client = axios.create({ baseURL: process.env.HERDGUARD_DRILL_URL, timeout: good ? 1000 : 0 });
/** @type {import("axios-retry").IAxiosRetryConfig} */
const backoff = {
  retryDelay: (count, error) => exponentialDelay(count, error, 200),
  shouldResetTimeout: true,
};
// The default is three retries with no delay, and of a POST too after a network error.
axiosRetry(client, good ? backoff : {});
await client.request({ method: good ? "GET" : "POST", url: "/v1/track/1" }).catch(() => {
  process.exitCode = 1;
});
