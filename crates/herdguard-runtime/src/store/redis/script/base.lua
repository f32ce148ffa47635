-- The files of this folder, joined, are one script: herdguard_core::ledger for Redis.
--
-- Redis cannot undo a script's writes, so they are queued until everything has been read and found
-- sound. The Rust side supplies the constants in capitals.

local HEAD, EXPIRY, FACTS, NEWS, LIVE = unpack(KEYS, 1, 5)
local FIRST_COUNTER_KEY = 6

local call, min, max, floor, ceil = redis.call, math.min, math.max, math.floor, math.ceil
local ask = cjson.decode(ARGV[1])
local instance = ask.instance

local now = ask.now
if not now then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- Lua's own conversion keeps only 14 digits, and a time has 16.
local function digits(number)
  return string.format('%d', number)
end

local function add(one, other)
  return min(one + other, MAX_EXACT)
end

local function less(one, other)
  return max(one - other, 0)
end

local function damaged(key)
  error('HERDGUARD-REFUSED<the key ' .. key .. ' holds something that herdguard did not write>', 0)
end

-- A record is a MessagePack list, which keeps all of a number's digits. It starts with `numbers`
-- of them.
local function unpack_record(key, packed, numbers)
  local _, record = pcall(cmsgpack.unpack, packed)
  for index = 1, numbers do
    if type(record) ~= 'table' or type(record[index]) ~= 'number' then
      damaged(key)
    end
  end
  return record
end

local figures, texts, queued = {}, {}, {}

local function answer(...)
  for _, value in ipairs({ ... }) do
    figures[#figures + 1] = value == true and 1 or value or 0
  end
end

local function queue(...)
  queued[#queued + 1] = { ... }
end

-- What must outlast eviction has no TTL, and is listed here for `sweep`.
local function expire_at(time, kind, name)
  queue('ZADD', EXPIRY, digits(time), kind .. name)
end

local head = { made = 0, position = 0, heard = 0, silence_ended = 0, resume_at = 0 }
local packed_head = call('GET', HEAD)
if packed_head then
  head.made, head.position, head.heard, head.silence_ended, head.resume_at =
    unpack(unpack_record(HEAD, packed_head, 5))
end

local function note_presence()
  if head.made == 0 then
    head.made = now
  end
  if now >= head.heard + MAX_SILENCE or now < head.silence_ended then
    head.silence_ended = now
  end
  head.heard = now
  head.resume_at = min(head.resume_at, now + SETTLE_TIME)
  local settled = head.silence_ended + SETTLE_TIME
  if ask.is_returning and now < settled and head.resume_at <= now then
    head.resume_at = settled
  end
end

local function save_head()
  local packed =
    cmsgpack.pack({ head.made, head.position, head.heard, head.silence_ended, head.resume_at })
  if head.made > 0 and packed ~= packed_head then
    call('SET', HEAD, packed)
  end
end
