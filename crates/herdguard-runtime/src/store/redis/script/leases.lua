-- The leases on a counter: a hash with a record for each kind and instance. The totals of each kind
-- stand beside them, so that an exchange visits all the leases only when one may have lapsed.

local SERIAL, HELD, IS_SHORT, FROM, LASTS = 1, 2, 3, 4, 5
local RESERVED, BORROWED = 'r', 'b'

-- By key, as an exchange can name a counter once for each kind.
local loaded_leases = {}

local function blank_total(generation)
  return { generation = generation, held = 0, holders = 0, short = 0, from = 0, lapses = MAX_EXACT }
end

local function count_lease(total, lease, sign)
  total.held = min(max(total.held + sign * lease[HELD], 0), MAX_EXACT)
  if lease[HELD] > 0 or lease[IS_SHORT] > 0 then
    total.holders = total.holders + sign
    total.short = total.short + sign * lease[IS_SHORT]
  end
  if sign > 0 then
    total.from = max(total.from, lease[FROM])
    total.lapses = min(total.lapses, add(lease[FROM], lease[LASTS]))
  end
end

local function load_leases(key)
  if not loaded_leases[key] then
    local found = call('HMGET', key, RESERVED, RESERVED .. instance, BORROWED, BORROWED .. instance)
    local kinds = {}
    for index, kind in ipairs({ RESERVED, BORROWED }) do
      local total, packed, mine = blank_total(0), found[2 * index - 1], found[2 * index]
      if packed then
        total.generation, total.held, total.holders, total.short, total.from, total.lapses =
          unpack(unpack_record(key, packed, 6))
      end
      mine = mine and unpack_record(key, mine, 5)
      kinds[kind] = { key = key, kind = kind, total = total, mine = mine, is_new = not packed }
    end
    loaded_leases[key] = kinds
  end
  return loaded_leases[key]
end

local function last_serial(leases)
  local mine = leases.mine
  return mine and now < add(mine[FROM], mine[LASTS]) and mine[SERIAL] or 0
end

local function save_total(leases, ...)
  local it = leases.total
  local packed = cmsgpack.pack({ it.generation, it.held, it.holders, it.short, it.from, it.lapses })
  queue('HSET', leases.key, leases.kind, packed, ...)
end

-- Drops the leases that have lapsed, or all of them if they are from another generation. `ranks` is
-- the key that lists the holders in order, if there is one.
local function drop_lapsed(leases, generation, ranks)
  local old = leases.total
  if leases.is_new then
    old.generation = generation
  elseif old.generation ~= generation or now >= old.lapses or now < old.from then
    local fields = call('HGETALL', leases.key)
    leases.total, leases.mine = blank_total(generation), false
    for index = 1, #fields, 2 do
      local field = fields[index]
      if #field > 1 and string.sub(field, 1, 1) == leases.kind then
        local lease, who = unpack_record(leases.key, fields[index + 1], 5), string.sub(field, 2)
        if lease[FROM] > now then
          lease[FROM] = now
          queue('HSET', leases.key, field, cmsgpack.pack(lease))
        end
        if old.generation == generation and now < add(lease[FROM], lease[LASTS]) then
          count_lease(leases.total, lease, 1)
          leases.mine = who == instance and lease or leases.mine
        else
          queue('HDEL', leases.key, field)
          if ranks then
            queue('ZREM', ranks, who)
          end
        end
      end
    end
    save_total(leases)
  end
end

local function drop_all(leases)
  -- This instance's own may still be in the queue, where HGETALL does not see it.
  queue('HDEL', leases.key, leases.kind, leases.kind .. instance)
  local fields = call('HGETALL', leases.key)
  for index = 1, #fields, 2 do
    if string.sub(fields[index], 1, 1) == leases.kind then
      queue('HDEL', leases.key, fields[index])
    end
  end
  leases.total, leases.mine, leases.is_new = blank_total(0), false, true
end

local function remove_lease(leases)
  if leases.mine then
    count_lease(leases.total, leases.mine, -1)
  end
end

local function insert_lease(leases, held, counter, ranks)
  local field, lease = leases.kind .. instance, false
  if counter.lasts > 0 then
    lease = { ask.serial, held, held < counter.need and 1 or 0, now, counter.lasts }
    count_lease(leases.total, lease, 1)
    save_total(leases, field, cmsgpack.pack(lease))
    -- A lease of the other kind may last longer, and its PEXPIRE may still be in the queue.
    local ttl, kinds = floor(counter.lasts / 1000) + LEASE_TTL_MARGIN_MS, loaded_leases[leases.key]
    if (kinds.ttl or call('PTTL', leases.key)) < ttl - LEASE_TTL_MARGIN_MS / 2 then
      kinds.ttl = ttl
      queue('PEXPIRE', leases.key, digits(ttl))
    end
    if ranks then
      if leases.is_new then
        queue('UNLINK', ranks)
      end
      queue('ZADD', ranks, '0', instance)
      queue('PEXPIRE', ranks, digits(ttl))
    end
  elseif leases.mine then
    queue('HDEL', leases.key, field)
    save_total(leases)
  end
  if ranks and not (lease and (held > 0 or lease[IS_SHORT] > 0)) then
    queue('ZREM', ranks, instance)
  end
  leases.mine, leases.is_new = lease, leases.is_new and not lease
end
