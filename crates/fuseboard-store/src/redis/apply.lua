-- One batch, as write.rs sends it.
--
-- A board that gets no answer takes its batch to have failed. So each batch leaves a record, and if the
-- board's next one shows that it never heard, the charges and claims are taken back, and the moves answer
-- again as they did. A batch that arrives after a later one does nothing.

local MOST_CLAIMED_BYTES = 16 * 1024 * 1024

local own_key = P .. 'board:' .. board
local batch, last_heard, has_new_events = number(), number(), number() == 1
local last = tonumber(redis.call('HGET', own_key, 'batch')) or 0
if batch <= last then return redis.error_reply('STALE a later batch has come first') end
if has_new_events then redis.call('HSETNX', P .. 'store', 'format', FORMAT) else go_on_when_full() end

local done = {charges = {}, claims = {}, moves = {}}
local growth, has_written, filled, known_queues, bells = 0, false, {}, {}, {board}

local function is_unfinished(state) return state == 'waiting' or state == 'running' end
local function age_key(event) return P .. 'age:' .. event.queue:match('^[^\t]*') end
local function entry(event) return padded(event.due) .. padded(event.position) .. event.id end

local function load(id)
  local it = redis.call('HMGET', P .. 'event:' .. id, 'position', 'version', 'queue', 'state', 'lane', 'due',
    'since', 'size', 'owner', 'key', 'cause')
  return it[1] and {id = id, position = it[1], version = tonumber(it[2]), queue = it[3], state = it[4],
    lane = it[5], due = it[6], since = it[7], size = tonumber(it[8]), owner = it[9], key = it[10], cause = it[11]}
end

-- Dead letters are also listed and counted by cause, since that is how people look at them.
local function count_cause(event, sign)
  local index, counts = index_key(event.queue .. '\t' .. event.cause, 'cause'), P .. 'causes:' .. event.queue
  if sign > 0 then redis.call('ZADD', index, event.position, event.id) else redis.call('ZREM', index, event.id) end
  if tonumber(redis.call('ZINCRBY', counts, sign, event.cause)) == 0 then redis.call('ZREM', counts, event.cause) end
end

local function unplace(event)
  has_written = true
  if event.state == 'dead' then count_cause(event, -1) end
  redis.call('ZREM', index_key(event.queue, event.state), event.id)
  if event.state == 'running' then
    redis.call('SREM', P .. 'running:' .. event.owner, event.id)
  else
    redis.call('ZREM', lane_key(event.queue, event.state, event.lane), entry(event))
  end
  if is_unfinished(event.state) then growth = growth - event.size end
end

local function place(event)
  has_written = true
  if event.state == 'dead' then count_cause(event, 1) end
  known_queues[event.queue] = known_queues[event.queue] or redis.call('SADD', P .. 'queues', event.queue)
  redis.call('ZADD', index_key(event.queue, event.state), event.position, event.id)
  if event.state == 'running' then
    redis.call('SADD', P .. 'running:' .. event.owner, event.id)
  else
    local lane = lane_key(event.queue, event.state, event.lane)
    redis.call('ZADD', lane, 0, entry(event))
    if event.state == 'waiting' then filled[lane] = event.queue .. '\t' .. event.lane end
  end
  if is_unfinished(event.state) then growth = growth + event.size end
end

local function set_state(event, state, owner)
  unplace(event)
  event.state, event.owner, event.version = state, owner, event.version + 1
  place(event)
  redis.call('HSET', P .. 'event:' .. event.id, 'state', state, 'owner', owner, 'version', event.version)
end

local function charge(id, cost, sign)
  if redis.call('EXISTS', P .. 'event:' .. id) == 0 then return end
  add_to(P .. 'event:' .. id, 'cost', cost, sign)
  has_written = true
end

local function take_event()
  return {id = take(), queue = take(), state = take(), lane = take(), due = take(), since = take(),
    size = number(), input = take(), reason = take(), error = take(), record = take(), cause = take(),
    bodies = list()}
end

local function save(event, ...)
  place(event)
  redis.call('HSET', P .. 'event:' .. event.id, 'version', event.version, 'queue', event.queue, 'state', event.state,
    'lane', event.lane, 'due', event.due, 'since', event.since, 'size', event.size, 'input', event.input,
    'reason', event.reason, 'error', event.error, 'record', event.record, 'owner', event.owner,
    'cause', event.cause, ...)
  for index = 1, #event.bodies, 2 do
    redis.call('HSET', P .. 'bodies:' .. event.id, event.bodies[index], event.bodies[index + 1])
  end
end

local unheard_moves = {}
if last > last_heard then
  local unheard = cmsgpack.unpack(redis.call('HGET', own_key, 'done'))
  for _, it in ipairs(unheard.charges) do charge(it[1], it[2], -1) end
  for _, it in ipairs(unheard.claims) do
    local event = load(it[1])
    if event and event.version == it[2] then set_state(event, 'waiting', '') end
  end
  for _, mark in ipairs(unheard.moves) do unheard_moves[mark] = true end
  done.moves, has_written = unheard.moves, true
end

local function move()
  local event, position, version, keeps_some, kept = take_event(), take(), number(), number() == 1, list()
  local old, mark = load(event.id), event.id .. ' ' .. version .. ' ' .. event.state
  if not old or old.position ~= position or old.version ~= version then return unheard_moves[mark] and 1 or 0 end
  local runs_on = event.state == 'running'
  event.position, event.version, event.owner = position, runs_on and version or version + 1, runs_on and old.owner or ''
  unplace(old)
  save(event)
  if not is_unfinished(event.state) then
    redis.call('ZREM', age_key(event), event.id)
    bells[#bells + 1] = 'ended\t' .. event.id
  elseif not is_unfinished(old.state) or old.since ~= event.since then
    redis.call('ZADD', age_key(event), event.since, event.id)
  end
  if keeps_some then
    local is_kept = {}
    for _, name in ipairs(kept) do is_kept[name] = true end
    for _, name in ipairs(redis.call('HKEYS', P .. 'bodies:' .. event.id)) do
      if not is_kept[name] then redis.call('HDEL', P .. 'bodies:' .. event.id, name) end
    end
  end
  done.moves[#done.moves + 1] = mark
  return 1
end

-- Answers 'new' or 'full', or 'repeat' with an id.
local function accept(room)
  local event, key, meta, cost = take_event(), take(), take(), take()
  local earlier = key ~= '' and redis.call('HGET', P .. 'keys', key)
    or redis.call('EXISTS', P .. 'event:' .. event.id) == 1 and event.id
  if earlier then return {'repeat', earlier} end
  if is_unfinished(event.state) and growth + event.size > room then return {'full', ''} end
  event.position, event.version, event.owner = redis.call('HINCRBY', P .. 'store', 'position', 1), 0, ''
  save(event, 'position', event.position, 'key', key, 'meta', meta, 'cost', cost)
  if key ~= '' then redis.call('HSET', P .. 'keys', key, event.id) end
  if is_unfinished(event.state) then redis.call('ZADD', age_key(event), event.since, event.id) end
  return {'new', ''}
end

local function start_of(lane, by, spot)
  local first = spot > 0 and redis.call('ZRANGEBYLEX', lane, '-', by, 'LIMIT', 0, 1)[1]
  if not first then return '-' end
  local span = due_of(redis.call('ZREVRANGEBYLEX', lane, by, '-', 'LIMIT', 0, 1)[1]) - due_of(first)
  return '[' .. padded(due_of(first) + math.floor(span * spot))
end

local claimed_bytes = 0

local function lease_out(id, wanted)
  set_state(load(id), 'running', board)
  local fields, bodies = row(id), {}
  done.claims[#done.claims + 1] = {id, tonumber(fields[2])}
  for _, name in ipairs({fields[9], unpack(wanted)}) do
    local body = redis.call('HGET', P .. 'bodies:' .. id, name)
    if body then bodies[#bodies + 1], claimed_bytes = {name, body}, claimed_bytes + #body end
  end
  return {fields, bodies}
end

local function claim()
  local queue, limit, by, spot, wanted = take(), number(), due_by(number()), number(), list()
  local events, next_due = {}, {}
  for index = 1, number() do
    local lane, most = lane_key(queue, 'waiting', take()), math.min(number(), limit - #events)
    for _, it in ipairs(redis.call('ZRANGEBYLEX', lane, start_of(lane, by, spot), by, 'LIMIT', 0, most)) do
      if claimed_bytes < MOST_CLAIMED_BYTES then events[#events + 1] = lease_out(id_of(it), wanted) end
    end
    local first = redis.call('ZRANGE', lane, 0, 0)[1]
    next_due[index] = first and due_of(first) or false
  end
  return {events, next_due}
end

local function forget()
  local queue, state, by, limit = take(), take(), due_by(number()), number()
  local entries = redis.call('ZRANGEBYLEX', lane_key(queue, state, 0), '-', by, 'LIMIT', 0, limit)
  for _, it in ipairs(entries) do
    local event = load(id_of(it))
    unplace(event)
    redis.call('HDEL', P .. 'keys', event.key)
    redis.call('UNLINK', P .. 'event:' .. event.id, P .. 'bodies:' .. event.id)
  end
  return #entries
end

local moved, accepted, claimed, forgotten = {}, {}, {}, 0
for index = 1, number() do
  done.charges[index] = {take(), take()}
  charge(unpack(done.charges[index]))
end
for index = 1, number() do moved[index] = move() end
local room = number() - (redis.call('HGET', P .. 'store', 'backlog') or 0)
for index = 1, number() do accepted[index] = accept(room) end
for index = 1, number() do claimed[index] = claim() end
for _ = 1, number() do forgotten = forgotten + forget() end
for _ = 1, number() do
  redis.call(number() == 1 and 'SADD' or 'SREM', P .. 'switches', take())
  bells[#bells + 1] = 'switched'
end

if has_written then
  renew()
  redis.call('HINCRBY', P .. 'store', 'backlog', string.format('%.0f', growth))
  redis.call('HSET', own_key, 'batch', batch, 'done', cmsgpack.pack(done))
end
for lane, name in pairs(filled) do
  local first = redis.call('ZRANGE', lane, 0, 0)[1]
  if first then bells[#bells + 1] = 'due\t' .. name .. '\t' .. first:sub(1, 15) end
end
if #bells > 1 and redis.call('ZCOUNT', P .. 'boards', now, '+inf') > 1 then
  redis.pcall('PUBLISH', channel, table.concat(bells, '\n'))
end
return {moved, accepted, claimed, forgotten}
