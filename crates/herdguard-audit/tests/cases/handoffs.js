const pause = (n) => new Promise((done) => setTimeout(done, Math.random() * Math.min(9000, 2 ** n)));

async function withRetries(call) {
  for (let attempt = 0; attempt < 3; attempt++) { // expect: unsafe-retry
    try {
      return await call();
    } catch (error) {
      await pause(attempt);
    }
  }
}

export const charge = (body) =>
  withRetries(() => fetch("/v1/charges", { method: "POST", body, signal: AbortSignal.timeout(5000) }));

async function readWithRetries(call) {
  for (let attempt = 0; attempt < 3; attempt++) {
    try {
      return await call();
    } catch (error) {
      await pause(attempt);
    }
  }
}

export const balance = () =>
  readWithRetries(() => fetch("/v1/balance", { signal: AbortSignal.timeout(5000) }));

export async function postTheFirstThatWorks(posts) {
  let status;
  while (!status && posts.length) {
    try {
      const post = posts.shift();
      status = await publishOnApi(post);
    } catch (error) {
      console.error(error);
    }
  }
}
