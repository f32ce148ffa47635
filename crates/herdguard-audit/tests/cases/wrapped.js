import axios from "./axios";
import got from "got";

axios.get("/orders");
got("https://shop.example"); // expect: no-timeout

async function compiled(url, signal) {
  for (let n = 0; n < 3; n++) {
    try {
      return await fetch(url, { signal });
    } catch {
      const woke = await (0, timers.sleep)(1000); // expect: no-backoff no-jitter
    }
  }
}
