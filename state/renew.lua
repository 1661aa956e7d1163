-- ARGV: the node; its holder; the lease time in ms, or 0 to give the lease up; "1" if it is in
-- no cluster; its description.
local name, holder, time, alone = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1'
for _, other in ipairs(redis.call('HKEYS', leases)) do
  local lease = cjson.decode(redis.call('HGET', leases, other))
  if lease.ends <= now then
    if not lease.alone then redis.call('HDEL', leases, other) end
  elseif other == name and lease.holder ~= holder or other ~= name and (alone or lease.alone) then
    return cjson.encode({rival = other, ends = lease.ends})
  end
end

local last = held(name)
local since = last and last.began == began and last.since or now
redis.call('HSET', leases, name, cjson.encode({
  holder = holder, time = time, alone = alone, node = ARGV[5], began = began, since = since, ends = now + time,
}))
return cjson.encode({since = since, era = now - began})
