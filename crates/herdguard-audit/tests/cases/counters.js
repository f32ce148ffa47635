async function undone(url) {
  for (let used = 0; used < 4; used++) { // expect: unbounded-retry
    try {
      return await fetch(url, { signal: AbortSignal.timeout(3000) });
    } catch {
      used--;
      await sleep(Math.random() * 1000);
    }
  }
}
