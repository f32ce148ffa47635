-- Who is alive, and what each holds. Totals stand beside the members' own records, so that no
-- exchange has to visit them all.

local BURIED_AT_ONCE = 64

local function member(id)
  return record('member:' .. id, { serial = 0, leases = {}, seats = {} })
end

local function held_total(quota)
  return record('held:' .. quota, { generation = 0, held = 0 })
end

local function slots_total(id)
  return record('slots:' .. id, { has = 0, seats = 0, short = 0 })
end

local function end_lease(holder, quota)
  local lease, total = holder.leases[quota], held_total(quota)
  if lease then
    check_shape(lease, { generation = 0, held = 0 })
    if lease.generation == total.generation then
      total.held = less(total.held, lease.held)
    end
    holder.leases[quota] = nil
  end
end

-- One sorted set holds every limit's line, as whoever buries a member may not know its limits.
local function line_of(id)
  return #id .. ':' .. id .. ':'
end

local function place_in_line(id, since, who)
  return line_of(id) .. string.format('%016.0f', since) .. who
end

local function count_seat(total, seat, sign)
  total.has = max(total.has + sign * seat.has, 0)
  total.seats = max(total.seats + sign, 0)
  total.short = max(total.short + (seat.short and sign or 0), 0)
end

local function check_seat(id, seat)
  check_shape(seat, { has = 0, short = false, since = 0 })
  return slots_total(id)
end

-- `send` is `queue`, or `call` once writing has begun.
local function remove_member(fleet, who, send)
  local holder = member(who)
  for quota in pairs(holder.leases) do
    end_lease(holder, quota)
  end
  for id, seat in pairs(holder.seats) do
    count_seat(check_seat(id, seat), seat, -1)
    if seat.has == 0 then
      send('ZREM', WAITING, place_in_line(id, seat.since, who))
    end
  end
  drop_record('member:' .. who)
  send('ZREM', HEARD, who)
  send('ZREM', IDS, who)
  fleet.size = less(fleet.size, 1)
end

local function load_fleet()
  local function blank()
    return { size = 0, made = now, heard = now, silence_ended = now, resume_at = 0, posted = 0 }
  end
  fetch(LIVE, { 'fleet', 'member:' .. instance })
  local fleet = record('fleet', blank())
  local heard, ids, waiting = call('ZCARD', HEARD), call('ZCARD', IDS), call('ZCARD', WAITING)
  -- With one of these keys evicted, the dead would hold their slots for ever. Instances state
  -- where they stand, so starting again loses nothing for long.
  if heard ~= fleet.size or ids ~= fleet.size or waiting > 0 and fleet.size == 0 then
    call('LLEN', NOTICES)
    clear(LIVE)
    queue('UNLINK', HEARD, IDS, WAITING, NOTICES)
    records = {}
    fleet = record('fleet', blank())
  end
  return fleet
end

local function is_overtaken()
  local name = 'member:' .. instance
  return has_record(name)
    and ask.serial < member(instance).serial
    and now < (tonumber(call('ZSCORE', HEARD, instance)) or 0) + MEMBER_TTL
end

local function bury_the_dead(fleet)
  if fleet.size == 0 then
    return
  end
  local limit = digits(now - MEMBER_TTL)
  for _, who in ipairs(call('ZRANGEBYSCORE', HEARD, '-inf', limit, 'LIMIT', '0', BURIED_AT_ONCE)) do
    remove_member(fleet, who, queue)
  end
  -- A clock that was set back must not keep the dead alive until it catches up.
  if now < fleet.heard then
    for _, who in ipairs(call('ZRANGEBYSCORE', HEARD, '(' .. digits(now), '+inf')) do
      queue('ZADD', HEARD, digits(now), who)
    end
  end
end

local function hear(fleet)
  if not has_record('member:' .. instance) then
    fleet.size = fleet.size + 1
    queue('ZADD', IDS, '0', instance)
  end
  queue('ZADD', HEARD, digits(now), instance)
  if now >= fleet.heard + MAX_SILENCE or now < fleet.silence_ended then
    fleet.silence_ended = now
  end
  fleet.heard = now
  fleet.resume_at = min(fleet.resume_at, now + SETTLE_TIME)
  local me = member(instance)
  me.serial = ask.serial
  for id, seat in pairs(me.seats) do
    check_seat(id, seat)
  end
  for quota, lease in pairs(me.leases) do
    check_shape(lease, { generation = 0, held = 0 })
    held_total(quota)
  end
  return me
end
