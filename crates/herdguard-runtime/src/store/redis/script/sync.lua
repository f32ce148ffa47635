-- One exchange. The reply is a list of figures and a list of texts, in the order that wire.rs reads
-- them. Both are empty if the exchange has been overtaken.

-- When something that was listed to expire really does, as it may have been used since.
local function sweep(entry)
  local kind, name, expires = string.sub(entry, 1, 1), string.sub(entry, 2), 0
  if kind == 'c' then
    expires = tonumber(redis.pcall('HGET', name, 'ends')) or 0
  elseif kind == 't' then
    expires = select(2, load_turns(name)) or 0
  elseif load_fact(name) then
    expires = load_fact(name)[UNTIL]
  end
  if expires > now then
    return call('ZADD', EXPIRY, digits(expires), entry)
  elseif kind == 'c' then
    call('UNLINK', name)
  elseif kind == 't' then
    call('HDEL', LIVE, 'rate:' .. name)
  else
    call('HDEL', FACTS, name)
    call('ZREM', NEWS, name)
  end
  call('ZREM', EXPIRY, entry)
end

-- Each counter has a key for its count, one for its leases and one for their ranks.
local function keys_of(index, counter)
  local first = FIRST_COUNTER_KEY + 3 * (index - 1)
  return KEYS[first], KEYS[first + 1], counter.is_ranked and KEYS[first + 2]
end

for index, counter in ipairs(ask.counters) do
  local kinds = load_leases((select(2, keys_of(index, counter))))
  if last_serial(kinds[counter.spending and RESERVED or BORROWED]) > ask.serial then
    return { {}, {} }
  end
end

-- More than an exchange can add, so that a busy space never falls behind.
local sweepable = SWEPT_AT_ONCE + 2 * (#ask.counters + #ask.turns + #ask.facts)
local expired = call('ZRANGEBYSCORE', EXPIRY, '-inf', digits(now), 'LIMIT', 0, sweepable)

if ask.is_noted then
  note_presence()
end
answer(now, head.resume_at)
for index, counter in ipairs(ask.counters) do
  apply_counter(counter, keys_of(index, counter))
end
for _, turns in ipairs(ask.turns) do
  apply_turns(turns)
end
if #ask.facts > 0 then
  -- Read now, while a refusal still leaves everything as it was.
  call('ZCARD', NEWS)
end
for _, write in ipairs(ask.facts) do
  write_fact(write)
end

-- Writing begins.
save_head()
for _, command in ipairs(queued) do
  call(unpack(command))
end
for _, entry in ipairs(expired) do
  sweep(entry)
end
for index, counter in ipairs(ask.counters) do
  local ranks = select(3, keys_of(index, counter))
  if ranks and counter.rank_at then
    figures[counter.rank_at] = call('ZLEXCOUNT', ranks, '-', '(' .. instance)
  end
end
if ask.cursor then
  answer_news(ask.cursor)
end
push_news()
return { figures, texts }
