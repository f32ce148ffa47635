-- Reads what guards of format 1 keep for an upstream, besides counts and turns. It changes nothing.

local STATE, LIVE, NOTICES = unpack(KEYS)

local outages, live = {}, redis.call('HGETALL', LIVE)
for index = 1, #live, 2 do
  local route = string.match(live[index], '^breaker:(.*)$')
  local outage = route and cmsgpack.unpack(live[index + 1]).outage
  if outage then
    outages[#outages + 1] = { route, outage.since, outage.probe_at, outage.confirmed }
  end
end
return { redis.call('HGETALL', STATE), outages, redis.call('LRANGE', NOTICES, 0, -1) }
