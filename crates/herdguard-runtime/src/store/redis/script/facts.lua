-- Facts: a hash of records, and a sorted set of those that are news, by position.

local UNTIL, VERSION, WRITTEN_AT, VALUE = 1, 2, 3, 4

-- Those that this exchange has written, and the message that will push its news.
local written, pushed = {}, {}

local function load_fact(key)
  local fact = written[key]
  if fact == nil then
    local packed = call('HGET', FACTS, key)
    fact = packed and unpack_record(FACTS, packed, 3)
  end
  return fact and now < fact[UNTIL] and fact
end

local function answer_fact(fact)
  answer(fact[UNTIL], fact[VERSION])
  texts[#texts + 1] = fact[VALUE]
end

local function yields_to(fact, write)
  if write.below then
    return fact[VERSION] < write.below
  end
  return now < fact[WRITTEN_AT] or now >= add(fact[WRITTEN_AT], write.older_than)
end

local function write_fact(write)
  local key, standing = write.key, load_fact(write.key)
  if standing and not yields_to(standing, write) then
    answer(false, true)
    return answer_fact(standing)
  end
  if write.ends <= now then
    if standing then
      written[key] = false
      queue('HDEL', FACTS, key)
      queue('ZREM', NEWS, key)
    end
    return answer(true, false)
  end
  local version = write.below or max(now, standing and add(standing[VERSION], 1) or 0)
  local fact = { write.ends, version, write.below or now, write.value }
  written[key] = fact
  queue('HSET', FACTS, key, cmsgpack.pack(fact))
  expire_at(write.ends, 'f', key)
  if write.is_news then
    if head.made == 0 then
      head.made = now
    end
    if #pushed == 0 then
      pushed = { ask.space, digits(head.made), digits(head.position) }
    end
    head.position = max(now, add(head.position, 1))
    queue('ZADD', NEWS, digits(head.position), key)
    pushed[#pushed + 1] =
      { digits(head.position), key, write.value, digits(write.ends), digits(version) }
  else
    queue('ZREM', NEWS, key)
  end
  answer(true, true)
  answer_fact(fact)
end

local function answer_news(cursor)
  local is_valid = cursor.made == head.made and cursor.position <= head.position
  local after, page = is_valid and cursor.position or 0, {}
  if after < head.position then
    page = call('ZRANGEBYSCORE', NEWS, '(' .. digits(after), '+inf', 'WITHSCORES', 'LIMIT', 0, NEWS_PAGE)
  end
  local has_more = #page == 2 * NEWS_PAGE
  answer(after, head.made, has_more and tonumber(page[#page]) or head.position, has_more)
  for index = 1, #page, 2 do
    local fact = load_fact(page[index])
    if fact then
      answer(tonumber(page[index + 1]))
      texts[#texts + 1] = page[index]
      answer_fact(fact)
    end
  end
end

local function push_news()
  if #pushed > 0 then
    -- A user that may not publish leaves the others to ask.
    redis.pcall('PUBLISH', ask.channel, cjson.encode(pushed))
  end
end
