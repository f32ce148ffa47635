// Results and counts that pass through a flag or a list, and code that only looks like a retry.
const RETRY_CODES = ["ECONNRESET", "ETIMEDOUT"];
const pause = (n) => new Promise((go) => setTimeout(go, Math.random() * Math.min(8000, 2 ** n)));

async function skipsTheCountOnAnError(url, signal) {
  let tries = 0;
  while (tries < 3) { // expect: unbounded-retry
    try {
      const reply = await fetch(url, { signal });
      if (reply.status !== 503) return reply;
    } catch (error) {
      if (RETRY_CODES.indexOf(error.code) > -1) continue;
      throw error;
    }
    tries += 1;
    await pause(tries);
  }
}

function drive(generator, finish, fail) {
  function resume(value) {
    try { advance(generator.next(value)); } catch (error) { fail(error); }
  }
  function raise(value) {
    try { advance(generator["throw"](value)); } catch (error) { fail(error); }
  }
  function advance(state) {
    state.done ? finish(state.value) : Promise.resolve(state.value).then(resume, raise);
  }
  resume();
}

async function asksForTheCodeAgain(client) {
  const code = await readInput("Code: ");
  try {
    return await client.signIn(code);
  } catch (error) {
    return asksForTheCodeAgain(client);
  }
}

function resendsFromAMethod(url) { // expect: unbounded-retry
  send({
    url,
    onload(response) {
      if (response.status === 429) setTimeout(() => resendsFromAMethod(url), Math.random() * response.headers["retry-after"]);
    },
  });
}
