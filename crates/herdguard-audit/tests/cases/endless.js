import retry from "async-retry";
import got from "got";

got.extend({ retry: { limit: 1, calculateDelay: () => Math.random() * 500 } }); // expect: unbounded-retry
got.extend({ retry: { limit: 1, calculateDelay: ({ computedValue }) => computedValue / 2 } });

retry(load, { forever: true }); // expect: unbounded-retry
retry(load, { retries: 3 });

useQuery({ queryFn: load, retry: true }); // expect: unbounded-retry
useQuery({ queryFn: load, retry: 2 });
