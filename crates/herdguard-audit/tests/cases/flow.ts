// Bounds that only control flow shows, each beside the code that mends it.

const spread = () => Math.random() * 1000;

function byCallback(url, done) { // expect: unbounded-retry
  request(url, (err, reply) => {
    if (reply.statusCode === 503) {
      return setTimeout(() => byCallback(url, done), spread());
    }
    done(err, reply);
  });
}

function byCallbackWithACount(url, done, attempt = 0) {
  request(url, (err, reply) => {
    if (reply.statusCode === 503 && attempt < 3) {
      return setTimeout(() => byCallbackWithACount(url, done, attempt + 1), spread());
    }
    done(err, reply);
  });
}

function byPromise(url, options) { // expect: unbounded-retry
  return fetch(url, options).then((reply) =>
    reply.status === 401 ? login().then(() => byPromise(url, options)) : reply,
  );
}

function byPromiseOnce(url, options) {
  return fetch(url, options).then((reply) =>
    reply.status === 401 && !options.renewed
      ? login().then(() => byPromiseOnce(url, { ...options, renewed: true }))
      : reply,
  );
}

async function passesTheOldValue(url, options, retries = 3) {
  try {
    return await fetch(url, options);
  } catch (error) {
    if (retries <= 0) throw error;
    await sleep(spread());
    return passesTheOldValue(url, options, retries--); // expect: counter-reset
  }
}

function countsInsideTheRound(url, options) {
  let attempts = 0; // expect: counter-reset
  return fetch(url, options).catch(() => {
    if (++attempts < 3) setTimeout(() => countsInsideTheRound(url, options), spread());
  });
}

function countsOutsideTheRound(url, options) {
  let attempts = 0;
  const round = () =>
    fetch(url, options).catch(() => {
      if (++attempts < 3) setTimeout(round, spread());
    });
  return round();
}

async function oneOfTwoWaysIsEndless(url, options, attempt = 0) {
  const reply = await fetch(url, options);
  await sleep(spread());
  if (reply.status === 502 && attempt < 3) return oneOfTwoWaysIsEndless(url, options, attempt + 1);
  if (reply.status === 503) return oneOfTwoWaysIsEndless(url, options, attempt + 1); // expect: unbounded-retry
  return reply;
}

function refreshesEveryMinute(url, options) {
  fetch(url, options).then(show).catch(report).finally(() => setTimeout(() => refreshesEveryMinute(url, options), 60000));
}

shop.interceptors.response.use(null, async (error) => { // expect: unbounded-retry
  if (error.response.status !== 401) throw error;
  await login();
  return shop(error.config);
});

bank.interceptors.response.use(null, async (error) => {
  const first = error.config;
  if (error.response.status !== 401 || first.renewed) throw error;
  first.renewed = true;
  await login();
  return bank(first);
});

async function goesOnAsAGuest(url, options) { // expect: unbounded-retry?
  const reply = await fetch(url, options);
  if (reply.status !== 401) return reply;
  account.logout();
  return goesOnAsAGuest(url, options);
}
