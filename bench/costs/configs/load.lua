-- wrk's script. The first argument names the kind of traffic.
local count = 0

function init(args)
  local kind = args[1]
  if kind == "post" then
    wrk.method, wrk.body = "POST", string.rep("x", 4096)
    wrk.headers["Content-Type"] = "application/json"
  elseif kind == "sdk" then
    wrk.headers["Accept"] = "application/json"
    wrk.headers["Accept-Encoding"] = "gzip, deflate"
    wrk.headers["Authorization"] = "Bearer " .. string.rep("k", 48)
    wrk.headers["Connection"] = "keep-alive"
    wrk.headers["User-Agent"] = "courier-python/1.4.2"
    for _, name in ipairs({ "Arch", "Lang", "OS", "Runtime", "Version" }) do
      wrk.headers["X-Client-" .. name] = "example"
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
