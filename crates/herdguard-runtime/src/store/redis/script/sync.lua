-- One exchange. The reply is a flat list of figures, in the order that wire.rs reads them, and a
-- list of notices. Both are empty if the exchange has been overtaken.

check_format()
local fleet = load_fleet()
if is_overtaken() then
  return { {}, {} }
end
bury_the_dead(fleet)
local me = hear(fleet)

answer(now)
settle_pause()
for index, quota in ipairs(ask.quotas) do
  local key = KEYS[FIRST_QUOTA_KEY + index - 1]
  apply_quota(me, key, quota)
  if ask.leaving then
    forget_part(key)
  end
end
for _, claim in ipairs(ask.claims) do
  apply_claim(claim)
end

local asked = ask.fleet
if asked then
  local settled = fleet.silence_ended + SETTLE_TIME
  if asked.was_down and now < settled and fleet.resume_at <= now then
    fleet.resume_at = settled
  end
  for _, rate in ipairs(asked.rates) do
    apply_rate(fleet, rate)
  end
  for _, breaker in ipairs(asked.breakers) do
    apply_breaker(breaker)
  end
  -- Read now, while a refusal still leaves everything as it was.
  for _, slots in ipairs(asked.slots) do
    slots_total(slots.id)
  end
  call('LLEN', NOTICES)
end

-- Writing begins.
run_queued()
local notices = {}
if asked then
  for _, slots in ipairs(asked.slots) do
    apply_slots(me, slots)
  end
  answer(fleet.size, call('ZRANK', IDS, instance), fleet.resume_at)
  notices = pass_notices(fleet, asked)
end
if ask.leaving then
  remove_member(fleet, instance, call)
end
save_records()
save_hashes()
keep_soft(LIVE)
keep_soft(HEARD)
keep_soft(IDS)
return { reply, notices }
