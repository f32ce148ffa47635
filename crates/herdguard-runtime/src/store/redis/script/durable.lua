-- What must not be lost: the format, the manual pause, claims and quotas. No key here has a TTL.

local function check_format()
  fetch(STATE, { 'format', 'paused', 'pause_version' })
  local format = get_number(STATE, 'format')
  if format and format > FORMAT then
    refuse('it is in format ' .. digits(format) .. ', which needs a newer herdguard')
  elseif format ~= FORMAT and call('EXISTS', STATE) == 1 then
    damaged(STATE)
  end
  put_number(STATE, 'format', FORMAT)
end

local function settle_pause()
  local paused, version = get_number(STATE, 'paused') or 0, get_number(STATE, 'pause_version') or 0
  if paused > 1 then
    damaged(STATE)
  end
  local before = version
  if ask.pause_version > version then
    paused, version = ask.paused, ask.pause_version
  end
  if ask.set_pause then
    paused, version = ask.set_pause, max(now, add(version, 1))
  end
  if version ~= before or ask.set_pause then
    put_number(STATE, 'paused', paused)
    put_number(STATE, 'pause_version', version)
  end
  answer(paused, version)
end

local function apply_claim(claim)
  local name = 'claim:' .. claim.name
  local last = get_number(STATE, name)
  local standing = last and now < add(min(last, now), claim.hold)
  put_number(STATE, name, standing and min(last, now) or now)
  answer(not standing)
end

local COUNTER = {
  'generation', 'reserved', 'drift', 'since', 'ends', 'heard',
  'restored_reserved', 'restored_drift', 'restored_by', 'awaited', 'restoring_since',
}

-- The counter for this period, and its figures as they are stored.
local function load_counter(key, taken_field)
  fetch(key, { taken_field, unpack(COUNTER) })
  local counter, stored, found = {}, {}, 0
  for _, name in ipairs(COUNTER) do
    stored[name] = get_number(key, name)
    counter[name] = stored[name] or 0
    found = found + (stored[name] and 1 or 0)
  end
  if found < #COUNTER and call('EXISTS', key) == 1 then
    damaged(key)
  end
  if counter.ends <= now then
    local generation = max(now, add(counter.generation, 1))
    for _, name in ipairs(COUNTER) do
      counter[name] = 0
    end
    counter.generation, counter.since, counter.heard, stored = generation, now, false, {}
    clear(key)
  end
  return counter, stored
end

local function on_rollback(counter)
  counter.generation = max(now, add(counter.generation, 1))
  counter.restored_reserved, counter.restored_drift = counter.reserved, counter.drift
  counter.restored_by, counter.awaited, counter.restoring_since = 0, 0, 0
end

local function restore(counter, seen, seen_by)
  if counter.restored_by == 0 then
    counter.restoring_since = now
  end
  counter.awaited = max(counter.awaited, seen_by)
  for _, name in ipairs({ 'reserved', 'drift' }) do
    local most = 'restored_' .. name
    counter[name] = add(counter[name], less(seen[name], counter[most]))
    counter[most] = max(counter[most], seen[name])
  end
  counter.since = min(counter.since, seen.since)
end

local function apply_quota(me, key, quota)
  if now < quota.start or now >= quota.ends then
    return answer(false)
  end
  local taken_field, restored_field = 'taken:' .. instance, 'restored:' .. instance
  local counter, stored = load_counter(key, taken_field)
  if counter.heard and quota.seen_at > counter.heard then
    on_rollback(counter)
  end
  counter.ends, counter.heard = quota.ends, max(counter.heard or 0, now)
  local recorded = get_number(key, taken_field) or 0

  if quota.seen and quota.seen.generation ~= counter.generation then
    restore(counter, quota.seen, quota.seen_by)
    -- A repeat means that the reply was lost, and with it a grant that has to go back.
    if get_number(key, restored_field) ~= counter.generation then
      put_number(key, restored_field, counter.generation)
      recorded, counter.restored_by = quota.taken, counter.restored_by + 1
    end
  end
  if quota.fresh then
    recorded = min(recorded, quota.taken)
  end
  counter.reserved = max(add(counter.reserved, quota.taken - recorded), 0)

  end_lease(me, quota.id)
  local total, mine = held_total(quota.id), min(quota.held, quota.taken)
  if total.generation ~= counter.generation then
    total.generation, total.held = counter.generation, 0
  end
  local held = add(total.held, mine)

  if quota.set_used then
    counter.reserved, counter.drift, counter.since = add(quota.set_used, held), 0, quota.start
  end
  if quota.provider_used then
    local unseen = less(quota.provider_used, less(counter.reserved, held))
    counter.reserved, counter.drift = add(counter.reserved, unseen), add(counter.drift, unseen)
    counter.since = quota.start
  end

  local restoring = counter.restored_by < counter.awaited
    and counter.restoring_since <= now
    and now < counter.restoring_since + SETTLE_TIME
  local granted = min(quota.want, less(quota.ceiling, counter.reserved))
  if restoring or granted < quota.least then
    granted = 0
  end
  counter.reserved, total.held = counter.reserved + granted, add(held, granted)
  me.leases[quota.id] = { generation = counter.generation, held = add(mine, granted) }

  for _, name in ipairs(COUNTER) do
    if counter[name] ~= stored[name] then
      put_number(key, name, counter[name])
    end
  end
  put_number(key, taken_field, add(quota.taken, granted))
  answer(true, granted, counter.generation, counter.reserved, counter.drift, counter.since)
  answer(total.held, restoring)
end

local function forget_part(key)
  for _, name in ipairs({ 'taken:' .. instance, 'restored:' .. instance }) do
    if get(key, name) then
      put(key, name, false)
    end
  end
end
