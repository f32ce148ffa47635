const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const jittered = (attempt: number) => Math.random() * Math.min(8000, 500 * 2 ** attempt);

export async function runaway(url: string, signal: AbortSignal) {
  let attempts = 0;
  while (attempts < 5) {
    try {
      const response = await fetch(url, { signal });
      if (response.status < 500) return response;
      attempts++;
    } catch {
      attempts = 0; // expect: counter-reset
    }
    await sleep(jittered(attempts));
  }
}

export async function forever(url: string) {
  for (;;) { // expect: unbounded-retry retries-client-errors
    const response = await fetch(url); // expect: no-timeout
    if (response.ok) return response;
    await new Promise((resolve) => setTimeout(resolve, 1000)); // expect: no-backoff no-jitter
  }
}

export async function throttled(url: string, signal: AbortSignal) {
  for (let attempt = 0; attempt < 12; attempt++) { // expect: ignores-retry-after unsafe-retry
    const response = await fetch(url, { method: "POST", signal });
    switch (response.status) {
      case 429:
      case 503:
        await sleep(100 * Math.pow(2, attempt)); // expect: no-jitter uncapped-backoff
        break;
      default:
        return response;
    }
  }
}

export function chained(url: string, signal: AbortSignal): Promise<Response> { // expect: unbounded-retry no-backoff
  return fetch(url, { signal }).catch(() => chained(url, signal));
}

export async function counted(url: string, signal: AbortSignal, left = 3): Promise<Response> {
  try {
    return await fetch(url, { signal });
  } catch (error) {
    if (left === 0) throw error;
    await sleep(jittered(3 - left));
    return counted(url, signal, left - 1);
  }
}

export async function* pages(url: string) {
  let cursor;
  do {
    const response = await fetch(`${url}?cursor=${cursor}`);
    if (!response.ok) throw new Error("no page");
    const page = await response.json();
    yield page;
    cursor = page.next;
  } while (cursor);
}

export async function events(url: string) {
  while (true) {
    try {
      console.log(await fetch(url));
    } catch {
      await sleep(1000);
    }
  }
}
