-- Stores one entry. ARGV: the entry; the revision expected, or "restore" to replace any
-- older one; "1" if the mirror needs it.
local entries, claims, log, meta, unmirrored = unpack(KEYS)
local new, restore = cjson.decode(ARGV[1]), ARGV[2] == 'restore'
local stored = redis.call('HGET', entries, new.key)
local old = stored and cjson.decode(stored) or {rev = '0'}

if stored == ARGV[1] then
  return {'ok', ''} -- the client sent it again
elseif restore then
  if tonumber(old.rev) >= tonumber(new.rev) then return {'ok', ''} end
elseif old.rev ~= ARGV[2] or redis.call('HEXISTS', meta, 'whole') == 0 then
  return {'stale', ''}
else
  for _, claim in ipairs(new.claims or {}) do
    local holder = redis.call('HGET', claims, claim)
    if holder and holder ~= new.key then return {'taken', claim} end
  end
end

for _, claim in ipairs(old.claims or {}) do
  if redis.call('HGET', claims, claim) == new.key then redis.call('HDEL', claims, claim) end
end
for _, claim in ipairs(new.claims or {}) do redis.call('HSET', claims, claim, new.key) end
redis.call('HSET', entries, new.key, ARGV[1])
if ARGV[3] == '1' then redis.call('HSET', unmirrored, new.key, new.rev) end

-- Each change names the one before, so that a reader can tell that it missed none.
local previous = redis.call('HGET', meta, 'head') or '0-0'
redis.call('HSET', meta, 'head',
  redis.call('XADD', log, 'MAXLEN', '~', 1000, '*', 'previous', previous, 'entry', ARGV[1]))
return {'ok', ''}
