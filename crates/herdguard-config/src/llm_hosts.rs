//! The LLM APIs that `herdguard run --max-spend` guards without being told of them.

use url::Url;

use crate::address;

const HOSTS: [(&str, &str); 19] = [
    ("openai", "api.openai.com"),
    ("openai-eu", "eu.api.openai.com"),
    ("openai-us", "us.api.openai.com"),
    ("anthropic", "api.anthropic.com"),
    ("gemini", "generativelanguage.googleapis.com"),
    ("vertex", "aiplatform.googleapis.com"),
    ("openrouter", "openrouter.ai"),
    ("cerebras", "api.cerebras.ai"),
    ("cohere", "api.cohere.com"),
    ("cohere-ai", "api.cohere.ai"),
    ("deepseek", "api.deepseek.com"),
    ("fireworks", "api.fireworks.ai"),
    ("groq", "api.groq.com"),
    ("huggingface", "router.huggingface.co"),
    ("mistral", "api.mistral.ai"),
    ("moonshot", "api.moonshot.ai"),
    ("perplexity", "api.perplexity.ai"),
    ("together", "api.together.xyz"),
    ("xai", "api.x.ai"),
];

/// The variables from which SDKs take another address for their API.
const URL_VARIABLES: [(&str, &str); 6] = [
    ("openai-base-url", "OPENAI_BASE_URL"),
    ("openai-api-base", "OPENAI_API_BASE"),
    ("azure-openai", "AZURE_OPENAI_ENDPOINT"),
    ("anthropic-base-url", "ANTHROPIC_BASE_URL"),
    ("gemini-base-url", "GOOGLE_GEMINI_BASE_URL"),
    ("bedrock-endpoint", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
];

/// An API with a host for each region.
struct Regional {
    name: &'static str,
    /// What stands before and after the region.
    host: [&'static str; 2],
    regions: &'static str,
    /// Each may name one more.
    variables: [&'static str; 2],
}

const REGIONAL: [Regional; 2] = [
    Regional {
        name: "bedrock",
        host: ["bedrock-runtime.", ".amazonaws.com"],
        regions: "us-east-1 us-east-2 us-west-1 us-west-2 ca-central-1 sa-east-1 eu-central-1 \
                  eu-central-2 eu-north-1 eu-south-1 eu-south-2 eu-west-1 eu-west-2 eu-west-3 \
                  ap-northeast-1 ap-northeast-2 ap-northeast-3 ap-south-1 ap-south-2 \
                  ap-southeast-1 ap-southeast-2",
        variables: ["AWS_REGION", "AWS_DEFAULT_REGION"],
    },
    Regional {
        name: "vertex",
        host: ["", "-aiplatform.googleapis.com"],
        regions: "us-central1 us-east1 us-east4 us-east5 us-south1 us-west1 us-west4 europe-west1 \
                  europe-west2 europe-west3 europe-west4 europe-west9 europe-north1 asia-east1 \
                  asia-northeast1 asia-south1 asia-southeast1 australia-southeast1",
        variables: ["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"],
    },
];

/// Each with a name for its upstream. A host may come more than once.
pub(crate) fn all(env: &dyn Fn(&str) -> Option<String>) -> Vec<(String, Url)> {
    let mut all: Vec<_> =
        HOSTS.iter().map(|(name, host)| (name.to_string(), format!("https://{host}"))).collect();
    for Regional { name, host: [before, after], regions, variables } in REGIONAL {
        let named = variables.into_iter().filter_map(env).filter(|it| !it.is_empty());
        for region in regions.split(' ').map(str::to_owned).chain(named) {
            all.push((format!("{name}-{region}"), format!("https://{before}{region}{after}")));
        }
    }
    all.extend(URL_VARIABLES.iter().filter_map(|(name, it)| Some((name.to_string(), env(it)?))));
    // A variable that makes no sense is the program's to report.
    let origin = |url: &str| {
        address::upstream_url(&Url::parse(url).ok()?.origin().ascii_serialization()).ok()
    };
    let valid = |(name, url): (String, String)| Some((address::name(&name).ok()?, origin(&url)?));
    all.into_iter().filter_map(valid).collect()
}
