-- Counts and turns. Both are laid out as in format 1, so guards of that format share them.

local TALLY = {
  'generation', 'heard', 'reserved', 'drift', 'since', 'ends',
  'restored_reserved', 'restored_drift', 'restored_by', 'awaited', 'restoring_since',
  'taken:' .. instance, 'restored:' .. instance, 'unheard:' .. instance,
}
local FIELDS = #TALLY - 3
local TAKEN, RESTORED, UNHEARD = unpack(TALLY, FIELDS + 1)

local function to_number(key, text)
  local number = text and string.find(text, '^%d+$') and tonumber(text)
  if text and not (number and number <= MAX_EXACT) then
    damaged(key)
  end
  return number
end

-- Its figures, and the same as they are stored. `heard` is the count's version.
local function load_tally(key)
  local found, tally, stored, missing = call('HMGET', key, unpack(TALLY)), {}, {}, false
  for index, name in ipairs(TALLY) do
    stored[name] = to_number(key, found[index])
    tally[name] = stored[name] or 0
    missing = missing or index <= FIELDS and not stored[name]
  end
  if missing and call('EXISTS', key) == 1 then
    damaged(key)
  end
  return tally, stored
end

local function save_tally(key, tally, stored)
  local set = { 'HSET', key }
  for index, name in ipairs(TALLY) do
    if index > FIELDS and tally[name] == 0 then
      if stored[name] then
        queue('HDEL', key, name)
      end
    elseif tally[name] ~= stored[name] then
      set[#set + 1] = name
      set[#set + 1] = digits(tally[name])
    end
  end
  if #set > 2 then
    queue(unpack(set))
  end
  if tally.ends ~= stored.ends then
    expire_at(tally.ends, 'c', key)
  end
end

local function restore(tally, seen)
  if tally.restored_by == 0 then
    tally.restoring_since = now
  end
  tally.awaited = max(tally.awaited, seen.by)
  for _, name in ipairs({ 'reserved', 'drift' }) do
    local most = 'restored_' .. name
    tally[name] = add(tally[name], less(seen[name], tally[most]))
    tally[most] = max(tally[most], seen[name])
  end
  tally.since, tally.heard = min(tally.since, seen.since), max(tally.heard, seen.version)
end

local function settle(tally, spending, held)
  local seen, taken = spending.seen, spending.taken
  if not seen then
    if tally[UNHEARD] ~= spending.first_asked or tally[UNHEARD] <= tally.restoring_since then
      tally[TAKEN] = min(tally[TAKEN], taken)
    end
  elseif seen.generation ~= tally.generation then
    restore(tally, seen)
    if tally[RESTORED] ~= tally.generation then
      tally[TAKEN], tally[RESTORED] = min(seen.taken, taken), tally.generation
      tally.restored_by = tally.restored_by + 1
    end
  end
  tally.reserved, tally[TAKEN] = max(add(tally.reserved, taken - tally[TAKEN]), 0), taken

  if spending.set_used then
    tally.reserved, tally.drift, tally.since = add(spending.set_used, held), 0, spending.start
  end
  if spending.provider_used then
    local unseen = less(spending.provider_used, less(tally.reserved, held))
    tally.reserved, tally.drift = add(tally.reserved, unseen), add(tally.drift, unseen)
    tally.since = spending.start
  end
end

local function grant(counter, in_use)
  local offer = min(counter.want, less(counter.ceiling, in_use))
  return offer < counter.least and 0 or offer
end

-- Returns the grant, and adds the count to `reply`.
local function reserve(counter, key, leases, borrowed, reply)
  local spending, tally, stored = counter.spending, load_tally(key)
  if tally.ends <= now then
    for _, name in ipairs(TALLY) do
      tally[name] = 0
    end
    tally.generation, tally.heard, tally.since, stored = now, now, now, {}
    queue('UNLINK', key)
  elseif spending.seen and spending.seen.version > tally.heard then
    tally.generation, tally.heard = max(now, add(tally.generation, 1)), max(now, tally.heard)
    tally.restored_reserved, tally.restored_drift = tally.reserved, tally.drift
    tally.restored_by, tally.awaited, tally.restoring_since = 0, 0, 0
  end
  tally.ends = spending.ends
  drop_lapsed(leases, tally.generation)
  remove_lease(leases)
  settle(tally, spending, add(leases.total.held, counter.held))

  local restoring = tally.restored_by < tally.awaited
    and tally.restoring_since <= now
    and now < tally.restoring_since + SETTLE_TIME
  local granted = restoring and 0 or grant(counter, add(tally.reserved, borrowed))
  tally.reserved, tally[TAKEN] = add(tally.reserved, granted), add(tally[TAKEN], granted)
  tally[UNHEARD] = granted > 0 and not spending.seen and spending.first_asked or 0
  if spending.is_last then
    tally[TAKEN], tally[RESTORED], tally[UNHEARD] = 0, 0, 0
  end
  for _, name in ipairs({ 'generation', 'heard', 'reserved', 'drift', 'since', TAKEN }) do
    if tally[name] ~= (stored[name] or 0) then
      tally.heard = add(tally.heard, 1)
      break
    end
  end
  save_tally(key, tally, stored)
  loaded_leases[leases.key].reserved = tally.reserved
  reply.count = { tally.generation, tally.heard, tally.reserved, tally.drift, tally.since, restoring }
  return granted
end

local function borrow(counter, key, leases)
  remove_lease(leases)
  local reserved = loaded_leases[leases.key].reserved
  if not reserved and counter.want > 0 then
    local found = call('HMGET', key, 'reserved', 'ends')
    reserved = now < (to_number(key, found[2]) or 0) and to_number(key, found[1])
  end
  return grant(counter, add(reserved or 0, add(leases.total.held, counter.held)))
end

local function apply_counter(counter, key, leases_key, ranks)
  local spending, kinds = counter.spending, load_leases(leases_key)
  drop_lapsed(kinds[BORROWED], 0, ranks)
  if spending and (now < spending.start or now >= spending.ends) then
    return answer(false)
  elseif spending and spending.set_used then
    drop_all(kinds[BORROWED])
  end
  local leases, reply = kinds[spending and RESERVED or BORROWED], { count = { 0, 0, 0, 0, 0, 0 } }
  local granted = spending and reserve(counter, key, leases, kinds[BORROWED].total.held, reply)
    or borrow(counter, key, leases)
  local held, total = add(counter.held, granted), leases.total
  local all_held = add(total.held, held)
  answer(true, granted, all_held, spending and kinds[BORROWED].total.held or all_held)
  answer(total.holders, total.short, 0)
  -- The rank is known only once the queued writes have been made.
  counter.rank_at = #figures
  answer(unpack(reply.count))
  insert_lease(leases, held, counter, ranks)
end

local function load_turns(key)
  local packed = call('HGET', LIVE, 'rate:' .. key)
  local state = packed and select(2, pcall(cmsgpack.unpack, packed)) or { next_free = 0 }
  if type(state) ~= 'table' or type(state.next_free) ~= 'number' then
    damaged(LIVE)
  end
  -- A guard of format 1 moves `next_free` and nothing else, so the expiry is kept relative to it.
  return state, state.kept_for and add(state.next_free, state.kept_for)
end

local function apply_turns(turns)
  local spacing, horizon = turns.spacing_ns, turns.horizon
  local state, expires = load_turns(turns.key)
  local known = now < (expires or MAX_EXACT) and state.next_free or 0
  local furthest = add(add(now, horizon), ceil(spacing / 1000))
  local next_free = min(max(known, turns.next_free), furthest)
  local first = max(now - turns.look_back, next_free, head.resume_at)
  local function fit(span)
    return first <= now + span and floor((now + span - first) * 1000 / spacing) + 1 or 0
  end
  local granted = min(turns.want, max(min(fit(horizon), turns.share), fit(floor(horizon / 4))))
  if granted > 0 then
    next_free = add(first, ceil(granted * spacing / 1000))
  end
  state.next_free, state.kept_for = next_free, 2 * turns.look_back + horizon
  queue('HSET', LIVE, 'rate:' .. turns.key, cmsgpack.pack(state))
  queue('PEXPIRE', LIVE, TURNS_TTL_MS)
  if not expires then
    expire_at(add(next_free, state.kept_for), 't', turns.key)
  end
  answer(first, granted, next_free)
end
