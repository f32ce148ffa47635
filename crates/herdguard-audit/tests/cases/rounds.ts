// Counts and clocks that look like bounds and are none, and retries that wait for a person.

const spread = () => Math.random() * 1000;

async function restsOnEachFifth(url, options) {
  let failures = 0;
  while (true) { // expect: unbounded-retry
    const reply = await fetch(url, options);
    if (reply.status !== 503) return reply;
    if (++failures % 5 === 0) {
      await sleep(60 * spread());
      continue;
    }
    await sleep(spread());
  }
}

async function timesEachCall(url, options) { // expect: unbounded-retry
  const start = Date.now();
  const reply = await fetch(url, options);
  if (reply.status === 503 && Date.now() - start < 30000) {
    await sleep(spread());
    return timesEachCall(url, options);
  }
  return reply;
}

async function usesUpItsDelays(url, options, delays) {
  try {
    return await fetch(url, options);
  } catch (error) {
    const [first, ...rest] = delays;
    if (first === undefined) throw error;
    await sleep(first * spread());
    return usesUpItsDelays(url, options, rest);
  }
}

const shop = {
  async load(url, options) { // expect: unbounded-retry
    const reply = await fetch(url, options);
    if (reply.status !== 503) return reply;
    await sleep(spread());
    return shop.load(url, options);
  },
};

function offersAButton(url, options) {
  fetch(url, options).catch(() => {
    button.onclick = () => offersAButton(url, options);
    link.addEventListener("click", () => offersAButton(url, options));
    $("#again").click(() => offersAButton(url, options));
    toast({ action: { onPress: () => offersAButton(url, options) } });
  });
}
