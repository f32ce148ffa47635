export function Orders({ url }: { url: string }) {
  const load = async (): Promise<Response> => { // expect: unbounded-retry no-backoff
    const response = await fetch(url, { signal: AbortSignal.timeout(3000) });
    if (response.status >= 500) return load();
    return response;
  };
  return <button onClick={load}>Load</button>;
}
