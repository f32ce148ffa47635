-- wrk's script. The first argument names the kind of traffic.
local count = 0

-- A different word for each number. The guard would fold digits into one endpoint, as ids.
local function word(number)
  local consonants, vowels, letters = "bcdfghjklmnpqrstvwxz", "aeiou", ""
  for _ = 1, 4 do
    local consonant, vowel = number % 20 + 1, math.floor(number / 20) % 5 + 1
    letters = letters .. consonants:sub(consonant, consonant) .. vowels:sub(vowel, vowel)
    number = math.floor(number / 100)
  end
  return letters
end

-- Each request for `status` has a new endpoint or model. Healthy calls come between failures, and
-- each 429 has a new account, or else the guard would refuse them all and have nothing to remember.
local function new_lane(part, status)
  count = count + 1
  local name = word(count)
  if status ~= "200" and count % 3 ~= 0 then
    name, status = "steady", "200"
  end
  local headers = {
    ["Authorization"] = "Bearer " .. (status == "429" and name or "key"),
    ["Content-Type"] = "application/json",
    ["X-Answer"] = status,
  }
  if part == "endpoints" then
    return wrk.format("GET", "/api/lanes/" .. name, headers)
  end
  return wrk.format("POST", "/api/lanes/chat/completions", headers, '{"model":"' .. name .. '"}')
end

function init(args)
  local kind = args[1]
  if kind == "post" then
    wrk.method, wrk.body = "POST", string.rep("x", 4096)
    wrk.headers["Content-Type"] = "application/json"
  elseif kind == "json" then
    -- The path, the body, and then each header's name and value.
    wrk.method, wrk.path, wrk.body = "POST", args[2], args[3]
    for at = 4, #args, 2 do
      wrk.headers[args[at]] = args[at + 1]
    end
  elseif kind == "sdk" then
    wrk.headers["Accept"] = "application/json"
    wrk.headers["Accept-Encoding"] = "gzip, deflate"
    wrk.headers["Authorization"] = "Bearer " .. string.rep("k", 48)
    wrk.headers["Connection"] = "keep-alive"
    wrk.headers["User-Agent"] = "courier-python/1.4.2"
    for _, name in ipairs({ "Arch", "Lang", "OS", "Runtime", "Version" }) do
      wrk.headers["X-Client-" .. name] = "example"
    end
  elseif kind == "tenants" then
    local requests = {}
    for number = 1, tonumber(args[2]) do
      requests[number] = wrk.format(nil, nil, { ["Herdguard-Tenant"] = "customer-" .. number })
    end
    request = function()
      count = count + 1
      return requests[count % #requests + 1]
    end
  elseif kind == "endpoints" or kind == "models" then
    request = function()
      return new_lane(kind, args[2])
    end
  elseif kind == "distinct" or kind == "spread" then
    local rest = " HTTP/1.1\r\nHost: " .. wrk.headers["Host"] .. "\r\n\r\n"
    local first = os.time() * 100000000
    local spread = tonumber(args[2])
    request = function()
      count = count + 1
      if kind == "spread" then
        return "GET /api" .. (count % spread) .. "/v1/track/1" .. rest
      end
      return string.format("GET /api/v1/track/%d-%d%s", first, count, rest)
    end
  end
end

function done(summary)
  local errors = summary.errors
  local lost = errors.connect + errors.read + errors.write + errors.timeout
  io.write(string.format("result %d %d %d\n", summary.requests, errors.status, lost))
end
