-- The files of this folder, joined, are one script: herdguard_core::ledger for Redis.
--
-- Redis cannot undo a script's writes, so they are put off until everything has been read and
-- found sound. The Rust side supplies the constants in capitals.

local STATE, LIVE, HEARD, IDS, WAITING, NOTICES = unpack(KEYS, 1, 6)
local FIRST_QUOTA_KEY = 7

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
  return string.format('%.0f', number)
end

local function add(one, other)
  return min(one + other, MAX_EXACT)
end

local function less(one, other)
  return max(one - other, 0)
end

local function refuse(why)
  error('HERDGUARD-REFUSED<' .. why .. '>', 0)
end

local function damaged(key)
  refuse('the key ' .. key .. ' holds something that herdguard did not write')
end

local reply = {}

local function answer(...)
  for _, value in ipairs({ ... }) do
    reply[#reply + 1] = value == true and 1 or value or 0
  end
end

local queued = {}

local function queue(...)
  queued[#queued + 1] = { ... }
end

local function run_queued()
  for _, command in ipairs(queued) do
    call(unpack(command))
  end
end

-- Hashes, as they will be once they are saved. A field that is missing is false.
local hashes = {}

local function hash(key)
  hashes[key] = hashes[key] or { fields = {}, changed = {} }
  return hashes[key]
end

local function fetch(key, names)
  local it = hash(key)
  local values = it.cleared and {} or call('HMGET', key, unpack(names))
  for index, name in ipairs(names) do
    if it.fields[name] == nil then
      it.fields[name] = values[index] or false
    end
  end
end

local function get(key, name)
  local fields = hash(key).fields
  if fields[name] == nil then
    fetch(key, { name })
  end
  return fields[name]
end

local function put(key, name, value)
  local it = hash(key)
  if it.fields[name] ~= value then
    it.fields[name], it.changed[name] = value, true
  end
end

local function clear(key)
  hashes[key] = { fields = {}, changed = {}, cleared = true }
  queue('UNLINK', key)
end

local function save_hashes()
  for key, it in pairs(hashes) do
    local set = {}
    for name in pairs(it.changed) do
      if it.fields[name] then
        set[#set + 1] = name
        set[#set + 1] = it.fields[name]
      else
        call('HDEL', key, name)
      end
    end
    -- In batches, as `unpack` has only so much stack.
    for first = 1, #set, 1000 do
      call('HSET', key, unpack(set, first, min(first + 999, #set)))
    end
  end
end

-- Durable state is decimal fields, for the operator to read.
local function get_number(key, name)
  local text = get(key, name)
  local number = text and string.find(text, '^%d+$') and tonumber(text)
  if text and not (number and number <= MAX_EXACT) then
    damaged(key)
  end
  return number
end

local function put_number(key, name, number)
  put(key, name, digits(number))
end

-- Soft state is MessagePack records in LIVE, which keeps all of a number's digits.
local records = {}

local function check_shape(found, blank)
  if type(found) ~= 'table' then
    damaged(LIVE)
  end
  for name, value in pairs(blank) do
    if type(found[name]) ~= type(value) then
      damaged(LIVE)
    end
  end
end

-- The record, to be changed in place. `blank` gives its shape, and stands in if it is missing.
local function record(name, blank)
  if not records[name] then
    local packed, found = get(LIVE, name), blank
    if packed then
      found = select(2, pcall(cmsgpack.unpack, packed))
      check_shape(found, blank)
    end
    records[name] = found
  end
  return records[name]
end

local function has_record(name)
  return records[name] or get(LIVE, name)
end

local function drop_record(name)
  records[name] = nil
  put(LIVE, name, false)
end

local function save_records()
  for name, found in pairs(records) do
    put(LIVE, name, cmsgpack.pack(found))
  end
end

local function keep_soft(key)
  call('PEXPIRE', key, SOFT_TTL_MS)
end
