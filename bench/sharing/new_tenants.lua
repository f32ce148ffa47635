-- wrk's script. Each request has a new tenant. The arguments are a prefix for their names, and the
-- number of answers after which wrk ends.
local sent, answered, prefix, wanted = 0, 0, "", 0

function init(args)
  prefix, wanted = args[1], tonumber(args[2])
end

function request()
  sent = sent + 1
  return wrk.format("GET", "/api/crowd/" .. sent, { ["Herdguard-Tenant"] = prefix .. sent })
end

function response()
  answered = answered + 1
  if answered == wanted then
    io.write("finished\n")
    os.exit(0)
  end
end
