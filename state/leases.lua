-- Begins each script about leases. Its last two keys are the leases and the era.
local leases, era = KEYS[#KEYS - 1], KEYS[#KEYS]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- An era begins whenever Redis may have lost writes: when it is emptied, restarted or promoted.
local history = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
if redis.call('HGET', era, 'history') ~= history then
  redis.call('HSET', era, 'history', history, 'began', now)
end
local began = tonumber(redis.call('HGET', era, 'began'))

local function held(name)
  local stored = redis.call('HGET', leases, name)
  local lease = stored and cjson.decode(stored)
  return lease and lease.ends > now and lease
end

-- A node that has held its lease for a whole lease time in this era knows that the others have
-- had their chance to renew, and that any lease which Redis has forgotten is over.
local function settled(name)
  local lease = held(name)
  return lease and lease.began == began and now - lease.since >= lease.time
end
