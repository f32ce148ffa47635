-- Rates, breakers, slots and notices. Each has a namesake in herdguard_core::ledger.

local function apply_rate(fleet, rate)
  local state, horizon = record('rate:' .. rate.id, { next_free = 0 }), add(now, rate.horizon)
  local furthest = add(horizon, ceil(rate.spacing_ns / 1000))
  state.next_free = min(max(state.next_free, rate.next_free), furthest)
  local first, granted = max(now - rate.look_back, state.next_free, fleet.resume_at), 0
  if first <= horizon then
    granted = min(rate.want, floor((horizon - first) * 1000 / rate.spacing_ns) + 1)
  end
  if granted > 0 then
    state.next_free = add(first, ceil(granted * rate.spacing_ns / 1000))
  end
  answer(first, granted, state.next_free)
end

local MILLION, MOST_RESULTS = 1000000, 4294967295

local function blend(mean, value, times)
  local kept, factor = 1, 31 / 32
  while times > 0 do
    if times % 2 == 1 then
      kept = kept * factor
    end
    factor, times = factor * factor, floor(times / 2)
  end
  return value + (mean - value) * kept
end

local function count_results(state, breaker)
  if breaker.successes == 0 then
    state.run = min(state.run + breaker.failures, MOST_RESULTS)
    return
  end
  local trailing = min(breaker.trailing, breaker.failures)
  local failures = breaker.failures - trailing
  local results = min(breaker.successes + failures, MOST_RESULTS)
  local with_run = blend(state.failure_rate, MILLION, state.run)
  state.failure_rate = floor(blend(with_run, MILLION * failures / results, results) + 0.5)
  state.run = trailing
end

-- Whether the instance is granted the probe.
local function tend(outage, breaker)
  if breaker.is_open then
    outage.confirmed = now
  end
  local over = outage.prober == instance and not breaker.probing
  if outage.lapses > 0 and (over or not has_record('member:' .. outage.prober)) then
    outage.lapses = 0
  end
  if now >= outage.lapses then
    outage.lapses = 0
  end
  if not breaker.probe or outage.lapses > 0 or now < outage.probe_at then
    return false
  end
  outage.probe_at = add(now, breaker.probe.interval)
  outage.prober, outage.lapses = instance, add(now, breaker.probe.lapse)
  return true
end

local function new_outage(since, probe_at)
  return { since = since, probe_at = probe_at, confirmed = now, prober = '', lapses = 0 }
end

local function apply_breaker(breaker)
  local state = record('breaker:' .. breaker.route, { run = 0, failure_rate = 0 })
  count_results(state, breaker)
  local outage, opened = state.outage, breaker.opened
  if outage then
    check_shape(outage, new_outage(0, 0))
    if breaker.well or now >= outage.confirmed + OUTAGE_TTL then
      outage = nil
    end
  end
  if opened and outage then
    outage.since = max(outage.since, opened.since)
  elseif opened then
    outage, state.run = new_outage(opened.since, opened.probe_at), 0
  end
  state.outage = outage
  answer(state.run, state.failure_rate, outage ~= nil)
  if outage then
    local granted = tend(outage, breaker)
    answer(outage.since, outage.probe_at, granted)
  end
end

-- `total` and the line leave this instance out.
local function contend(slots, total, room, place)
  local line, contenders = line_of(slots.id), total.seats + 1
  local front, back = '[' .. line, '(' .. line .. '~'
  if slots.limit < contenders and slots.holding > 0 then
    local longest = call('ZRANGEBYLEX', WAITING, front, back, 'LIMIT', '0', '1')[1]
    local since = longest and tonumber(string.sub(longest, #line + 1, #line + 16))
    if since and now >= since + STARVED_AFTER then
      return 0
    end
  end
  local ahead = call('ZLEXCOUNT', WAITING, front, place and '(' .. place or back)
  local share = max(floor(slots.limit / contenders), 1)
  return min(slots.need, share, room, max(room - ahead, slots.holding))
end

local function apply_slots(me, slots)
  local total, seat = slots_total(slots.id), me.seats[slots.id]
  local since, place = now, nil
  if seat then
    count_seat(total, seat, -1)
    if seat.has == 0 then
      since, place = min(seat.since, now), place_in_line(slots.id, seat.since, instance)
      call('ZREM', WAITING, place)
    end
  end
  local room = less(slots.limit, total.has)
  local allowed = total.short > 0 and contend(slots, total, room, place) or min(slots.want, room)
  seat = { has = max(allowed, slots.holding), short = allowed < slots.need, since = since }
  if seat.has > 0 or seat.short then
    count_seat(total, seat, 1)
  else
    seat = nil
  end
  if seat and seat.has == 0 then
    call('ZADD', WAITING, '0', place_in_line(slots.id, since, instance))
    keep_soft(WAITING)
  end
  me.seats[slots.id] = seat
  answer(allowed)
end

-- Entries are opaque here. The Rust side reads them, and leaves out its own.
local function pass_notices(fleet, asked)
  if #ARGV > 1 then
    call('RPUSH', NOTICES, unpack(ARGV, 2))
    call('LTRIM', NOTICES, -NOTICES_KEPT, -1)
    keep_soft(NOTICES)
    fleet.posted = fleet.posted + asked.posted
  end
  local unread, page = fleet.posted, {}
  if asked.made == fleet.made and asked.read <= fleet.posted then
    unread = fleet.posted - asked.read
  end
  if unread > 0 then
    local kept = call('LLEN', NOTICES)
    unread = min(unread, kept)
    page = call('LRANGE', NOTICES, kept - unread, kept - unread + NOTICES_READ - 1)
  end
  answer(fleet.made, fleet.posted - less(unread, NOTICES_READ))
  return page
end
