//! The code that a finding offers as its fix.

use super::Language;
use crate::finding::{Flaw, Rule};

pub const URLLIB3: &str = "\
Retry(total=3, backoff_factor=0.5, backoff_jitter=0.5, backoff_max=8,
      status_forcelist=[429, 502, 503, 504])";
pub const TENACITY: &str = "\
@retry(stop=stop_after_attempt(4), wait=wait_random_exponential(multiplier=0.5, max=8),
       retry=retry_if_exception(is_transient))  # network errors, 429 and 5xx";
pub const BACKOFF: &str = "\
@backoff.on_exception(backoff.expo, RequestException, max_tries=4, max_value=8,
                      giveup=is_client_error)";
pub const RETRY: &str = "\
@retry((requests.ConnectionError, requests.Timeout), tries=4, delay=0.5, backoff=2,
       max_delay=8, jitter=(0, 0.5))";
pub const RETRYING: &str = "\
@retry(stop_max_attempt_number=4, wait_exponential_multiplier=250, wait_exponential_max=8000,
       wait_jitter_max=500, retry_on_exception=is_transient)";
pub const ASYNC_RETRY: &str = "\
retry(run, { retries: 3, minTimeout: 500, maxTimeout: 8000, randomize: true });";
pub const TANSTACK_QUERY: &str = "retry: 3";
pub const CENKALTI_BACKOFF: &str = "backoff.Retry(operation, backoff.WithMaxRetries(policy, 3))";
pub const CELERY: &str = "\
@app.task(autoretry_for=(requests.ConnectionError, requests.Timeout), max_retries=3,
          retry_backoff=True, retry_jitter=True)";
pub const AXIOS_RETRY: &str = "\
axiosRetry(client, { retries: 3, retryDelay: axiosRetry.exponentialDelay,
  retryCondition: axiosRetry.isIdempotentRequestError });";
pub const P_RETRY: &str = "\
pRetry(run, { retries: 3, minTimeout: 500, maxTimeout: 8000, randomize: true,
  shouldRetry: ({ error }) => isTransient(error) });";
pub const GOT: &str = "\
// Leave `methods`, `statusCodes` and `calculateDelay` at their defaults.
got(url, { retry: { limit: 2, backoffLimit: 8000, noise: 100 } });";
pub const RETRYABLEHTTP: &str = "\
client.RetryMax = 3
client.RetryWaitMin, client.RetryWaitMax = 500*time.Millisecond, 8*time.Second
client.Backoff = func(least, most time.Duration, attempt int, resp *http.Response) time.Duration {
\tjitter := time.Duration(rand.Float64() * float64(least))
\treturn retryablehttp.DefaultBackoff(least, most, attempt, resp) + jitter
}
// Send an Idempotency-Key header with each POST.";

fn pick(language: Language, [python, script, go]: [&'static str; 3]) -> &'static str {
    match language {
        Language::Python => python,
        Language::JavaScript | Language::TypeScript | Language::Tsx => script,
        Language::Go => go,
    }
}

/// A retry that may never end, with the fix for one that is written by hand.
pub fn unbounded(language: Language, line: usize, message: String) -> Flaw {
    Flaw::new(Rule::UnboundedRetry, line, message, hand_written(language, Rule::UnboundedRetry))
}

pub fn hand_written(language: Language, rule: Rule) -> &'static str {
    let fixes = match rule {
        Rule::UnboundedRetry | Rule::CounterReset => [
            "for attempt in range(4):  # every failure counts, and nothing resets it",
            "for (let attempt = 0; attempt < 4; attempt++) { /* every failure counts */ }",
            "for attempt := 0; attempt < 4; attempt++ { /* every failure counts */ }",
        ],
        Rule::NoBackoff | Rule::NoJitter | Rule::UncappedBackoff => [
            "time.sleep(random.uniform(0, min(8, 0.5 * 2**attempt)))",
            "await sleep(Math.random() * Math.min(8000, 500 * 2 ** attempt));",
            "time.Sleep(time.Duration(rand.Float64()*math.Min(8e3, math.Ldexp(500, attempt))) * time.Millisecond)",
        ],
        Rule::RetriesClientErrors => [
            "if response.status_code < 500 and response.status_code not in (408, 429):\n    return response",
            "if (response.status < 500 && ![408, 429].includes(response.status)) return response;",
            "if resp.StatusCode < 500 && resp.StatusCode != 408 && resp.StatusCode != 429 {\n\treturn resp, nil\n}",
        ],
        Rule::IgnoresRetryAfter => [
            "hint = response.headers.get(\"Retry-After\", \"\")\ndelay = max(delay, int(hint)) if hint.isdigit() else delay",
            "delay = Math.max(delay, 1000 * (Number(response.headers.get(\"retry-after\")) || 0));",
            "if seconds, err := strconv.Atoi(resp.Header.Get(\"Retry-After\")); err == nil && float64(seconds) > delay.Seconds() {\n\tdelay = time.Duration(seconds) * time.Second\n}",
        ],
        Rule::UnsafeRetry => [
            "headers[\"Idempotency-Key\"] = str(uuid.uuid4())  # once, before the first attempt",
            "headers[\"Idempotency-Key\"] = crypto.randomUUID(); // once, before the first attempt",
            "req.Header.Set(\"Idempotency-Key\", key) // the same key at every attempt",
        ],
        Rule::NoTimeout => [
            "requests.get(url, timeout=10)",
            "fetch(url, { signal: AbortSignal.timeout(10_000) })",
            "client := &http.Client{Timeout: 10 * time.Second}",
        ],
        Rule::StackedRetries | Rule::NoConcurrencyLimit => [
            "# Keep one layer of retries, and give the others a single attempt.",
            "// Keep one layer of retries, and give the others a single attempt.",
            "// Keep one layer of retries, and give the others a single attempt.",
        ],
    };
    pick(language, fixes)
}

pub fn bound_steps(language: Language) -> &'static str {
    pick(
        language,
        [
            "for step in range(25):  # and say so if the steps run out",
            "for (let step = 0; step < 25; step++) { /* and say so if the steps run out */ }",
            "for step := 0; step < 25; step++ { /* and say so if the steps run out */ }",
        ],
    )
}

/// How to turn off the innermost layer of a stack.
pub fn unstack(language: Language, innermost: &str) -> &'static str {
    let fixes = match innermost {
        "the OpenAI SDK" => [
            "client = OpenAI(max_retries=0)",
            "const client = new OpenAI({ maxRetries: 0 });",
            "client := openai.NewClient(option.WithMaxRetries(0))",
        ],
        "the Anthropic SDK" => [
            "client = Anthropic(max_retries=0)",
            "const client = new Anthropic({ maxRetries: 0 });",
            "client := anthropic.NewClient(option.WithMaxRetries(0))",
        ],
        "the Stripe SDK" => [
            "stripe.max_network_retries = 0",
            "const stripe = new Stripe(key, { maxNetworkRetries: 0 });",
            "config := &stripe.BackendConfig{MaxNetworkRetries: stripe.Int64(0)}",
        ],
        "got" => return "got(url, { retry: { limit: 0 } })",
        _ => return hand_written(language, Rule::StackedRetries),
    };
    pick(language, fixes)
}
