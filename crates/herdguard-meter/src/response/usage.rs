//! The usage object of each API, turned into counts that do not overlap.
//!
//! The keys say whether the cached tokens are part of the input or come on top of it. So one
//! reader serves every API, and also a gateway that answers in a mix of them.

use crate::decimal;
use crate::json::Cursor;
use crate::price::{Counts, ServiceTier, Unit};

/// The figures of a stream are cumulative, so a later one replaces an earlier one.
#[derive(Default)]
pub(crate) struct Usage {
    /// The whole input, with the cached tokens.
    prompt: Option<u64>,
    pub(super) input: Option<u64>,
    /// These are part of `prompt` or `input`.
    cache_read: Option<u64>,
    cache_write: Option<u64>,
    /// These come on top of `input`.
    pub(super) extra_cache_read: Option<u64>,
    pub(super) extra_cache_write: Option<u64>,
    cache_write_1h: Option<u64>,
    audio_input: Option<u64>,
    audio_cache_read: Option<u64>,
    pub(super) output: Option<u64>,
    /// These are part of `output`.
    reasoning: Option<u64>,
    audio_output: Option<u64>,
    image_output: Option<u64>,
    /// Gemini counts these apart from its prompt and its candidates.
    tool_prompt: Option<u64>,
    thoughts: Option<u64>,
    total: Option<u64>,
    /// Anthropic's compaction and advisor, which its other figures leave out.
    side_iterations: Counts,
    pub(crate) web_searches: Option<u64>,
    pub(crate) tier: Option<ServiceTier>,
    /// OpenRouter's charge, in billionths of a dollar.
    pub(crate) cost: Option<u64>,
    /// With the user's own key, the provider charges `upstream_cost` besides.
    pub(crate) is_byok: bool,
    pub(crate) upstream_cost: Option<u64>,
}

impl Usage {
    pub(super) fn read(&mut self, raw: &[u8]) {
        Cursor::new(raw).object(|cursor, key| self.member(cursor, key));
    }

    fn member(&mut self, cursor: &mut Cursor<'_>, key: &[u8]) {
        match key {
            b"prompt_tokens" => set(&mut self.prompt, cursor),
            b"promptTokenCount" => {
                set(&mut self.prompt, cursor);
                // Gemini leaves out a count of zero.
                self.output.get_or_insert(0);
            }
            b"input_tokens" | b"inputTokens" | b"inputTokenCount" => set(&mut self.input, cursor),
            b"completion_tokens"
            | b"output_tokens"
            | b"outputTokens"
            | b"outputTokenCount"
            | b"candidatesTokenCount" => set(&mut self.output, cursor),
            b"total_tokens" => set(&mut self.total, cursor),
            b"cached_tokens" | b"prompt_cache_hit_tokens" | b"cachedContentTokenCount" => {
                set(&mut self.cache_read, cursor);
            }
            b"cache_read_input_tokens" | b"cacheReadInputTokens" | b"cacheReadInputTokenCount" => {
                set(&mut self.extra_cache_read, cursor);
            }
            b"cache_creation_input_tokens"
            | b"cacheWriteInputTokens"
            | b"cacheWriteInputTokenCount" => set(&mut self.extra_cache_write, cursor),
            b"toolUsePromptTokenCount" => set(&mut self.tool_prompt, cursor),
            b"thoughtsTokenCount" => set(&mut self.thoughts, cursor),
            b"prompt_tokens_details" | b"input_tokens_details" => {
                cursor.object(|cursor, key| match key {
                    b"cached_tokens" => set(&mut self.cache_read, cursor),
                    b"cache_write_tokens" => set(&mut self.cache_write, cursor),
                    b"audio_tokens" => set(&mut self.audio_input, cursor),
                    _ => {}
                });
            }
            b"completion_tokens_details" | b"output_tokens_details" => {
                cursor.object(|cursor, key| match key {
                    b"reasoning_tokens" => set(&mut self.reasoning, cursor),
                    b"audio_tokens" => set(&mut self.audio_output, cursor),
                    b"image_tokens" => set(&mut self.image_output, cursor),
                    _ => {}
                });
            }
            b"cache_creation" => {
                set_member(&mut self.cache_write_1h, cursor, b"ephemeral_1h_input_tokens");
            }
            b"server_tool_use" => {
                set_member(&mut self.web_searches, cursor, b"web_search_requests")
            }
            b"cacheDetails" => self.cache_write_1h = labelled(cursor.value(), b"\"1h\""),
            b"promptTokensDetails" => self.audio_input = labelled(cursor.value(), b"\"AUDIO\""),
            b"cacheTokensDetails" => self.audio_cache_read = labelled(cursor.value(), b"\"AUDIO\""),
            b"candidatesTokensDetails" => {
                let details = cursor.value();
                self.audio_output = labelled(details, b"\"AUDIO\"");
                self.image_output = labelled(details, b"\"IMAGE\"");
            }
            b"iterations" => self.side_iterations = side_iterations(cursor),
            b"service_tier" | b"serviceTier" | b"trafficType" => {
                self.tier = Some(ServiceTier::parse(&cursor.text()));
            }
            b"cost" => self.cost = decimal::units(cursor.value()),
            b"is_byok" => self.is_byok = cursor.value() == b"true",
            b"cost_details" => cursor.object(|cursor, key| {
                if key == b"upstream_inference_cost" {
                    self.upstream_cost = decimal::units(cursor.value());
                }
            }),
            _ => {}
        }
    }

    /// Fills in the input units. Returns false if no input was reported.
    pub(crate) fn count_input(&self, counts: &mut Counts) -> bool {
        // Some servers give only a total for embeddings.
        let total_alone = self.total.filter(|_| self.output.is_none());
        let Some(mut rest) = self.prompt.or(self.input).or(total_alone) else { return false };
        let cache_read = self.cache_read.max(self.extra_cache_read).unwrap_or(0);
        let cache_write = self.cache_write.max(self.extra_cache_write).unwrap_or(0);
        if self.prompt.is_none() && self.cache_read.is_none() {
            rest = rest.saturating_add(cache_read).saturating_add(cache_write);
        }

        let mut read = take(&mut rest, Some(cache_read));
        let mut written = take(&mut rest, Some(cache_write));
        counts[Unit::AudioCacheRead] = take(&mut read, self.audio_cache_read);
        counts[Unit::CacheRead] = read;
        counts[Unit::CacheWrite1h] = take(&mut written, self.cache_write_1h);
        counts[Unit::CacheWrite] = written;
        let audio = self.audio_input.unwrap_or(0).saturating_sub(counts[Unit::AudioCacheRead]);
        counts[Unit::AudioInput] = take(&mut rest, Some(audio));
        counts[Unit::Input] = rest.saturating_add(self.tool_prompt.unwrap_or(0));
        self.add_side_iterations(counts, &Unit::INPUTS);
        true
    }

    /// Fills in the output units. Returns false if no output was reported.
    pub(crate) fn count_output(&self, counts: &mut Counts) -> bool {
        let Some(mut rest) = self.output else { return false };
        // xAI, and Gemini in OpenAI's format, have reasoning in the total but not in the output.
        let has_extra_input = self.extra_cache_read.max(self.extra_cache_write) > Some(0);
        let unlisted = match (self.total, self.prompt) {
            (Some(total), Some(prompt)) if !has_extra_input => {
                total.saturating_sub(prompt).saturating_sub(rest)
            }
            _ => 0,
        };
        counts[Unit::AudioOutput] = take(&mut rest, self.audio_output);
        counts[Unit::ImageOutput] = take(&mut rest, self.image_output);
        counts[Unit::Reasoning] = match self.thoughts.unwrap_or(unlisted) {
            0 => take(&mut rest, self.reasoning),
            apart => apart,
        };
        counts[Unit::Output] = rest;
        self.add_side_iterations(counts, &Unit::OUTPUTS);
        true
    }

    fn add_side_iterations(&self, counts: &mut Counts, units: &[Unit]) {
        for &unit in units {
            counts[unit] = counts[unit].saturating_add(self.side_iterations[unit]);
        }
    }
}

fn set(figure: &mut Option<u64>, cursor: &mut Cursor<'_>) {
    *figure = cursor.count().or(*figure);
}

fn set_member(figure: &mut Option<u64>, cursor: &mut Cursor<'_>, name: &[u8]) {
    cursor.object(|cursor, key| {
        if key == name {
            set(figure, cursor);
        }
    });
}

/// Takes a part out of a whole. A part that is reported as larger is only the whole.
fn take(whole: &mut u64, part: Option<u64>) -> u64 {
    let part = part.unwrap_or(0).min(*whole);
    *whole -= part;
    part
}

/// The count for one label, in a list such as `[{"modality": "AUDIO", "tokenCount": 5}]`.
fn labelled(list: &[u8], label: &[u8]) -> Option<u64> {
    let mut found = None;
    Cursor::new(list).array(|cursor| {
        let (mut has_label, mut count) = (false, None);
        cursor.object(|cursor, key| match key {
            b"modality" | b"ttl" => has_label = cursor.value() == label,
            b"tokenCount" | b"inputTokens" => count = cursor.count(),
            _ => {}
        });
        if has_label {
            found = count;
        }
    });
    found
}

fn side_iterations(cursor: &mut Cursor<'_>) -> Counts {
    let mut sum = Counts::default();
    cursor.array(|cursor| {
        let (mut is_side, mut usage) = (false, Usage::default());
        cursor.object(|cursor, key| match key {
            b"type" => is_side = matches!(&*cursor.text(), b"compaction" | b"advisor_message"),
            // Reading these would be recursion with no bound.
            b"iterations" => {}
            _ => usage.member(cursor, key),
        });
        if is_side {
            usage.side_iterations = sum;
            usage.count_input(&mut sum);
            usage.count_output(&mut sum);
        }
    });
    sum
}
